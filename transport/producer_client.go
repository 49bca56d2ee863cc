package transport

import (
	"net/http"
	"time"

	"github.com/tidwall/gjson"
)

// ReceiptBytes is how many bytes of a relay's answer a producer needs to read. An answer that accepts a batch is always
// shorter.
const ReceiptBytes = 1024

// RequestTimeout returns how long a producer should wait for a request of the given size: 30 s, plus 1 s for each 4
// KiB.
func RequestTimeout(bytes int) time.Duration {
	const slowLink = 4 << 10 // the slowest network that is allowed for, in bytes a second
	return 30*time.Second + time.Duration(bytes/slowLink)*time.Second
}

// Accepts reports whether an answer is a relay's confirmation that it accepted count messages.
func Accepts(answer []byte, count int) bool {
	return gjson.GetBytes(answer, "accepted").Num == float64(count)
}

// Temporary reports whether the same request may succeed if it is sent again later.
func (p *Problem) Temporary() bool {
	return p.Status >= http.StatusInternalServerError || p.Status == http.StatusTooManyRequests ||
		p.Status == http.StatusRequestTimeout
}

// RefusesContent reports whether a batch was refused for its content or its size. If so, a part of the batch may be
// accepted when it is sent alone.
func (p *Problem) RefusesContent() bool {
	return p.Status == http.StatusBadRequest || p.Status == http.StatusRequestEntityTooLarge ||
		p.Status == http.StatusUnprocessableEntity
}
