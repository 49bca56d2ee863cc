package spare

import (
	"math/bits"
	"sync"
)

const (
	// Bytes rounds a size up to a multiple of bytesStep, or above finestSteps of those to a power of two. It keeps a
	// pool for each such size, up to mostBytes.
	bytesStep   = 32 << 10
	finestSteps = 16
	mostBytes   = 2 << 20
)

var bytePools [mostBytes/bytesStep + 1]sync.Pool

// Bytes returns a buffer of n bytes, which are not zeroed. It is for buffers of about 100 KiB or more, which are too
// costly to allocate and to zero for each use.
func Bytes(n int) *[]byte {
	if n > mostBytes {
		return new(make([]byte, n))
	}
	steps := (n + bytesStep - 1) / bytesStep
	if steps > finestSteps { // Fewer sizes mean fewer spare buffers.
		steps = 1 << bits.Len(uint(steps-1))
	}
	buffer, _ := bytePools[steps].Get().(*[]byte)
	if buffer == nil {
		buffer = new(make([]byte, steps*bytesStep))
	}
	*buffer = (*buffer)[:n]
	return buffer
}

// FreeBytes gives a buffer from Bytes back for reuse. It must not be used afterwards.
func FreeBytes(buffer *[]byte) {
	if size := cap(*buffer); size <= mostBytes {
		bytePools[size/bytesStep].Put(buffer)
	}
}
