package receipts

import (
	"cmp"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A Reporter tells the Tracker what happens to one queue's messages, so that their senders get receipts.
//
// The tracker lists unsettled messages in accounts, one for each queue. A broadcast (a message to all sites) is listed
// in the account of the sites' destination, and not in each site's account. That shared account says only whether the
// broadcast is still pending at any site. So a site that must report another state for a broadcast, such as dead
// letter, first adds the broadcast to its own account.
type Reporter struct {
	tracker *Tracker
	account string
	// broadcasts is set only for a site's queue. It is the name of the site's destination, under which the tracker
	// lists the messages to all sites.
	broadcasts string
}

// Reporter returns the reporter for a queue. The queue may belong to a destination or to a site.
func (t *Tracker) Reporter(queue string) *Reporter {
	r := &Reporter{tracker: t, account: queue}
	if destination, site := routing.SplitRoute(queue); site != "" {
		r.broadcasts = destination
	}
	return r
}

// Delivered reports that some messages are delivered. Call it before the queue's cursor (its read position in the
// journal) moves past their records.
func (r *Reporter) Delivered(sources routing.Sources) {
	r.tracker.update(r.account, sources, envelope.Delivered)
}

// DeliveredOne reports that one message is delivered. Unlike Delivered, it does not give the change to the journal,
// because that is the slowest step. Call Flush to do that for many messages at once.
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

// Flush gives the changes that DeliveredOne has made to the journal. Call it before the queue saves its cursor (its
// read position in the journal).
func (r *Reporter) Flush() {
	r.tracker.mu.Lock()
	defer r.tracker.mu.Unlock()
	r.tracker.note()
}

// A Report collects new states for some messages of one queue. Its zero value is empty.
type Report struct {
	states map[envelope.State]routing.Sources
	claims positions.Map // the state of each discarded or lost message, at the position of its claim in dedupe
}

// Add gives a message a new state.
func (p *Report) Add(l *routing.Lineage, state envelope.State) {
	p.addSource(l.Source, state)
	if l.Claim == routing.Nowhere || (state != envelope.Discarded && state != envelope.Lost) {
		return
	}
	// If the message was parked before dedupe reached it, dedupe may still have made a claim at the position where the
	// message was first stored. So give that position the state too, for the message's duplicates.
	for _, claim := range []routing.Location{l.Claim, cmp.Or(l.Home, l.Claim)} {
		p.claims.Set(envelope.Run{First: claim.Position(), End: claim.Position() + 1}, state)
	}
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

// Commit calls commit, which changes some messages in the parked store, and gives the tracker their new states from
// report. It works in this order, which is safe in a crash:
//
//  1. It records the final states, such as discarded. A message that left the parked store with no final state
//     would count as lost.
//  2. It calls prepare. If prepare syncs the journal of messages, that sync covers the final states too.
//  3. It syncs the final states, and calls commit.
//  4. It records the other states, such as that of a new dead letter.
//
// The state Lost is only passed on to a message's duplicates. Tracker.Drop records it for the message itself.
func (r *Reporter) Commit(report *Report, prepare func(), commit func() error) error {
	changed := r.tracker.followClaims(&report.claims)
	changed += r.apply(report, envelope.State.Settled)
	// A site that parks a broadcast must list it as unsettled before the commit. Otherwise the broadcast would count as
	// delivered as soon as it left the site's queue.
	if r.broadcasts != "" {
		changed += r.apply(report, envelope.State.Held)
	}
	prepare()
	if changed > 0 {
		// Ignore a failed sync. If a crash then undoes the final states, the messages count as lost, and are sent
		// again.
		_ = r.tracker.journal.Sync()
	}
	if err := commit(); err != nil {
		return err
	}
	r.apply(report, envelope.State.Held)
	return nil
}

// Repeat reports the states of parked messages again. This is needed because Commit stores those states as its last
// step, so a crash can lose them.
func (r *Reporter) Repeat(report *Report) { r.apply(report, envelope.State.Held) }

// apply gives the tracker of receipts those of a queue's collected changes of state for which pick returns true. It
// returns how many messages changed.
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

// readsUnsettledBroadcasts reports whether this is a site's queue, and another relay still waits for the receipt of
// some broadcast (a message to all sites).
func (r *Reporter) readsUnsettledBroadcasts() bool {
	return r.broadcasts != "" && r.tracker.count(r.broadcasts) > 0
}
