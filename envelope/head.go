package envelope

import (
	"encoding/binary"
	"encoding/hex"
	"time"
	"unsafe"

	"github.com/relay/relay/internal/base/wire"
)

// A head is everything in an envelope but its payload:
//
//	flags   uvarint
//	length  uvarint: the length of the payload
//	id      16 bytes under hasUUID, else a string
//	the fields that the other flags name, in the order of the flags
//
// A string is a uvarint length and its bytes. A flag whose name begins with "new" is set if the field differs from the
// previous head in the block. If that flag is not set, the field is left out and keeps its previous value. Times and
// durations are in milliseconds.
const (
	hasUUID = 1 << iota
	newTopic
	newOrigin
	newTime
	newContentType
	hasKey
	isReplay
	hasDelay
	hasExpiry
	hasMethod
	hasPath
	hasHeaders
	hasQuery
	isConflict
	newTrail
	newTo
	unknownFlags
)

const uuidText = 36

func flag(bit uint64, set bool) uint64 {
	if set {
		return bit
	}
	return 0
}

func appendHead(dst []byte, e, previous *Envelope) []byte {
	id, isUUID := packUUID(e.ID)
	flags := flag(hasUUID, isUUID) |
		flag(newTopic, e.Topic != previous.Topic) |
		flag(newOrigin, e.Origin != previous.Origin) |
		flag(newTime, e.Time.UnixMilli() != previous.Time.UnixMilli()) |
		flag(newContentType, e.ContentType != previous.ContentType) |
		flag(hasKey, e.Key != "") |
		flag(isReplay, e.Replay) |
		flag(hasDelay, e.Delay > 0) |
		flag(hasExpiry, e.ExpiresIn > 0) |
		flag(hasMethod, e.Method != "") |
		flag(hasPath, e.Path != "") |
		flag(hasHeaders, len(e.Headers) > 0) |
		flag(hasQuery, e.Query != "") |
		flag(isConflict, e.Conflict) |
		flag(newTrail, e.Trail != previous.Trail) |
		flag(newTo, e.To != previous.To)

	text := func(bit uint64, s string) {
		if flags&bit != 0 {
			dst = wire.Bytes(dst, s)
		}
	}
	number := func(bit uint64, n int64) {
		if flags&bit != 0 {
			dst = binary.AppendVarint(dst, n)
		}
	}

	dst = binary.AppendUvarint(binary.AppendUvarint(dst, flags), uint64(len(e.Data)))
	if isUUID {
		dst = append(dst, id[:]...)
	} else {
		dst = wire.Bytes(dst, e.ID)
	}
	text(newTopic, e.Topic)
	text(newOrigin, e.Origin)
	number(newTime, e.Time.UnixMilli()-previous.Time.UnixMilli())
	text(newContentType, e.ContentType)
	text(hasKey, e.Key)
	number(hasDelay, max(e.Delay.Milliseconds(), 1))
	number(hasExpiry, max(e.ExpiresIn.Milliseconds(), 1))
	text(hasMethod, e.Method)
	text(hasPath, e.Path)
	number(hasHeaders, int64(len(e.Headers)))
	for _, h := range e.Headers {
		dst = wire.Bytes(wire.Bytes(dst, h.Name), h.Value)
	}
	text(hasQuery, e.Query)
	if flags&newTrail != 0 {
		dst = e.Trail.appendTrail(dst)
	}
	text(newTo, e.To)
	return dst
}

type headDecoder struct {
	heads, data wire.Reader
	ids         []byte // memory for the text of the UUIDs that are still to be decoded
}

func (d *headDecoder) decode(e, previous *Envelope) {
	r := &d.heads
	flags := r.Uint()
	r.Bad = r.Bad || flags >= unknownFlags
	text := func(bit uint64, otherwise string) string {
		if flags&bit == 0 {
			return otherwise
		}
		return r.View()
	}
	number := func(bit uint64) int64 {
		if flags&bit == 0 {
			return 0
		}
		return r.Int()
	}

	e.Data = d.data.Take(r.Uint())
	if flags&hasUUID != 0 {
		e.ID = d.unpackUUID(r.Take(16))
	} else {
		e.ID = r.View()
	}
	e.Topic = text(newTopic, previous.Topic)
	e.Origin = text(newOrigin, previous.Origin)
	e.Time = previous.Time
	if flags&newTime != 0 {
		e.Time = time.UnixMilli(previous.Time.UnixMilli() + r.Int()).UTC()
	}
	e.ContentType = text(newContentType, previous.ContentType)
	e.Key = text(hasKey, "")
	e.Replay = flags&isReplay != 0
	e.Delay = time.Duration(number(hasDelay)) * time.Millisecond
	e.ExpiresIn = time.Duration(number(hasExpiry)) * time.Millisecond
	e.Method = text(hasMethod, "")
	e.Path = text(hasPath, "")
	e.Headers = nil
	for n := number(hasHeaders); n > 0 && !r.Bad; n-- {
		e.Headers = append(e.Headers, Header{r.View(), r.View()})
	}
	e.Query = text(hasQuery, "")
	e.Conflict = flags&isConflict != 0
	e.Trail = previous.Trail
	if flags&newTrail != 0 {
		e.Trail = readTrail(r)
	}
	e.To = text(newTo, previous.To)
	e.ReturnTo = nil
}

// packUUID converts a UUID to 16 bytes. It accepts only the canonical lower-case form,
// because no other form would unpack to the same text.
func packUUID(s string) (id [16]byte, ok bool) {
	if len(s) != uuidText || s[8] != '-' || s[13] != '-' || s[18] != '-' || s[23] != '-' {
		return id, false
	}
	var seen byte
	for i, at := range [16]byte{0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34} {
		high := nibbles[s[at]]
		low := nibbles[s[at+1]]
		id[i] = high<<4 | low
		seen = seen | high | low
	}
	return id, seen <= 0xf
}

// nibbles holds the value of each lower-case hex digit, and 0xff for any other byte.
var nibbles = func() (table [256]byte) {
	for i := range table {
		table[i] = 0xff
	}
	for i, digit := range "0123456789abcdef" {
		table[digit] = byte(i)
	}
	return table
}()

func (d *headDecoder) unpackUUID(id []byte) string {
	if len(id) != 16 {
		return ""
	}
	text := d.ids[:uuidText]
	d.ids = d.ids[uuidText:]
	hex.Encode(text, id[:4])
	hex.Encode(text[9:], id[4:6])
	hex.Encode(text[14:], id[6:8])
	hex.Encode(text[19:], id[8:10])
	hex.Encode(text[24:], id[10:])
	text[8] = '-'
	text[13] = '-'
	text[18] = '-'
	text[23] = '-'
	return unsafe.String(&text[0], uuidText)
}
