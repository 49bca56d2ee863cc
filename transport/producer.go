package transport

import (
	"net/http"
	"time"

	"github.com/tidwall/gjson"
)

// ReceiptBytes is more than any answer to a producer's batch takes.
const ReceiptBytes = 1024

// RequestTimeout returns how long a producer gives a request, if so many bytes must cross a slow link.
func RequestTimeout(bytes int) time.Duration {
	const slowLink = 4 << 10 // bytes a second
	return 30*time.Second + time.Duration(bytes/slowLink)*time.Second
}

// Accepts reports whether an answer is a relay's receipt for a batch of so many messages.
func Accepts(answer []byte, count int) bool {
	return gjson.GetBytes(answer, "accepted").Num == float64(count)
}

// Temporary reports whether the same request may pass later.
func (p *Problem) Temporary() bool {
	return p.Status >= http.StatusInternalServerError || p.Status == http.StatusTooManyRequests ||
		p.Status == http.StatusRequestTimeout
}

// RefusesContent reports whether a batch was refused for what is in it, or for its size, so that a part of it may pass.
func (p *Problem) RefusesContent() bool {
	return p.Status == http.StatusBadRequest || p.Status == http.StatusRequestEntityTooLarge ||
		p.Status == http.StatusUnprocessableEntity
}
