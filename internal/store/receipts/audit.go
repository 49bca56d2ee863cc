package receipts

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// An Audit compares a queue's unsettled messages, as the tracker has them, with the records that are really there.
// They differ only after damage or a crash. It is for one goroutine.
type Audit struct {
	tracker *Tracker
	search  *search
	noted   map[uint64]*positions.Map // by lane: the queue's unsettled messages when the audit began
}

// Audit calls find, which must show the audit every unsettled record that the queue has. The messages that find
// does not show are reported as lost, so their senders send them again. Audit returns their number.
func (r *Reporter) Audit(find func(*Audit) error) (lost uint64, err error) {
	t := r.tracker
	a := &Audit{tracker: t, search: t.beginSearch(r.account)}
	defer t.endSearch(a.search)

	t.mu.Lock()
	a.noted = t.stored(r.account)
	t.mu.Unlock()
	if err := find(a); err != nil {
		return 0, err
	}
	return t.loseUnseen(a.search), nil
}

// Found shows the audit some records that the queue reads.
func (a *Audit) Found(sources routing.Sources) {
	a.tracker.mu.Lock()
	defer a.tracker.mu.Unlock()
	for id, runs := range sources {
		for _, run := range runs {
			a.search.sawMessages(a.search.account, id, run)
		}
	}
}

// FoundOwn is Found for records that the queue's account must have, which a site's broadcasts are not. If damage
// has taken the note of such a record, its message is reported as lost. Otherwise a delivery at another
// destination would settle it.
func (a *Audit) FoundOwn(sources routing.Sources) {
	a.Found(sources)
	t := a.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.unaudited {
		return
	}
	for id, runs := range sources {
		l := t.lanes[id]
		if l == nil {
			continue
		}
		unnoted := &positions.Map{}
		for _, run := range runs {
			unnoted.Set(run, envelope.Lost)
			for noted := range positions.Spans(run, a.noted[id]) {
				unnoted.Set(noted, envelope.Unsaid)
			}
		}
		for run := range positions.Spans(envelope.Run{End: l.doubted}, unnoted) {
			l.ends.Raise(run, envelope.Lost)
			t.unnoted[id] = true
		}
	}
	t.note()
}

// FoundAliased shows the audit the messages that have an alias in place of a record, such as a forwarded message
// whose copy was dropped. waits reports whether the queue still waits for news of the position that an alias follows.
func (a *Audit) FoundAliased(waits func(position uint64) bool) {
	var sources routing.Sources
	for alias := range a.tracker.unsettledAliases(a.search.account, nil) {
		if waits(alias.Position) {
			sources.Add(alias.Source)
		}
	}
	a.Found(sources)
}

// Stored is Unsettled without the messages whose commit is under way.
func (r *Reporter) Stored() (n uint64) {
	t := r.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	n = t.counts[r.account]
	if n == 0 {
		return 0
	}
	for id, l := range t.lanes {
		if states := l.unsettled[r.account]; !states.Empty() {
			for run := range positions.Spans(t.beyondMark(id), states) {
				n -= run.Len()
			}
		}
	}
	return n
}

// Unaudited reports whether damage may have taken notes, and Audited has not been called.
func (t *Tracker) Unaudited() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.unaudited
}

// Audited says that every queue has had an audit since the start. Until then, no message in doubt is settled.
func (t *Tracker) Audited() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unaudited = false
}
