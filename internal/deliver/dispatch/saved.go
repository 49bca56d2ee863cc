package dispatch

import (
	"time"

	"github.com/relay/relay/internal/store/routing"
)

// Saved is what is stored, when the node stops cleanly, about a message that an inbox's worker has fetched.
type Saved struct {
	Home     routing.Location
	Ref      uint64 // the message's id in the parked store; zero if the message is in the queue
	Position uint64 // the message's position, if the message is in the queue
	Sampled  bool   // set if the message was loaded ahead of the ordinary reads of the queue

	Attempts int
	Alone    bool

	Leased  bool // set if the message is leased; only then are the fields below set
	LeaseID uint64
	Ends    time.Time
	InBatch bool
}

// Save returns the messages that are leased, or that wait after a lease has run out.
func (d *Dispatcher) Save() (all []Saved) {
	for _, m := range d.messages() {
		if m.state == gone || (m.state != leased && !m.alone) {
			continue
		}
		s := Saved{
			Home:     m.Content.Home,
			Ref:      m.Content.Ref,
			Position: m.Position(),
			Sampled:  m.source == fromSample,
			Attempts: m.Content.Attempts,
			Alone:    m.alone,
		}
		if m.state == leased {
			s.Leased = true
			s.LeaseID = m.grant.id
			s.Ends = m.grant.term.ends
			s.InBatch = m.grant.inBatch
		}
		all = append(all, s)
	}
	return all
}

// Restore brings back the leases and attempt counts that Save returned before a restart. The caller must first add
// those messages to the dispatcher, and must not begin any lease before Restore. A message that was not added, as after
// a discard, is ignored.
func (d *Dispatcher) Restore(all []Saved, now time.Time) {
	leases := map[*Message]*Saved{}
	for i := range all {
		s := &all[i]
		for m := range d.WithHome(s.Home) {
			if m.Content.Ref != s.Ref || m.Position() != s.Position {
				continue
			}
			m.Content.Attempts = s.Attempts
			m.alone = s.Alone
			if s.Leased {
				leases[m] = s
			}
		}
	}
	for _, m := range d.unscheduleAll(func(m *Message) bool { return leases[m] != nil }) {
		s := leases[m]
		d.beginLease(m, oldest, false, now)
		d.Grant(m, s.LeaseID, s.Ends, s.InBatch)
	}
}
