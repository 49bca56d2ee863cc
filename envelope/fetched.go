package envelope

import (
	"cmp"

	"github.com/relay/relay/internal/base/wire"
)

// FetchedType is the media type in which the Go client asks for an inbox's messages.
// It keeps every byte of a payload, and is much cheaper to read than JSON. It is a
// count, and then for each message:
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

// AppendFetched appends count messages in the form of FetchedType. It calls message
// for each index in turn.
func AppendFetched(dst []byte, count int, message func(i int) Fetched) []byte {
	var head []byte
	var previous *Envelope
	dst = wire.Uints(dst, uint64(count))
	for i := range count {
		f := message(i)
		head = appendHead(head[:0], f.Envelope, cmp.Or(previous, &none))
		previous = f.Envelope
		dst = wire.Bytes(dst, f.Lease)
		dst = wire.Uints(dst, uint64(f.Attempt))
		dst = wire.Bytes(dst, head)
		dst = append(dst, f.Data...)
	}
	return dst
}

// ParseFetched reads what AppendFetched wrote, and returns the result of convert for each message. Every call of
// convert gets the same *Envelope, so convert must copy the struct to keep it. The envelope's strings and payload point
// into b.
func ParseFetched[T any](b []byte, convert func(Fetched) T) ([]T, error) {
	const leastBytes = 6 // the size of the smallest encoded message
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
