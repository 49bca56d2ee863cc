package receipts

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A Reporter reports what becomes of one queue's messages.
//
// A site's queue also reads broadcasts, which are unsettled in the account of the site's destination. That account
// only says whether a broadcast is still pending at any site. So a site that has other news of a broadcast, such as
// a dead letter, first adds the broadcast to its own account.
type Reporter struct {
	tracker    *Tracker
	account    string
	broadcasts string // the account of the broadcasts that the queue reads; empty unless it is a site's queue
}

// Reporter returns the reporter of a destination's queue, or of a site's.
func (t *Tracker) Reporter(queue string) *Reporter {
	r := &Reporter{tracker: t, account: queue}
	if destination, site := routing.SplitRoute(queue); site != "" {
		r.broadcasts = destination
	}
	return r
}

// Delivered reports that some messages are delivered. Call it before the cursor passes their records.
func (r *Reporter) Delivered(sources routing.Sources) {
	r.tracker.update(r.account, sources, envelope.Delivered)
}

// DeliveredOne is Delivered for one message. Writing notes costs more than the rest, so that is left to Flush.
func (r *Reporter) DeliveredOne(source routing.Source) {
	if source.Lane == 0 {
		return
	}
	t := r.tracker
	t.mu.Lock()
	defer t.mu.Unlock()
	run := envelope.Run{First: source.Position, End: source.Position + 1}
	t.updateRun(source.Lane, r.account, run, envelope.Delivered)
}

// Flush notes what DeliveredOne has changed. Call it before the cursor is saved.
func (r *Reporter) Flush() {
	r.tracker.mu.Lock()
	defer r.tracker.mu.Unlock()
	r.tracker.note()
}

// A Report is the new states of some of one queue's messages. Its zero value is empty.
type Report struct {
	states map[envelope.State]routing.Sources
	claims positions.Map // the state of each discarded message, at the position of its claim in dedupe
}

// Add gives a message a new state.
func (p *Report) Add(l *routing.Lineage, state envelope.State) {
	if state == envelope.Discarded && l.Claim != routing.Nowhere {
		claim := l.Claim.Position()
		p.claims.Set(envelope.Run{First: claim, End: claim + 1}, state)
	}
	p.addSource(l.Source, state)
}

func (p *Report) addSource(source routing.Source, state envelope.State) {
	if source.Lane == 0 {
		return
	}
	if p.states == nil {
		p.states = map[envelope.State]routing.Sources{}
	}
	sources := p.states[state]
	sources.Add(source)
	p.states[state] = sources
}

// Commit reports the states that a commit to the parked store gives to some messages, in a safe order:
//
//  1. It notes the ends. A message that left the store with no end noted would count as lost.
//  2. It calls prepare. If prepare syncs the journal of messages, that sync covers the ends too.
//  3. It syncs the ends, and calls commit.
//  4. It notes the other states, such as that of a new dead letter.
func (r *Reporter) Commit(report *Report, prepare func(), commit func() error) error {
	changed := r.tracker.followClaims(&report.claims)
	changed += r.apply(report, envelope.State.Settled)
	if r.broadcasts != "" { // A parked broadcast would pass for delivered until the site's own account has it.
		changed += r.apply(report, envelope.State.Held)
	}
	prepare()
	if changed > 0 {
		_ = r.tracker.journal.Sync() // If a crash undoes the ends, the messages count as lost, and are sent again.
	}
	if err := commit(); err != nil {
		return err
	}
	r.apply(report, envelope.State.Held)
	return nil
}

// Repeat reports the states of parked messages again. Commit notes those last, so a crash can lose them.
func (r *Reporter) Repeat(report *Report) { r.apply(report, envelope.State.Held) }

// apply gives the tracker those states of a report that pick takes, and returns how many messages changed.
func (r *Reporter) apply(report *Report, pick func(envelope.State) bool) (changed uint64) {
	for state, sources := range report.states {
		if !pick(state) {
			continue
		}
		if r.broadcasts != "" && state != envelope.Delivered && state != envelope.Pending {
			r.tracker.add(r.account, sources)
		}
		changed += r.tracker.update(r.account, sources, state)
	}
	return changed
}

// Unsettled returns how many of the queue's messages are unsettled for the relays that sent them.
func (r *Reporter) Unsettled() uint64 { return r.tracker.count(r.account) }

// readsUnsettledBroadcasts reports whether the queue is a site's, and another relay waits for a broadcast's receipt.
func (r *Reporter) readsUnsettledBroadcasts() bool {
	return r.broadcasts != "" && r.tracker.count(r.broadcasts) > 0
}
