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

// toSites is a placeholder for all of a fleet's sites. The destination's own ledger uses it as the receiver and lane to
// which every broadcast is forwarded.
var toSites = ordered.ReceiverLane{Receiver: "sites", Lane: 1}

var untakenLetter = queue.DeadLetter(api.Unrouted,
	"no site took this broadcast: none was invited when it came, or none asks for its topic")

// SettleBroadcasts gives a final state to the broadcasts that no site needs any more. A broadcast that at least one
// site took counts as delivered. A broadcast that no site took becomes a dead letter. One goroutine at a time may call
// it.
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
	// Read the position from which a new site may get broadcasts before reading the list of sites. The list then has
	// every site that joined before that position.
	joinFrom := f.joinFrom.Load()
	sites := f.Sites()
	unsettledNeeds(sites).removeFrom(ended)
	if err := f.settleValues(ctx, sites, ended); err != nil {
		return err
	}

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

// untakenBy returns which of the given broadcasts are for none of the sites. A broadcast is not for a site if it was
// stored before the site joined, or if the site did not ask for its topic.
func untakenBy(sites []*Site, broadcasts *positions.Bitmap) *positions.Bitmap {
	untaken := broadcasts.Clone()
	for i := 0; i < len(sites) && !untaken.Empty(); i++ {
		untaken.KeepOnly(sites[i].ledger.Unwanted(), sites[i].queue.Routes().Since)
	}
	return untaken
}

// notYetTakenBy returns which of the given broadcasts none of the sites has taken yet. Unlike untakenBy, it does not
// count a broadcast that is still queued at a site as taken, because the site may turn out not to want its topic.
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

// needs describes the records that at least one of several ledgers still needs.
type needs struct {
	from     uint64            // every record from this position on is needed, unless it is listed as unneeded
	unneeded *positions.Bitmap // the records that no ledger needs, although some cursor has not passed them
	kept     *positions.Bitmap // the records that a ledger still needs, although its cursor has passed them
}

// removeFrom removes the needed records from a bitmap.
func (n needs) removeFrom(records *positions.Bitmap) {
	records.KeepOnly(n.unneeded, n.from)
	records.RemoveAll(n.kept)
}

// unsettledNeeds returns the records that are queued or unsettled at any site that had joined when they came.
func unsettledNeeds(sites []*Site) needs {
	cursor := func(l *forward.Ledger) uint64 { return max(l.Queue().Cursor().Position, l.Queue().Routes().Since) }
	return needsOf(ledgersOf(sites), cursor, addUnsettledSinceJoining)
}

// needsOf returns the records that at least one of the ledgers needs. The function cursor gives the position from which
// a ledger needs its records, except those that have left its queue. The function addKept adds the earlier records that
// a ledger still needs.
func needsOf(
	ledgers []*forward.Ledger, cursor func(*forward.Ledger) uint64, addKept func(*forward.Ledger, *positions.Bitmap),
) needs {
	type reader struct {
		ledger *forward.Ledger
		cursor uint64
	}
	// Read the cursors before collecting the earlier records that are still needed. If a cursor passes a record in
	// between, that record is then collected, so no needed record is missed.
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
