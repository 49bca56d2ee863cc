package parked

import "strings"

const (
	replyMark  = "\x00"
	replyBytes = 160
)

// WithReply returns a Message's Error that also keeps the start of a webhook's reply, on one line.
// The cause holds no NUL.
func WithReply(cause, reply string) string {
	reply = strings.Join(strings.Fields(reply), " ")
	if reply == "" {
		return cause
	}
	return cause + replyMark + strings.ToValidUTF8(reply[:min(len(reply), replyBytes)], "")
}

// Cause returns the two parts of m's Error.
func (m *Message) Cause() (cause, reply string) {
	cause, reply, _ = strings.Cut(m.Error, replyMark)
	return cause, reply
}
