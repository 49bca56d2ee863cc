// Package wire reads and writes the fields that relay's files are made of: varints, and byte
// strings behind their length.
package wire

import "encoding/binary"

// Uints appends each value as a uvarint.
func Uints(dst []byte, values ...uint64) []byte {
	for _, v := range values {
		dst = binary.AppendUvarint(dst, v)
	}
	return dst
}

// Bytes appends s behind its length.
func Bytes[S string | []byte](dst []byte, s S) []byte {
	return append(Uints(dst, uint64(len(s))), s...)
}

// A Reader takes fields off a byte slice. Once it runs short it is bad, and gives zeros.
type Reader struct {
	Rest []byte
	Bad  bool
}

// More reports whether there is more to read.
func (r *Reader) More() bool { return !r.Bad && len(r.Rest) > 0 }

// Uint reads a uvarint.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.Rest)
	if n <= 0 {
		r.Rest, r.Bad = nil, true
		return 0
	}
	r.Rest = r.Rest[n:]
	return v
}

// Bytes reads a byte string, without copying it.
func (r *Reader) Bytes() []byte {
	n := r.Uint()
	if n > uint64(len(r.Rest)) {
		r.Rest, r.Bad = nil, true
		return nil
	}
	b := r.Rest[:n:n]
	r.Rest = r.Rest[n:]
	return b
}

// Text reads a byte string as a string.
func (r *Reader) Text() string { return string(r.Bytes()) }
