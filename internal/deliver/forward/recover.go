package forward

import (
	"context"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/routing"
)

// inDoubt stands in for the receiver and the lane of forwarded records, if journal damage has destroyed those facts and
// the records' states.
var inDoubt = ordered.ReceiverLane{}

// recover checks the ledger's saved sets of positions against their saved checksum. If they differ, damage has
// destroyed part of the sets, and a record that looks delivered may really be unsettled. recover then marks each such
// record as missing at its receiver, so that the link sends it again. It returns how many records it marked. Call it
// before the first Save.
func (l *Ledger) recover(ctx context.Context) (doubted uint64, err error) {
	_, sealed := decodeNote(l.dir.Messages.Note(notekey.Ledger + l.queue.Name()))
	if sealed == nil || sealed.checksum == l.checksum {
		return 0, nil
	}

	view := l.Snapshot(nil)
	routes := l.queue.Routes()
	var runs envelope.Runs
	for e, err := range routes.Scan(ctx, journal.Place{Position: sealed.first}, view.queue.Furthest()) {
		if err != nil {
			return 0, err
		}
		route := routes.Of(e)
		meta := routing.MetaOf(e)
		if route == nil || meta.Has(routing.Finished) {
			continue
		}
		for i := range e.Count {
			p := e.Place.Position + uint64(i)
			if p >= max(sealed.first, routes.Since) && route.Has(i) && view.State(p, meta) == Delivered {
				runs = runs.Add(p, p+1)
				doubted++
			}
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, run := range runs {
		l.statesAt(inDoubt).Set(run, envelope.NotHeld)
	}
	// The last save says how many records were unsettled then. Any records beyond that number were already counted as
	// delivered, and will be counted again after the resend. So subtract them from the count now.
	again := l.count(nil) - min(l.count(nil), sealed.forwarded)
	l.totals.Delivered -= min(l.totals.Delivered, again)
	l.changed = true
	return doubted, nil
}
