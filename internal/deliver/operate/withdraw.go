package operate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

func isFull(err error) bool {
	return errors.Is(err, storage.ErrFull) || errors.Is(err, storage.ErrTooLarge)
}

// withdrawnAtOnce bounds the bytes of all the withdrawals that are being gathered, of which each site has its own.
const withdrawnAtOnce = 16 << 20

// A withdrawal takes some of one destination's messages out of delivery, in one commit.
type withdrawal struct {
	change    queue.Change
	discarded []deduper.Record
	count     int
	held      int // about how many bytes of memory it takes
}

// add discards a record or, given a disposition, parks it. It returns about how many bytes it keeps.
func (w *withdrawal) add(r *row, as *parked.Message, claimed, releases bool) int {
	const positionBytes = 16
	w.count++
	if as != nil {
		w.change.Park(r.position, r.Envelope, r.lineage(claimed), *as)
		return parked.IndexBytes + len(r.Data)
	}
	w.change.Discard(r.position, r.Envelope, r.lineage(!r.at.Traits.Forwards))
	if !releases {
		return positionBytes
	}
	w.discarded = append(
		w.discarded,
		deduper.Record{Envelope: new(r.Clone()), Lineage: r.lineage(true)},
	) // dedupe claims for it, if it has not yet
	return parked.IndexBytes + len(r.Data)
}

// releases reports whether a discard at a destination voids claims. A link and the unrouted messages make no
// claims, but a sink that had the same message does.
func (s *Snapshot) releases(destination string) bool {
	if _, site := routing.SplitRoute(destination); site != "" {
		return false
	}
	return slices.ContainsFunc(s.Destinations, func(d Destination) bool { return !d.Traits.Forwards })
}

// commit tells dedupe of the discarded messages first, so that a producer can send them again.
func (o *Operator) commit(ctx context.Context, s *Snapshot, destination string, w *withdrawal) error {
	if s.releases(destination) {
		d := s.find(destination)
		isSink := d != nil && !d.Traits.Forwards
		if err := o.deduper.Void(ctx, destination, w.discarded); err != nil && isSink {
			return fmt.Errorf(
				"%w: dedupe cannot be told, and would drop these messages if they were sent again: %w",
				api.ErrConflict,
				err,
			)
		}
	}
	return o.queues.Queue(destination).Commit(ctx, &w.change)
}

// withdrawParked discards the picked parked messages or, given a disposition, gives them that.
func (o *Operator) withdrawParked(
	ctx context.Context,
	s *Snapshot,
	sel *selector,
	dryRun, dead bool,
	as *parked.Message,
) (int, error) {
	return o.eachParked(ctx, sel, dead, func(destination string, batch []parked.Message) error {
		if dryRun {
			return nil
		}
		var w withdrawal
		for i := range batch {
			m := &batch[i]
			if as != nil {
				w.change.Update(m, *as)
			} else {
				w.change.Remove(m)
				w.discarded = append(w.discarded, deduper.Record{Envelope: &m.Envelope, Lineage: m.Lineage})
			}
		}
		return o.commit(ctx, s, destination, &w)
	})
}

// withdrawQueued discards the picked queued records or, given a disposition, parks them with that.
func (o *Operator) withdrawQueued(
	ctx context.Context,
	s *Snapshot,
	sel selector,
	dryRun bool,
	as *parked.Message,
) (count int, err error) {
	if !sel.picksState(api.Pending) {
		return 0, nil
	}
	sel.State = api.Pending
	open := map[string]*withdrawal{}
	held := 0
	commit := func(destinations ...string) error {
		for _, name := range destinations {
			w := open[name]
			delete(open, name)
			held -= w.held
			if err := o.commit(ctx, s, name, w); err != nil {
				return err
			}
			count += w.count
		}
		return nil
	}
	for r, err := range o.rows(ctx, s, &sel) {
		if err != nil {
			return count, err
		}
		if dryRun {
			count++
			continue
		}
		name := r.ref.destination
		sink := !r.at.Traits.Forwards
		if open[name] == nil {
			open[name] = &withdrawal{change: queue.Change{InDoubt: r.position < r.at.Sender.Doubt}}
		}
		w := open[name]
		kept := w.add(r, as, sink && r.position < s.Deduped, s.releases(name))
		w.held += kept
		held += kept
		if held >= withdrawnAtOnce {
			err = commit(slices.Collect(maps.Keys(open))...)
		} else if w.change.Bytes() >= o.dir.MoveBytes() {
			err = commit(name)
		}
		if err != nil {
			return count, err
		}
	}
	err = commit(slices.Collect(maps.Keys(open))...)
	return count, err
}

// discardForwarded gives up the picked copies of forwarded messages. That does not call them back.
func (o *Operator) discardForwarded(
	ctx context.Context,
	s *Snapshot,
	sel selector,
	dryRun bool,
) (count int, err error) {
	if !sel.picksState(api.Forwarded) {
		return 0, nil
	}
	sel.State = api.Forwarded
	picked := map[string]*positions.Bitmap{}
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
	return count, err
}

func (o *Operator) withdraw(
	ctx context.Context,
	s *Snapshot,
	selection api.Selection,
	as *parked.Message,
) (api.Result, error) {
	return o.run(ctx, s, selection, func(sel *selector, dryRun bool) (int, error) {
		count, err := o.withdrawParked(ctx, s, sel, dryRun, false, as)
		if err == nil {
			var queued int
			queued, err = o.withdrawQueued(ctx, s, *sel, dryRun, as)
			count += queued
		}
		if err == nil && as == nil {
			var forwarded int
			forwarded, err = o.discardForwarded(ctx, s, *sel, dryRun)
			count += forwarded
		}
		return count, stoppedAfter(count, err)
	})
}

// Discard drops undelivered messages. Their destinations must be halted, unless it is a dry run.
func (o *Operator) Discard(ctx context.Context, s *Snapshot, selection api.Selection) (api.Result, error) {
	return o.withdraw(ctx, s, selection, nil)
}

// AddDead makes dead letters of undelivered messages, which do not hold back their keys. Their
// destinations must be halted, unless it is a dry run.
func (o *Operator) AddDead(ctx context.Context, s *Snapshot, selection api.Selection) (api.Result, error) {
	return o.withdraw(ctx, s, selection, new(queue.DeadLetter(api.Stopped, "an operator made it a dead letter")))
}

// DiscardDead drops dead letters.
func (o *Operator) DiscardDead(ctx context.Context, s *Snapshot, selection api.Selection) (api.Result, error) {
	return o.run(ctx, s, selection, func(sel *selector, dryRun bool) (int, error) {
		return o.withdrawParked(ctx, s, sel, dryRun, true, nil)
	})
}
