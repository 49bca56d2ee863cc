package sim

import (
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/testkit/memfs"
)

// These constants say what damage to a journal may have done to one message. The simulation marks each message with
// those that apply, so that its checks are relaxed only for the messages that the damage concerns.
const (
	// bitFlipped marks a message whose record was destroyed at its first relay, so the message may be lost. Without a
	// message, it only records that some journal was damaged.
	bitFlipped = "a journal was damaged"

	// destroyedAtReceiver marks a message whose record was destroyed at a later relay. It must be sent again.
	destroyedAtReceiver = "damage took its record at a receiver"

	// heldAtDamage marks a message that the damaged node had in a journal. It may come out of order.
	heldAtDamage = "a damaged node held it"

	// takenBeforeDamage marks a message that the damaged node held, or had delivered. It may be repeated.
	takenBeforeDamage = "a damaged node had taken it"
)

// damage stops a node and flips a bit on its disk. It then marks the messages that the damage concerns.
func (h *host) damage(e ending, downtime time.Duration) {
	h.world.model.note(bitFlipped)
	h.wasDamaged.Store(true)
	flip := e.disk
	e.disk = func(old *memfs.FS) *memfs.FS {
		before := old.Kill()
		after := flip(old)
		h.markDamage(before, after.Clone())
		return after
	}
	h.crash(e, downtime)
}

// markDamage marks the messages that damage to a disk concerns. It finds them by comparing copies of the disk from just
// before and just after the damage.
func (h *host) markDamage(before, after *memfs.FS) {
	w := h.world
	had := h.recordsOn(before)
	has := h.recordsOn(after)
	held := map[string]bool{}
	destroyed := map[string]bool{}
	for at, id := range had {
		held[id] = true
		destroyed[id] = destroyed[id] || has[at] != id
	}
	for _, id := range has { // damage may undo the removal of a parked message
		held[id] = true
	}
	taken := maps.Clone(held)
	for _, a := range h.deliveredFrom(before) {
		taken[a.ID] = true
	}
	mark := func(risk string, match func(*message) bool) {
		messages := w.model.find(match)
		h.logf("has %d messages for which %s", len(messages), risk)
		w.model.note(risk, messages...)
	}
	mark(bitFlipped, func(m *message) bool { return destroyed[m.ID] && h.hasOriginal(m) })
	mark(destroyedAtReceiver, func(m *message) bool { return destroyed[m.ID] && !h.hasOriginal(m) })
	mark(heldAtDamage, func(m *message) bool { return held[m.ID] })
	mark(takenBeforeDamage, func(m *message) bool { return taken[m.ID] })
}

// hasOriginal reports whether this relay accepted the message from a producer. If so, no other relay can send it here
// again.
func (h *host) hasOriginal(m *message) bool { return m.primary == h && h.table == nil }

// deliveredFrom returns the messages that a node may have delivered: those in its own file, and those at the shared
// webhook and stream if the node sends to them.
func (h *host) deliveredFrom(disk *memfs.FS) []arrival {
	w := h.world
	delivered, _ := readLines(disk, sinkFiles()...)
	if w.plan.connect == nil && !w.plan.sinksOnPrimary && slices.Contains(w.primaries, h) {
		return delivered
	}
	return slices.Concat(delivered, w.webhook.received(), w.redis.snapshot().stream)
}

// A recordAt is a record's position in one of a node's journals.
type recordAt struct {
	journal  string
	position uint64
}

// recordsOn returns the id of each record and parked message that can be read from a disk. It may change the disk.
func (h *host) recordsOn(disk *memfs.FS) map[recordAt]string {
	t := h.world.t
	ids := map[recordAt]string{}
	disk.SetCapacity(roomy)

	messages := h.world.openJournal(disk, "messages")
	defer messages.Close()
	for entry, err := range messages.Scan(journal.Place{Position: messages.First()}, messages.Head().Position) {
		require.NoError(t, err)
		envelopes, err := envelope.Block(entry.Body).Unpack(nil)
		require.NoError(t, err)
		for i, e := range envelopes {
			ids[recordAt{"messages", entry.Place.Position + uint64(i)}] = e.ID
		}
	}

	log := h.world.openJournal(disk, "parked")
	defer log.Close()
	indexDir, err := os.MkdirTemp(h.world.indexDir, "copy")
	require.NoError(t, err)
	store, err := parked.Open(parked.Options{Journal: log, IndexDir: indexDir})
	require.NoError(t, err)
	defer store.Close()
	for m, err := range store.Scan(context.Background(), parked.Cursor{}, nil) {
		require.NoError(t, err)
		ids[recordAt{"parked", m.Ref}] = m.ID
	}
	return ids
}

// openJournal opens a journal on a copy of a disk.
func (w *world) openJournal(disk *memfs.FS, folder string) *journal.Journal {
	j, err := journal.Open(journal.Options{FS: disk, Dir: dataDir + "/" + folder})
	require.NoError(w.t, err)
	return j
}
