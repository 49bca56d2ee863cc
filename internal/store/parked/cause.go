package parked

import "strings"

const (
	replyMark  = "\x00"
	replyBytes = 160
)

// WithReply returns a value for Message.Error that holds a cause and the start of a
// webhook's reply, on one line. The cause must not contain a NUL byte.
func WithReply(cause, reply string) string {
	reply = strings.Join(strings.Fields(reply), " ")
	if reply == "" {
		return cause
	}
	return cause + replyMark + strings.ToValidUTF8(reply[:min(len(reply), replyBytes)], "")
}

// Cause splits m's Error into the cause and the reply that were given to [WithReply].
func (m *Message) Cause() (cause, reply string) {
	cause, reply, _ = strings.Cut(m.Error, replyMark)
	return cause, reply
}
