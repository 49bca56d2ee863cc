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
	// SavedPosition returns the queue's cursor as it was last saved in the journal's notes. Before that position, the
	// queue needs only the records that are queued again, and the copies of forwarded messages.
	SavedPosition() uint64
	// Kept returns the positions before the queue's saved cursor that are still needed: the records that are queued
	// again, and the copies of forwarded messages. The caller may change both results.
	Kept() (queued, copies *positions.Bitmap)
	// DropCopies gives up the copies of the forwarded messages that lie before a position, so that storage can free
	// them.
	DropCopies(ctx context.Context, before uint64) error
	// Unneeded returns the positions after the queue's saved cursor that the queue does not need, such as parked
	// records.
	Unneeded() *positions.Bitmap
	// Queued counts the queue's records that wait in the journal (all). It also counts how many of these records have a
	// delay, and are not parked yet (delayed).
	Queued() (all, delayed journal.Tally)
}

// A Fleet is the Backlog of a destination that has sites. Each site has a Backlog of its own, for the messages that are
// addressed to that site. The disk space of all the sites counts as the destination's.
type Fleet interface {
	Backlogs() iter.Seq2[string, Backlog]
	// Values counts the broadcasts that are kept as current values, whether any site waits for them or not.
	Values() journal.Tally
}

// Users are the parts of a node that use disk space in the directory, or can free some: the queues and dedupe.
type Users struct {
	// Backlogs has each destination's queue, by name. The map must not be changed. While the map is nil, no record is
	// freed.
	Backlogs map[string]Backlog

	ClaimBytes int64 // the bytes that dedupe stores for each new record
	// Unclaimed returns how many stored records dedupe has yet to write a claim for, or a little more. It must not
	// block, and may be nil.
	Unclaimed  func() uint64
	ShedClaims func() bool // drops dedupe's oldest claims, and reports whether any were dropped; may be nil
}

// SetUsers tells the directory which queues and which dedupe store now use it. Set a new destination's Backlog before
// any record is routed to that destination.
func (d *Dir) SetUsers(u Users) { d.users.Store(&u) }

// several reports whether there is more than one configured destination.
func (u *Users) several() bool {
	_, unrouted := u.Backlogs[routing.Unrouted]
	return len(u.Backlogs) > 2 || (len(u.Backlogs) == 2 && !unrouted)
}

// parkingBytes estimates the bytes that parking count messages adds, not counting their payloads.
func parkingBytes(count uint64) int64 { return int64(count) * (parked.IndexBytes + 32) }

// reservedBytes returns the disk space that stored messages will take later. Dedupe writes a message's claim only after
// the message is stored. Parking a delayed message moves its payload, and also adds a row to the parked store's index.
func (u *Users) reservedBytes() (bytes int64) {
	if u.ClaimBytes > 0 && u.Unclaimed != nil {
		bytes = u.ClaimBytes * int64(u.Unclaimed())
	}
	for _, queue := range u.Backlogs {
		_, delayed := queue.Queued()
		bytes += parkingBytes(delayed.Count)
	}
	return bytes
}
