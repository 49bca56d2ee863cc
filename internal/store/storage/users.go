package storage

import (
	"context"
	"iter"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A Backlog is one destination's queue, as storage sees it: it says which records must not be freed. Its methods are
// safe for concurrent use, and only DropCopies blocks.
type Backlog interface {
	// SavedPosition returns a position before which the queue needs no record, except those that Kept returns. That
	// position is already saved in the notes of Dir.Messages.
	SavedPosition() uint64
	// Kept returns the positions before SavedPosition that are still needed: the records that are queued again, and the
	// copies of forwarded messages. The caller may change both results.
	Kept() (queued, copies *positions.Bitmap)
	// DropCopies gives up the copies of forwarded messages that lie before a position.
	DropCopies(ctx context.Context, before uint64) error
	// Unneeded returns the positions after SavedPosition that the queue does not need, such as parked records.
	Unneeded() *positions.Bitmap
	// Queued counts the records that wait in the journal, and those among them that have a delay and are not parked
	// yet.
	Queued() (all, delayed journal.Tally)
}

// A Fleet is the Backlog of a destination that has sites. Each site has a Backlog of its own, for the messages that are
// addressed to that site. The destination is billed for all its sites.
type Fleet interface {
	Backlogs() iter.Seq2[string, Backlog]
}

// Users are the parts of a node that take room in a directory, or can give room back.
type Users struct {
	Backlogs map[string]Backlog // by destination; must not be changed. While the map is nil, nothing is freed

	ClaimBytes int64       // the bytes that dedupe stores for each new record
	ShedClaims func() bool // drops dedupe's oldest claims, and reports whether any were dropped; may be nil
}

// SetUsers replaces the users. Set a new destination's Backlog before any record is routed to that destination.
func (d *Dir) SetUsers(u Users) { d.users.Store(&u) }

// several reports whether there is more than one configured destination.
func (u *Users) several() bool {
	_, unrouted := u.Backlogs[routing.Unrouted]
	return len(u.Backlogs) > 2 || (len(u.Backlogs) == 2 && !unrouted)
}

// parkingBytes estimates the bytes that parking count messages adds, not counting their payloads.
func parkingBytes(count uint64) int64 { return int64(count) * (parked.IndexBytes + 32) }

// reservedBytes returns the room that is promised to delayed messages that are not parked yet. Parking only moves a
// payload, but adds an entry to the index.
func (u *Users) reservedBytes() (bytes int64) {
	for _, queue := range u.Backlogs {
		_, delayed := queue.Queued()
		bytes += parkingBytes(delayed.Count)
	}
	return bytes
}
