// Package wire encodes and decodes the binary fields in relay's files and network messages. A field is a varint, or a
// byte string that is preceded by its length.
package wire

import (
	"encoding/binary"
	"unsafe"
)

// Uints appends each value as a uvarint.
func Uints(dst []byte, values ...uint64) []byte {
	for _, v := range values {
		dst = binary.AppendUvarint(dst, v)
	}
	return dst
}

// Bytes appends the length of s as a uvarint, and then s.
func Bytes[S string | []byte](dst []byte, s S) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(s))), s...)
}

// A Reader reads fields from a byte slice. If a field is missing or invalid, it sets
// Bad, and all later reads return zeros.
type Reader struct {
	Rest []byte
	Bad  bool
}

// More reports whether there is more to read.
func (r *Reader) More() bool { return !r.Bad && len(r.Rest) > 0 }

// Done reports whether every byte has been read, and no field was missing or invalid.
func (r *Reader) Done() bool { return !r.Bad && len(r.Rest) == 0 }

// Uint reads a uvarint.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.Rest)
	if n <= 0 {
		r.Rest = nil
		r.Bad = true
		return 0
	}
	r.Rest = r.Rest[n:]
	return v
}

// UpTo reads a uvarint. If the value is greater than most, it sets Bad and returns
// zero.
func (r *Reader) UpTo(most uint64) uint64 {
	v := r.Uint()
	if v > most {
		r.Rest = nil
		r.Bad = true
		return 0
	}
	return v
}

// Int reads a signed varint, as binary.AppendVarint writes it.
func (r *Reader) Int() int64 {
	v := r.Uint()
	return int64(v>>1) ^ -int64(v&1)
}

// Take reads n bytes, without copying them.
func (r *Reader) Take(n uint64) []byte {
	if n > uint64(len(r.Rest)) {
		r.Rest = nil
		r.Bad = true
		return nil
	}
	b := r.Rest[:n:n]
	r.Rest = r.Rest[n:]
	return b
}

// Bytes reads a byte string, without copying it.
func (r *Reader) Bytes() []byte { return r.Take(r.Uint()) }

// View reads a byte string as a string, without copying it. The reader's bytes must
// not change while the string is in use.
func (r *Reader) View() string {
	b := r.Take(r.Uint())
	return unsafe.String(unsafe.SliceData(b), len(b))
}

// Text reads a byte string that is preceded by its length, and returns a copy as a string.
func (r *Reader) Text() string { return string(r.Bytes()) }
