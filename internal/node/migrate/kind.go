package migrate

import (
	"slices"

	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// Kinds stores whether each destination was a link or a sink, if the data directory shows which. Formats 1 and 2 did
// not store a destination's kind. The node needs the kind at its first start, to refuse a config that turns a link into
// a sink. Call Kinds after [Dir].
//
// Pass true for embedded if the node keeps dedupe's claims on its own disk.
func Kinds(dir *storage.Dir, embedded bool) error {
	j := dir.Messages
	if j.RecoveredPastDamage() {
		return nil
	}
	checked := deduper.New(nil, "", j, dir.Receipts).Cursor()
	if checked.Sinks == nil && len(j.Note(notekey.DedupeCursor)) > 0 {
		return nil // Format 1 saved dedupe's cursor without a list of the sinks.
	}
	// Dedupe's cursor lists every sink whose records dedupe has checked. So a destination was a link if the cursor does
	// not list it, and it has a record before the position passedTo. Embedded dedupe checks each record at once, so
	// passedTo is the end of the journal. Dedupe with Redis may have been waiting for its server, so passedTo is only
	// the position of dedupe's cursor.
	passedTo := checked.Place.Position
	if embedded {
		passedTo = j.Head().Position
	}

	queues := queue.NewSet(dir, nil, nil, nil)
	for _, name := range queues.Names() {
		if name == routing.Unrouted || routing.Owner(name) != name || len(j.Note(notekey.Kind+name)) > 0 {
			continue
		}
		if slices.Contains(checked.Sinks, name) {
			j.SetNote(notekey.Kind+name, []byte(forward.SinkKind))
			continue
		}
		passed, err := hasRecord(j, name, queues.Queue(name).Cursor().Place, passedTo)
		if err != nil {
			return err
		}
		if passed || len(j.Note(notekey.Receivers+name)) > 0 {
			j.SetNote(notekey.Kind+name, []byte(forward.LinkKind))
		}
	}
	return nil
}

// hasRecord reports whether the journal has a record for the destination, in the range that starts at "from" and ends
// at "to".
func hasRecord(j *journal.Journal, destination string, from journal.Place, to uint64) (bool, error) {
	for e, err := range j.ScanRoutes(from, to, destination) {
		if err != nil || e.Route(destination) != nil {
			return err == nil, err
		}
	}
	return false, nil
}
