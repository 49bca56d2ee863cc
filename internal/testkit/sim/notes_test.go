package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/relay/relay/internal/store/notekey"
)

// chunkPositions is how many consecutive positions of a stored set of positions share one note.
const chunkPositions = 1024

// notesPerChunk is how many notes one chunk of positions may need. A map of states has one note for each state that is
// in use.
const notesPerChunk = 8

// passingNotes are the keys of the notes about messages that are still on their way. A node that has delivered
// everything, and freed its records, must have none.
var passingNotes = []string{
	notekey.Done, notekey.Reopened, notekey.Requeued, notekey.Moved, notekey.Reply, notekey.Withdrawn,
	notekey.Forwarded, notekey.Lost, notekey.Outdated, notekey.RemoteEnds, notekey.Unwanted,
	notekey.Unsettled, notekey.Aliases,
	notekey.Duplicate, notekey.Conflict, notekey.Contested, notekey.Verdict,
}

// A noteCensus counts the notes that a node would load at a start.
type noteCensus struct {
	byKind map[string]int // how many notes have each key, counting a key only up to its first slash
	queues int
	chunks int // how many chunks of 1,024 positions the journal covers
}

// countNotes counts the notes in a node's journals. It leaves out dedupe's newest claims, which have a limit of their
// own.
func (h *host) countNotes() noteCensus {
	c := noteCensus{byKind: map[string]int{}}
	disk := h.peek()
	disk.SetCapacity(roomy)
	for _, folder := range []string{"messages", "parked", "claims", "history"} {
		j := h.world.openJournal(disk, folder)
		for key := range j.Notes("") {
			if strings.HasPrefix(key, notekey.Claims) {
				continue
			}
			c.byKind[strings.SplitAfter(key, "/")[0]]++
		}
		if folder == "messages" {
			c.chunks = int(j.Head().Position/chunkPositions) + 1
			for range j.Head().Totals.All() {
				c.queues++
			}
		}
		_ = j.Close()
	}
	return c
}

// checkNotesAtPeak checks that a node with a backlog has few notes. Their number may grow with its queues, lanes and
// chunks, but not with its messages.
func (w *world) checkNotesAtPeak() {
	for _, h := range w.everyHost() {
		c := h.countNotes()
		lanes := c.byKind[notekey.Mark]
		most := notesPerChunk * (c.queues + lanes + 1) * (c.chunks + 1)
		for _, kind := range slices.Sorted(maps.Keys(c.byKind)) {
			if kind != notekey.Reply && c.byKind[kind] > most {
				w.problem("NOTES GROW", "%s has %d of %s, for %d queues, %d lanes and %d chunks",
					h.name, c.byKind[kind], kind, c.queues, lanes, c.chunks)
			}
		}
	}
}

// leftoverNotes returns an error if the node has notes of any of these kinds.
func (h *host) leftoverNotes(kinds ...string) error {
	c := h.countNotes()
	for _, kind := range kinds {
		if c.byKind[kind] > 0 {
			return fmt.Errorf("NOTES LEFT: %s keeps %d of %s; in all it has %v", h.name, c.byKind[kind], kind, c.byKind)
		}
	}
	return nil
}
