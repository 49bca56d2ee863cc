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

// Kinds notes which destinations were links and which were sinks, where the data directory shows that. Formats 1 and 2
// did not store it, and the first start needs it to refuse the edit of a link into a sink. Call it after Dir.
//
// Set embedded if the node keeps dedupe's claims on its own disk.
func Kinds(dir *storage.Dir, embedded bool) error {
	j := dir.Messages
	if j.RecoveredPastDamage() {
		return nil
	}
	checked := deduper.New(nil, "", j, dir.Receipts).Cursor()
	if checked.Sinks == nil && len(j.Note(notekey.DedupeCursor)) > 0 {
		return nil // The cursor is of format 1, and does not list the sinks.
	}
	// Dedupe's cursor lists every sink whose records it has checked. So a destination that is not listed was a link, if
	// dedupe has had the time to check one of its records. Embedded dedupe checks a record at once. Dedupe with Redis
	// may have been waiting for its server.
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

// hasRecord reports whether the journal has a record for a destination, from a place up to a position.
func hasRecord(j *journal.Journal, destination string, from journal.Place, to uint64) (bool, error) {
	for e, err := range j.ScanRoutes(from, to, destination) {
		if err != nil || e.Route(destination) != nil {
			return err == nil, err
		}
	}
	return false, nil
}
