package driver

import (
	"time"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/deliver/operate"
)

// State is what a destination keeps across restarts, beside its queue and its lane.
type State struct {
	Paused    bool
	NotBefore time.Time // when the receiver's Retry-After ends
	Losses    operate.Losses
	Asked     time.Duration // how long a pause the receiver's Retry-After asked for
}

// Obey records the time until which the receiver's Retry-After forbids sending. The zero time means that there is no
// such wait.
func (s *State) Obey(notBefore time.Time) {
	if notBefore != s.NotBefore {
		s.NotBefore = notBefore
		s.Asked = max(time.Until(notBefore), 0)
	}
}

// Wait returns how much of the receiver's Retry-After pause is left. If the clock has gone back, the result is still no
// longer than the original pause.
func (s *State) Wait() time.Duration {
	return min(time.Until(s.NotBefore), s.Asked)
}

// Encode returns the state as four uvarints: Paused (0 or 1), NotBefore, Losses.NotRetained and Asked. The two times
// are in Unix milliseconds, or zero if unset. Asked is in milliseconds. A later format may append more fields.
func (s *State) Encode() []byte {
	b := []byte{0}
	if s.Paused {
		b[0] = 1
	}
	for _, t := range []time.Time{s.NotBefore, s.Losses.NotRetained} {
		b = wire.Uints(b, uint64(max(t.UnixMilli(), 0)))
	}
	return wire.Uints(b, uint64(s.Asked.Milliseconds()))
}

// DecodeState decodes the state that a destination keeps across restarts, such as its pause.
func DecodeState(note []byte) State {
	r := wire.Reader{Rest: note}
	s := State{Paused: r.Uint() == 1}
	for _, t := range []*time.Time{&s.NotBefore, &s.Losses.NotRetained} {
		if ms := r.Uint(); ms != 0 {
			*t = time.UnixMilli(int64(ms))
		}
	}
	s.Asked = time.Duration(r.Uint()) * time.Millisecond
	return s
}
