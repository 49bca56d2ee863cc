package storage

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A Backlog is one destination's queue, which keeps records from being freed. Its methods are safe
// for concurrent use, and only DropCopies blocks.
type Backlog interface {
	// SavedPosition returns a position before which it needs no record, but for those that Kept returns. The
	// notes of Messages say so.
	SavedPosition() uint64
	// Kept returns the earlier positions that are queued again, and those of its copies of forwarded
	// messages. The caller may change both.
	Kept() (queued, copies *positions.Bitmap)
	// DropCopies gives up the copies before a position.
	DropCopies(ctx context.Context, before uint64) error
	// Unneeded returns the later positions that it does not need either.
	Unneeded() *positions.Bitmap
	// Queued returns what waits in the journal, and those of them with a delay that it has yet to park.
	Queued() (all, delayed journal.Tally)
}

// A Fleet is the holder of a destination with sites. Those hold the messages that are addressed to
// them, and the destination is billed for all.
type Fleet interface {
	Backlogs() iter.Seq2[string, Backlog]
}

// Users are all that takes room in a directory, or can give it back.
type Users struct {
	Backlogs map[string]Backlog // by destination; read-only. While it is nil, nothing is freed

	ClaimBytes int64       // that dedupe adds for each new record
	ShedClaims func() bool // drops the oldest claims, and reports whether it did; may be nil
}

// SetUsers replaces the users. A new holder must be set before any record is routed to it.
func (d *Dir) SetUsers(u Users) { d.users.Store(&u) }

// several reports whether there is more than one configured destination.
func (u *Users) several() bool {
	_, unrouted := u.Backlogs[routing.Unrouted]
	return len(u.Backlogs) > 2 || (len(u.Backlogs) == 2 && !unrouted)
}

// parkingBytes returns about what parking some messages adds, beside their payloads.
func parkingBytes(count uint64) int64 { return int64(count) * (parked.IndexBytes + 32) }

// reservedBytes returns the room that is promised to delayed messages that are not parked yet.
// Their payloads only move, but their index is new.
func (u *Users) reservedBytes() (bytes int64) {
	for _, h := range u.Backlogs {
		_, delayed := h.Queued()
		bytes += parkingBytes(delayed.Count)
	}
	return bytes
}

// Bill returns the room that a destination's backlog, parked messages, dead letters and index
// take. It never blocks.
//
// The backlog's part is an estimate: its payloads, compressed as well as the destination's records in the same
// segments. Once the backlog stands still, only the records that wait count for that. See sampleBacklogs.
func (d *Dir) Bill(destination string) int64 {
	bytes := d.parkedBytes(destination)
	h := d.users.Load().Backlogs[destination]
	if h == nil {
		return bytes
	}
	queued, delayed := h.Queued()
	if queued.Count == 0 {
		return bytes
	}
	var stored, weight, size float64
	cursor := h.SavedPosition()
	samples := d.samples.of(destination)
	for _, s := range slices.Backward(d.Messages.Segments()) {
		if s.End <= cursor && weight >= float64(queued.Weight()) { // a resend lies before the cursor
			break
		}
		summary, _ := d.Messages.KnownSummary(s)
		usage := samples[s.Number()].correct(usageOf(destination, summary), s, summary)
		stored += float64(usage.stored)
		weight += float64(usage.weight)
		size += float64(s.Size)
	}
	backlog := float64(queued.Weight())
	if weight > 0 {
		backlog *= stored / weight
	}
	return bytes + int64(min(backlog, size)) + parkingBytes(delayed.Count)
}

// SpareBytes returns how much may be added before the destinations' bills come to half of the directory's room. It
// is negative if they have passed that.
func (d *Dir) SpareBytes() int64 {
	whole := d.Limits().MaxBytes
	if free, ok := d.volumeRoom(); ok {
		whole = min(whole, d.size()+free)
	}
	return whole/2 - d.totalBill()
}

// AverageBytes returns the average payload in a destination's backlog, or zero. It never blocks.
func (d *Dir) AverageBytes(destination string) uint64 {
	h := d.users.Load().Backlogs[destination]
	if h == nil {
		return 0
	}
	queued, _ := h.Queued()
	return queued.Bytes / max(queued.Count, 1)
}

func (d *Dir) parkedBytes(destination string) int64 {
	return d.Parked.SizeOf(func(queue string) bool { return routing.Owner(queue) == destination })
}

// largest returns which of some destinations has the highest bill, and that bill.
func (d *Dir) largest(destinations []string) (name string, bill int64) {
	for _, candidate := range destinations {
		if b := d.Bill(candidate); name == "" || b > bill {
			name = candidate
			bill = b
		}
	}
	return name, bill
}

// whose says who holds the most, in a sentence.
func (d *Dir) whose() string {
	type share struct {
		who   string
		bytes int64
	}
	shares := []share{{"dedupe's claims", d.Claims.Size()}}
	names := slices.AppendSeq(d.Parked.Destinations(), maps.Keys(d.users.Load().Backlogs))
	for i := range names {
		names[i] = routing.Owner(names[i])
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		shares = append(shares, share{describe(name), d.Bill(name)})
	}
	slices.SortStableFunc(shares, func(a, b share) int { return cmp.Compare(b.bytes, a.bytes) })
	var parts []string
	for _, s := range shares[:min(len(shares), 3)] {
		if s.bytes > shares[0].bytes/10 {
			parts = append(parts, size(s.bytes)+" for "+s.who)
		}
	}
	if len(parts) == 0 {
		return ""
	}
	return ", with " + strings.Join(parts, " and ")
}

func describe(destination string) string {
	if destination == routing.Unrouted {
		return "unrouted dead letters"
	}
	return fmt.Sprintf("destination %q", destination)
}

// WayOut says how an operator frees a destination's room, given the limit that it has reached.
func WayOut(destination, limit string) string {
	if destination == "" || destination == routing.Unrouted {
		return "deliver the backlog, drop some with `relay discard` or `relay dead discard`, or raise " + limit
	}
	const commands = "`relay discard --destination %[1]s` or `relay dead discard --destination %[1]s`"
	return fmt.Sprintf("get it delivering, drop some with "+commands+", or raise %s", destination, limit)
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }
