package sink

import "time"

// These are the usual limits on the size of a batch of records. They limit the memory that one send takes.
const (
	BatchBytes = 1 << 20
	BatchCount = 4096
)

const (
	// CallBytes is a high estimate of the bytes that a webhook request sends besides its payload, such as headers.
	CallBytes = 1 << 10

	// SlowestByte is the time that one byte needs on the slowest network that relay supports. A sink cannot see the
	// progress of bytes that are in a network buffer, so it may wait longer than its timeout. SlowestByte limits that
	// extra wait: 10,000 bytes get at most 10 s more.
	SlowestByte = time.Millisecond

	// RefusalsToReport is how many messages in a row a sink must refuse before the status says that it refuses every
	// message.
	RefusalsToReport = 10

	// maxKeptBuffer is the capacity of the largest buffer that a sink keeps between batches.
	maxKeptBuffer = 8 << 20
)

// TransferTime returns how long it takes to send a number of bytes. The bandwidth is in bytes a second, and zero means
// no limit.
func TransferTime(bytes, bandwidth int) time.Duration {
	if bandwidth == 0 {
		return 0
	}
	return time.Duration(float64(bytes) / float64(bandwidth) * float64(time.Second))
}

// ResetBuffer empties a buffer so that the next batch can reuse it. It returns nil if the buffer has grown beyond
// maxKeptBuffer, so that one large message does not hold memory for ever.
func ResetBuffer(buffer []byte) []byte {
	if cap(buffer) > maxKeptBuffer {
		return nil
	}
	return buffer[:0]
}
