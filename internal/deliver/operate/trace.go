package operate

import (
	"context"
	"math"
	"slices"

	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/transport"
)

// recentRecords is how far back in the journal a message is looked for first. Most producers ask soon after they send.
const recentRecords = 1 << 16

// A Trace follows one message through the node, for a producer that waits for its receipt. Update finds the message's
// state. Changed then tells cheaply, without reading any message, whether that state may be out of date.
type Trace struct {
	Name    transport.MessageName
	Found   bool
	Receipt transport.MessageReceipt

	homes     []routing.Location // where the known copies of the message were first stored, in order
	unsettled []sighting         // the copies whose change can change the receipt
	vague     bool               // set if unsettled does not list all of those
	// lacksFirst is set if a copy is a duplicate, and the copy that it repeats has not been found.
	lacksFirst bool
}

// Update brings some traces up to date, which must have different names. It reads the journal once for all of them.
//
// It first looks where the copies were before, or among the recent records. It reads all of the journal, and then all
// of the parked store, only for the messages that are not wholly found by then.
func (o *Operator) Update(ctx context.Context, s *Snapshot, traces []*Trace) error {
	head := o.dir.Messages.Head().Position
	from := head - min(head, recentRecords)
	for _, t := range traces {
		if len(t.homes) > 0 {
			from = min(from, t.homes[0].Position())
		}
	}
	if err := o.trace(ctx, s, traces, from, false); err != nil {
		return err
	}

	isWhole := func(t *Trace) bool { return t.Found && !t.lacksFirst }
	if from > o.dir.Messages.First() {
		traces = slices.DeleteFunc(slices.Clone(traces), func(t *Trace) bool {
			return isWhole(t) && !t.homes[0].Before(from)
		})
		if err := o.trace(ctx, s, traces, 0, false); err != nil {
			return err
		}
	}
	if len(o.dir.Parked.Destinations()) == 0 {
		return nil
	}
	return o.trace(ctx, s, slices.DeleteFunc(slices.Clone(traces), isWhole), 0, true)
}

// Changed returns those of the traces whose receipts may have changed since their last Update.
func (o *Operator) Changed(ctx context.Context, traces []*Trace) (changed []*Trace, _ error) {
	var parkedRefs []uint64
	for _, t := range traces {
		for _, s := range t.unsettled {
			if s.ledger == nil {
				parkedRefs = append(parkedRefs, s.parkedRef)
			}
		}
	}
	stillParked, err := o.dir.Parked.Pending(ctx, parkedRefs)
	if err != nil {
		return nil, err
	}

	views := map[*forward.Ledger]*forward.View{}
	stands := func(s *sighting) (same bool) {
		if s.ledger == nil {
			same = stillParked[0]
			stillParked = stillParked[1:]
			return same
		}
		if views[s.ledger] == nil {
			views[s.ledger] = o.viewOf(s.ledger, s.atSink)
		}
		view := views[s.ledger]
		return view.State(s.position, s.meta) == s.record && view.Remote(s.position) == s.remote
	}
	for _, t := range traces {
		same := !t.vague
		for i := range t.unsettled {
			same = stands(&t.unsettled[i]) && same
		}
		if !same {
			changed = append(changed, t)
		}
	}
	return changed, nil
}

// trace looks for the copies of some messages in the journal from a position on, and in the parked store. If allParked
// is not set, it reads the parked store only at the homes that it knows.
//
// Like Search, it follows the way that a record can move: from the journal to the parked store, and back.
func (o *Operator) trace(ctx context.Context, s *Snapshot, traces []*Trace, from uint64, allParked bool) error {
	if len(traces) == 0 {
		return nil
	}
	c := newCollector(traces)
	rows := o.rowReader(s, &selector{names: c.copies})
	rows.addValues(s)
	rows.unlisted = c.addUnlisted

	head := o.dir.Messages.Head().Position
	err := c.readJournal(ctx, o.dir.Messages, rows, from, head)
	if err == nil && allParked {
		_, err = c.readParked(ctx, o.dir.Parked, []routing.Location{routing.Nowhere, routing.MaxLocation}, math.MaxInt)
	} else if err == nil {
		err = c.readParkedAtHomes(ctx, o.dir.Parked)
	}
	if err == nil {
		err = c.readJournal(ctx, o.dir.Messages, rows, head, o.dir.Messages.Head().Position)
	}
	if err != nil {
		return err
	}
	hasFreed := o.freedTo() > 0
	for _, t := range traces {
		t.conclude(c.copies[t.Name], hasFreed)
	}
	return nil
}
