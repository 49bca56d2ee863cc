package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/relay/relay/internal/store/notekey"
)

// chunkPositions is how many positions share one note of a set.
const chunkPositions = 1024

// notesPerChunk allows for a map, which has one set for each state that is in use.
const notesPerChunk = 8

// passingNotes are about messages that are under way. A node that has drained and freed its records has none.
var passingNotes = []string{
	notekey.Done, notekey.Reopened, notekey.Requeued, notekey.Moved, notekey.Reply, notekey.Withdrawn,
	notekey.Forwarded, notekey.Lost, notekey.Outdated, notekey.RemoteEnds, notekey.Unwanted,
	notekey.Unsettled, notekey.Aliases,
	notekey.Duplicate, notekey.Conflict, notekey.Contested, notekey.Verdict,
}

// A noteCensus counts the notes that a node would load at a start.
type noteCensus struct {
	byKind map[string]int // by the key up to its first slash, or by the whole key
	queues int
	chunks int // that the journal's positions cover
}

// countNotes leaves out dedupe's newest claims, which have a limit of their own.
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

// checkNotesAtPeak is promise 6 while there is a backlog: notes follow queues, lanes and chunks, but not messages.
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
