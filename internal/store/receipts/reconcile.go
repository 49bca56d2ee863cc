package receipts

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A Reconciliation compares the tracker's list of a queue's unsettled messages with the records that really exist. The
// two differ only after damage or a crash. Only one goroutine may use a Reconciliation.
type Reconciliation struct {
	tracker *Tracker
	search  *search
	noted   map[uint64]*positions.Map // by lane: the queue's unsettled messages when the reconciliation began
}

// Reconcile checks that each of the queue's unsettled messages still has a record. It calls find, which must pass every
// unsettled record of the queue to the Reconciliation's Found methods. The other unsettled messages are reported as
// lost, so their senders send them again. Reconcile returns the number of lost messages.
func (r *Reporter) Reconcile(find func(*Reconciliation) error) (lost uint64, err error) {
	t := r.tracker
	a := &Reconciliation{tracker: t, search: t.beginSearch(r.account)}
	defer t.endSearch(a.search)

	t.mu.Lock()
	a.noted = t.stored(r.account)
	t.mu.Unlock()
	if err := find(a); err != nil {
		return 0, err
	}
	return t.loseUnseen(a.search), nil
}

// Found tells the reconciliation that the queue still has the records of the given messages, so they are not lost.
func (a *Reconciliation) Found(sources routing.Sources) {
	a.tracker.mu.Lock()
	defer a.tracker.mu.Unlock()
	for id, runs := range sources {
		for _, run := range runs {
			a.search.sawMessages(a.search.account, id, run)
		}
	}
}

// FoundOwn is like Found, for records that the tracker must list as unsettled at this very queue. Do not use it for the
// broadcasts that a site reads, which are listed under the destination.
//
// If damage has removed such a record from the tracker's list, FoundOwn reports its message as lost. Otherwise a
// delivery at another destination would settle the message.
func (a *Reconciliation) FoundOwn(sources routing.Sources) {
	a.Found(sources)
	t := a.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.unreconciled {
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

// FoundAliased tells the reconciliation about the messages that have an Alias instead of a record, such as a forwarded
// message whose copy was dropped. Such a message counts as found if waits returns true for the alias's Position. waits
// must report whether the queue still waits for the result of that position.
func (a *Reconciliation) FoundAliased(waits func(position uint64) bool) {
	var sources routing.Sources
	for alias := range a.tracker.unsettledAliases(a.search.account, nil) {
		if waits(alias.Position) {
			sources.Add(alias.Source)
		}
	}
	a.Found(sources)
}

// Stored returns how many of the queue's messages are unsettled. Unlike Unsettled, it leaves out messages that are
// still being written to the journal.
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

// Unreconciled reports whether the queues still need to be searched for lost records. That is so if damage to the
// journal may have destroyed stored states, and no such search has finished since.
func (t *Tracker) Unreconciled() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.unreconciled
}

// Reconciled records that Reporter.Reconcile has checked every queue since the node started. Until this call, a message
// whose stored state may have been destroyed by damage is never reported as settled.
func (t *Tracker) Reconciled() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unreconciled = false
}
