package state

import (
	"cmp"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
)

// Since returns the position from which the destination's broadcasts with a key are values.
func (s *Set) Since() uint64 { return s.since }

// A Progress says how far a Set has come.
type Progress struct {
	Position uint64    // each value before this position is either current or has ended; nothing is known of the rest
	Ends     uint64    // a number that grows whenever a value ends
	Expires  time.Time // when Advance must run to end the next value that expires; zero if none does
}

// Progress returns how far the set has come.
func (s *Set) Progress() Progress {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Progress{Position: s.at.Position, Ends: s.ends, Expires: cmp.Or(s.expiries.taken, s.expiries.next)}
}

// Behind reports whether Advance has anything to do, given the end of the journal.
func (p Progress) Behind(head uint64) bool {
	return p.Position < head || (!p.Expires.IsZero() && !time.Now().Before(p.Expires))
}

// Summary counts the current values.
func (s *Set) Summary() Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.summary
}

// Current returns the positions of the current values.
func (s *Set) Current() *positions.Bitmap {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current.Clone()
}

// Ended returns the positions of the values that have ended and are not freed yet, from a position on.
func (s *Set) Ended(from uint64) *positions.Bitmap {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ended.From(from)
}

// Sort looks up some records, at one moment. It returns which of them are current values, and how the values among them
// that have ended did so. Each of the other records before Progress.Position is not a value.
func (s *Set) Sort(records *positions.Bitmap) (current *positions.Bitmap, ended *positions.Map) {
	s.mu.Lock()
	defer s.mu.Unlock()
	current = records.Clone()
	current.KeepOnly(s.current, 0)
	ended = &positions.Map{}
	for within := range positions.Spans(positions.Everywhere, positions.MapOf(records, envelope.Pending)) {
		for run, as := range positions.Spans(within, s.ended) {
			ended.Set(run, as)
		}
	}
	return current, ended
}
