package sink

import "time"

// The usual limits of a batch of records. They bound the memory that one send takes.
const (
	BatchBytes = 1 << 20
	BatchCount = 4096
)

const (
	// CallBytes is a generous estimate of the bytes that a call sends besides its payload.
	CallBytes = 1 << 10

	// SlowestByte is the time that one byte needs on the slowest network that relay allows for. It bounds how long
	// a sink waits for bytes that it cannot see move: 10,000 bytes get at most 10 s more than the timeout.
	SlowestByte = time.Millisecond

	// maxKeptBuffer is the capacity of the largest buffer that a sink keeps between batches.
	maxKeptBuffer = 8 << 20
)

// TransferTime returns how long bytes take at a bandwidth, in bytes a second. A bandwidth of zero means no limit.
func TransferTime(bytes, bandwidth int) time.Duration {
	if bandwidth == 0 {
		return 0
	}
	return time.Duration(float64(bytes) / float64(bandwidth) * float64(time.Second))
}

// ResetBuffer returns an empty buffer for the next batch. It drops a buffer that a rare large message has enlarged.
func ResetBuffer(buffer []byte) []byte {
	if cap(buffer) > maxKeptBuffer {
		return nil
	}
	return buffer[:0]
}
