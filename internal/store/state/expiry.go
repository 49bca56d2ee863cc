package state

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
)

// stretch is how many consecutive positions share one time in expiries.
const stretch = 1024

// expiries says when to read which part of the journal again, to end the values that have expired. It takes no memory
// for each value.
type expiries struct {
	due  map[uint64]time.Time // the earliest expiry in each stretch of positions, by the stretch's first position
	next time.Time            // the earliest time in due; zero if due is empty
	// taken is the time at which stretches were taken out of due, until their values have ended. Otherwise it is zero.
	taken time.Time
}

// expiryOf returns when a value that was stored at a time ends by itself, or the zero time if it never does.
func expiryOf(m *envelope.Envelope, stored time.Time) (at time.Time) {
	if m.ExpiresIn > 0 {
		at = m.Born().Add(m.ExpiresIn)
	}
	if limit := stored.Add(KeepDeletes); len(m.Data) == 0 && (at.IsZero() || limit.Before(at)) {
		at = limit
	}
	return at
}

// note records that the value at a position expires at a time. It ignores the zero time.
func (x *expiries) note(position uint64, at time.Time) {
	if at.IsZero() {
		return
	}
	if x.due == nil {
		x.due = map[uint64]time.Time{}
	}
	first := position - position%stretch
	if old, known := x.due[first]; !known || at.Before(old) {
		x.due[first] = at
	}
	if x.next.IsZero() || at.Before(x.next) {
		x.next = at
	}
}

// take removes the stretches that are due, and returns their first positions in order.
func (x *expiries) take(now time.Time) (firsts []uint64) {
	if x.next.IsZero() || now.Before(x.next) {
		return nil
	}
	x.next = time.Time{}
	x.taken = now
	for first, at := range x.due {
		if now.Before(at) {
			x.note(first, at)
		} else {
			firsts = append(firsts, first)
			delete(x.due, first)
		}
	}
	slices.Sort(firsts)
	return firsts
}

// expire ends the current values that have expired. The caller holds s.advancing.
func (s *Set) expire(ctx context.Context) (err error) {
	now := time.Now()
	s.mu.Lock()
	firsts := s.expiries.take(now)
	s.mu.Unlock()

	visit := func(e *journal.Entry, envelopes []envelope.Envelope) { s.expireEntry(e, envelopes, now) }
	for _, first := range firsts {
		if err == nil {
			err = s.read(ctx, journal.Place{Position: first}, first+stretch, visit)
		}
		if err != nil { // Leave the stretch for the next call.
			s.mu.Lock()
			s.expiries.note(first, now)
			s.mu.Unlock()
		}
	}
	s.mu.Lock()
	s.expiries.taken = time.Time{}
	s.mu.Unlock()
	return err
}

// expireEntry ends an entry's expired values, and notes when its other values expire. The caller holds both locks.
func (s *Set) expireEntry(e *journal.Entry, envelopes []envelope.Envelope, now time.Time) {
	for i := range envelopes {
		m := &envelopes[i]
		position := e.Place.Position + uint64(i)
		at := expiryOf(m, e.Time)
		switch {
		case at.IsZero() || !s.current.Has(position):
		case now.Before(at):
			s.expiries.note(position, at)
		default:
			k := keyOf(m)
			v, _ := s.newest.get(k)
			s.end(v, envelope.Discarded)
			s.newest.remove(k)
		}
	}
}
