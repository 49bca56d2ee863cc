package operate

import (
	"context"
	"fmt"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/history"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

// withdrawnAtOnce limits the bytes of memory that one command, such as a discard, uses for all its uncommitted changes
// together. There can be many such changes at once, because each site has its own.
const withdrawnAtOnce = 16 << 20

// A fate is what becomes of the messages that a command takes out of delivery. With the zero value they are discarded.
type fate struct {
	parkAs *parked.Message // if set, the messages are parked with this state and reason
	lost   bool            // if set, the messages are removed as by a discard, but are reported as lost

	recorder *recorder // writes the command to the history of each message; may be nil
}

// A withdrawal collects messages of one destination that will be removed or made dead letters, in one commit.
type withdrawal struct {
	change    queue.Change
	forwarded positions.Bitmap // the forwarded records to drop
	report    receipts.Report  // the states to report in receipts for the forwarded records that are dropped
	discarded []deduper.Record // the messages whose claims must be cancelled
	changes   history.Batch    // what to add to the messages' history after the commit
	count     int
	memory    int // about how many bytes of memory the collected messages take
}

// add adds a record to those that the next commit takes out of delivery. A forwarded record can only be dropped as
// lost. Set claimed if dedupe has already checked the record. Set voids if removing the record must also cancel its
// claim. add returns about how many bytes of memory it used.
func (w *withdrawal) add(r *row, f fate, claimed, voids bool) int {
	const positionBytes = 16
	w.count++
	if f.parkAs != nil {
		w.change.Park(r.position, r.Envelope, r.lineage(claimed), *f.parkAs)
		return parked.IndexBytes + len(r.Data)
	}

	lineage := r.lineages.ClaimedAt(r.index(), r.at.sinkTo)
	if r.state == api.Forwarded {
		w.forwarded.Add(r.position)
		w.report.Add(&lineage, envelope.Lost)
		// A forwarded record has a claim only if it was at a sink before.
		voids = lineage.Claim != routing.Nowhere
	} else {
		w.change.Discard(r.position, r.Envelope, lineage)
	}
	if !voids {
		return positionBytes
	}
	// Count the record as claimed. If dedupe has not reached the record yet, dedupe will still make its claim.
	record := deduper.Record{Envelope: new(r.Clone()), Lineage: r.lineage(true)}
	w.discarded = append(w.discarded, record)
	return parked.IndexBytes + len(r.Data)
}

// remove adds the removal of a parked message to the withdrawal. sinkTo is the result of forward.Set.SinkTo for the
// message's queue. The message must not change before the commit.
func (w *withdrawal) remove(m *parked.Message, sinkTo uint64) {
	w.count++
	// Name the position of the message's claim, so that the duplicates that wait for this message count as discarded or
	// lost too.
	m.Claim = m.ClaimAt(sinkTo)
	w.change.Remove(m)
	w.discarded = append(w.discarded, deduper.Record{Envelope: &m.Envelope, Lineage: m.Lineage})
}

// withdrawals are the uncommitted withdrawals of one command: at most one for each queue.
type withdrawals struct {
	operator *Operator
	snapshot *Snapshot
	fate     fate

	open      map[string]*withdrawal // by the queue's name
	memory    int                    // about how many bytes of memory the open withdrawals take
	committed int                    // how many messages the commits so far have changed
}

func (o *Operator) withdrawals(s *Snapshot, f fate) *withdrawals {
	return &withdrawals{operator: o, snapshot: s, fate: f, open: map[string]*withdrawal{}}
}

// at returns the open withdrawal of a queue.
func (ws *withdrawals) at(name string) *withdrawal {
	if ws.open[name] == nil {
		ws.open[name] = &withdrawal{change: queue.Change{Lost: ws.fate.lost}}
	}
	return ws.open[name]
}

// addRecord adds a record of the journal, and commits if enough has been collected.
func (ws *withdrawals) addRecord(ctx context.Context, r *row) error {
	name := r.ref.destination
	w := ws.at(name)
	w.change.InDoubt = w.change.InDoubt || r.position < r.at.Sender.Doubt
	claimed := !r.at.Traits.Forwards && r.position < ws.snapshot.Deduped
	memory := w.add(r, ws.fate, claimed, ws.snapshot.voids(name))
	memory += ws.fate.recorder.add(&w.changes, r.ref, r.Envelope)
	return ws.grew(ctx, name, memory)
}

// grew records that a queue's withdrawal takes more memory, and commits if enough has been collected.
func (ws *withdrawals) grew(ctx context.Context, name string, memory int) error {
	w := ws.open[name]
	w.memory += memory
	ws.memory += memory
	switch {
	case ws.memory >= withdrawnAtOnce:
		return ws.commitAll(ctx)
	case w.change.Bytes() >= ws.operator.dir.MoveBytes():
		return ws.commit(ctx, name)
	}
	return nil
}

func (ws *withdrawals) commit(ctx context.Context, name string) error {
	w := ws.open[name]
	delete(ws.open, name)
	ws.memory -= w.memory
	if err := ws.operator.commit(ctx, ws.snapshot, name, w); err != nil {
		return err
	}
	ws.fate.recorder.write(&w.changes)
	ws.committed += w.count
	return nil
}

func (ws *withdrawals) commitAll(ctx context.Context) error {
	for name := range ws.open {
		if err := ws.commit(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// voids reports whether discarding messages at a destination must also void (cancel) their claims in dedupe. That is so
// if the node has any sink, unless the destination is a site. A link makes no claims, and neither does the queue of
// unrouted messages, but a sink may have claimed the same message.
func (s *Snapshot) voids(destination string) bool {
	if _, site := routing.SplitRoute(destination); site != "" {
		return false
	}
	return slices.ContainsFunc(s.Destinations, func(d Destination) bool { return !d.Traits.Forwards })
}

// commit takes the collected messages out of delivery. It first cancels the claims of the discarded messages, so that
// dedupe does not drop those messages if a producer sends them again.
func (o *Operator) commit(ctx context.Context, s *Snapshot, destination string, w *withdrawal) error {
	if s.voids(destination) {
		d := s.find(destination)
		isSink := d != nil && !d.Traits.Forwards
		err := o.deduper.Void(ctx, destination, w.discarded)
		if err != nil && isSink {
			const text = "%w: dedupe cannot be told, and would drop these messages if they were sent again: %w"
			return fmt.Errorf(text, api.ErrConflict, err)
		}
	}
	if !w.forwarded.Empty() {
		return o.ledgers.Ledger(destination).Drop(&w.forwarded, &w.report)
	}
	return o.queues.Queue(destination).Commit(ctx, &w.change)
}

// withdrawParked discards, drops or makes dead letters of the parked messages that an operator's filter picks. If dead
// is set, it takes only dead letters, and otherwise only the other parked messages. It returns the number of messages.
// If dryRun is set, it only counts them.
func (o *Operator) withdrawParked(
	ctx context.Context, s *Snapshot, sel *selector, dryRun, dead bool, f fate,
) (int, error) {
	return o.eachParked(ctx, sel, dead, func(destination string, batch []parked.Message) error {
		if dryRun {
			return nil
		}
		w := withdrawal{change: queue.Change{Lost: f.lost}}
		sinkTo := o.ledgers.SinkTo(destination)
		for i := range batch {
			m := &batch[i]
			f.recorder.add(&w.changes, parkedRef(m), &m.Envelope)
			if f.parkAs != nil {
				w.change.Update(m, *f.parkAs)
			} else {
				w.remove(m, sinkTo)
			}
		}
		if err := o.commit(ctx, s, destination, &w); err != nil {
			return err
		}
		f.recorder.write(&w.changes)
		return nil
	})
}

// withdrawRecords discards, drops or makes dead letters of the journal's records that an operator's filter picks. It
// takes only records in the given state, which is pending or forwarded. It returns the number of records. If dryRun is
// set, it only counts them.
func (o *Operator) withdrawRecords(
	ctx context.Context, s *Snapshot, sel selector, dryRun bool, state string, f fate,
) (count int, err error) {
	if !sel.picksState(state) {
		return 0, nil
	}
	sel.State = state

	ws := o.withdrawals(s, f)
	for r, err := range o.rows(ctx, s, &sel) {
		if err == nil && !dryRun {
			err = ws.addRecord(ctx, r)
		}
		if err != nil {
			return ws.committed, err
		}
		count++
	}
	if dryRun {
		return count, nil
	}
	err = ws.commitAll(ctx)
	return ws.committed, err
}

// discardForwarded discards this node's copies of the forwarded messages that an operator's filter picks. The receiver
// still has those messages, and may deliver them. If dryRun is set, it only counts the messages.
func (o *Operator) discardForwarded(
	ctx context.Context, s *Snapshot, sel selector, dryRun bool, recorder *recorder,
) (count int, err error) {
	if !sel.picksState(api.Forwarded) {
		return 0, nil
	}
	sel.State = api.Forwarded
	picked := map[string]*positions.Bitmap{}
	var changes history.Batch
	for r, err := range o.rows(ctx, s, &sel) {
		if err != nil {
			return 0, err
		}
		count++
		if dryRun {
			continue
		}
		if picked[r.ref.destination] == nil {
			picked[r.ref.destination] = &positions.Bitmap{}
		}
		picked[r.ref.destination].Add(r.position)
		recorder.add(&changes, r.ref, r.Envelope)
	}

	for name, records := range picked {
		ledger := o.ledgers.Ledger(name)
		if err := ledger.Settle(ctx, records, envelope.Discarded); err != nil {
			return 0, err
		}
		ledger.Save(journal.Notes{})
	}
	if len(picked) > 0 {
		err = o.dir.Messages.Sync()
	}
	recorder.write(&changes)
	return count, err
}

func (o *Operator) withdraw(ctx context.Context, s *Snapshot, selection api.Selection, f fate) (api.Result, error) {
	defer f.recorder.sync()
	return o.run(ctx, s, selection, func(sel *selector, dryRun bool) (int, error) {
		count, err := o.withdrawParked(ctx, s, sel, dryRun, false, f)
		if err == nil {
			var queued int
			queued, err = o.withdrawRecords(ctx, s, *sel, dryRun, api.Pending, f)
			count += queued
		}
		if err == nil && f.parkAs == nil {
			var forwarded int
			forwarded, err = o.discardForwarded(ctx, s, *sel, dryRun, f.recorder)
			count += forwarded
		}
		return count, stoppedAfter(count, err)
	})
}

// Discard drops undelivered messages. Unless this is a dry run, the caller must first halt their destinations.
func (o *Operator) Discard(ctx context.Context, s *Snapshot, selection api.Selection) (api.Result, error) {
	return o.withdraw(ctx, s, selection, fate{recorder: o.recorder(ctx, api.ActionDiscard)})
}

// AddDead turns undelivered messages into dead letters. These dead letters do not hold back later messages with the
// same key. Unless this is a dry run, the caller must first halt the messages' destinations.
func (o *Operator) AddDead(ctx context.Context, s *Snapshot, selection api.Selection) (api.Result, error) {
	dead := queue.DeadLetter(api.Stopped, "an operator made it a dead letter")
	return o.withdraw(ctx, s, selection, fate{parkAs: &dead, recorder: o.recorder(ctx, api.ActionDeadAdd)})
}

// DiscardDead drops dead letters.
func (o *Operator) DiscardDead(ctx context.Context, s *Snapshot, selection api.Selection) (api.Result, error) {
	f := fate{recorder: o.recorder(ctx, api.ActionDeadDiscard)}
	defer f.recorder.sync()
	return o.run(ctx, s, selection, func(sel *selector, dryRun bool) (int, error) {
		return o.withdrawParked(ctx, s, sel, dryRun, true, f)
	})
}
