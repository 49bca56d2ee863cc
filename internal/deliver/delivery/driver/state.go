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
	Asked     time.Duration // the length of that Retry-After
}

// Obey notes the end of a Retry-After, or the zero time for none.
func (s *State) Obey(notBefore time.Time) {
	if notBefore != s.NotBefore {
		s.NotBefore = notBefore
		s.Asked = max(time.Until(notBefore), 0)
	}
}

// Wait returns what is left of a Retry-After. A clock that has gone back does not make the wait longer.
func (s *State) Wait() time.Duration {
	return min(time.Until(s.NotBefore), s.Asked)
}

// Encode writes these uvarints: paused, the two times in Unix milliseconds or zero, and Asked in
// milliseconds. A later format may add to the end.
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

// DecodeState reads what Encode wrote.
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
