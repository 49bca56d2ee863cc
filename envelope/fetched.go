package envelope

import (
	"cmp"

	"github.com/relay/relay/internal/base/wire"
)

// FetchedType is the media type of an inbox's messages in the form that the Go client asks for. It
// keeps every byte, and costs a fraction of JSON to read. A count is followed by each message's:
//
//	lease    a length and text
//	attempt  uvarint
//	head     a length and a head (see head.go)
//	payload
const FetchedType = "application/vnd.relay.fetched"

// A Fetched is one message of a fetch from an inbox.
type Fetched struct {
	*Envelope
	Lease   []byte
	Attempt int
}

// AppendFetched appends some messages in the form of FetchedType.
func AppendFetched(dst []byte, count int, message func(i int) Fetched) []byte {
	var head []byte
	var previous *Envelope
	dst = wire.Uints(dst, uint64(count))
	for i := range count {
		f := message(i)
		head = appendHead(head[:0], f.Envelope, cmp.Or(previous, &none))
		previous = f.Envelope
		dst = append(wire.Bytes(wire.Uints(wire.Bytes(dst, f.Lease), uint64(f.Attempt)), head), f.Data...)
	}
	return dst
}

// ParseFetched reads what AppendFetched wrote, and converts each message. Only the Envelope itself is reused: its
// fields point into b.
func ParseFetched[T any](b []byte, convert func(Fetched) T) ([]T, error) {
	const leastBytes = 6 // of a message
	r := wire.Reader{Rest: b}
	count := r.UpTo(uint64(len(b) / leastBytes))
	var e Envelope
	all := make([]T, count)
	d := headDecoder{ids: make([]byte, uuidText*count)}
	for i := range all {
		f := Fetched{&e, r.Bytes(), int(r.Uint())}
		d.heads = wire.Reader{Rest: r.Bytes()}
		d.data = r
		d.decode(&e, &e)
		if !d.heads.Done() {
			return nil, ErrMalformed
		}
		all[i] = convert(f)
		r = d.data
	}
	if !r.Done() {
		return nil, ErrMalformed
	}
	return all, nil
}
