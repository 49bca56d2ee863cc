package sites

import (
	"cmp"
	"context"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/positions"
)

// toSites is the one receiver lane in a fleet's own ledger.
var toSites = ordered.ReceiverLane{Receiver: "sites", Lane: 1}

var untakenLetter = queue.DeadLetter(api.Unrouted,
	"no site took this broadcast: none was invited when it came, or none asks for its topic")

// SettleBroadcasts ends the broadcasts that no site needs any more. Those that some site took are delivered, and the
// others become dead letters. One goroutine at a time may call it.
func (f *Fleet) SettleBroadcasts(ctx context.Context) error {
	q := f.broadcasts.Queue()
	q.CatchUp()
	if head := f.dir.Messages.Head().Position; q.Cursor().Position < head {
		b, err := q.Measure(ctx, q.Cursor(), head, nil)
		if err != nil {
			return err
		}
		f.broadcasts.Forward(b, toSites)
	}

	ended := &positions.Bitmap{}
	f.broadcasts.AddUnsettled(ended)
	if ended.Empty() || f.unsure.Load() {
		return nil
	}
	joinFrom := f.joinFrom.Load() // It is read first, so each site that joins before it is among these.
	sites := f.Sites()
	need := unsettledNeeds(sites)
	ended.KeepOnly(need.unneeded, need.from)
	ended.RemoveAll(need.kept)

	untaken := untakenBy(sites, ended)
	ended.RemoveAll(untaken)
	if err := f.broadcasts.Settle(ctx, ended, envelope.Delivered); err != nil {
		return err
	}
	untaken.RemoveRun(envelope.Run{First: joinFrom, End: envelope.MaxPosition})
	if untaken.Empty() {
		return nil
	}
	return f.broadcasts.Reject(ctx, untaken, untakenLetter)
}

// untakenBy returns those of some broadcasts that came before each site joined, or that it did not ask for.
func untakenBy(sites []*Site, broadcasts *positions.Bitmap) *positions.Bitmap {
	untaken := broadcasts.Clone()
	for i := 0; i < len(sites) && !untaken.Empty(); i++ {
		untaken.KeepOnly(sites[i].ledger.Unwanted(), sites[i].queue.Routes().Since)
	}
	return untaken
}

// notYetTakenBy is like untakenBy, but a broadcast that is still queued at a site does not count as taken by that
// site. The site may yet turn out not to ask for it.
func notYetTakenBy(sites []*Site, broadcasts *positions.Bitmap) *positions.Bitmap {
	left := broadcasts
	for i := 0; i < len(sites) && !left.Empty(); i++ {
		queued := left.Clone()
		queued.RemoveBefore(sites[i].queue.Cursor().Position)
		left = untakenBy(sites[i:i+1], left)
		left.AddAll(queued)
	}
	return left
}

// needs are the records that any of some ledgers needs.
type needs struct {
	from     uint64            // every record from this position on is needed,
	unneeded *positions.Bitmap // but for these
	kept     *positions.Bitmap // and these earlier ones are needed too
}

// unsettledNeeds returns the records that are queued or unsettled at any site.
func unsettledNeeds(sites []*Site) needs {
	cursor := func(l *forward.Ledger) uint64 { return l.Queue().Cursor().Position }
	return needsOf(ledgersOf(sites), cursor, (*forward.Ledger).AddUnsettled)
}

// needsOf combines the needs of some ledgers. Each needs the records from its cursor on that it has not skipped, and
// those that addKept adds.
func needsOf(
	ledgers []*forward.Ledger, cursor func(*forward.Ledger) uint64, addKept func(*forward.Ledger, *positions.Bitmap),
) needs {
	type reader struct {
		ledger *forward.Ledger
		cursor uint64
	}
	// The cursors are read first. A record that a cursor passes meanwhile is then among the kept ones.
	readers := make([]reader, len(ledgers))
	for i, l := range ledgers {
		readers[i] = reader{l, cursor(l)}
	}
	slices.SortFunc(readers, func(a, b reader) int { return cmp.Compare(a.cursor, b.cursor) })

	n := needs{from: envelope.MaxPosition, unneeded: &positions.Bitmap{}, kept: &positions.Bitmap{}}
	for i, r := range readers {
		if i == 0 {
			n.from = r.cursor
			n.unneeded = r.ledger.Unneeded()
		} else if !n.unneeded.Empty() {
			n.unneeded.KeepOnly(r.ledger.Unneeded(), r.cursor)
		}
		addKept(r.ledger, n.kept)
	}
	n.unneeded.RemoveAll(n.kept)
	return n
}

func ledgersOf(sites []*Site) []*forward.Ledger {
	ledgers := make([]*forward.Ledger, len(sites), len(sites)+1)
	for i, s := range sites {
		ledgers[i] = s.ledger
	}
	return ledgers
}
