package delivery

import (
	"container/list"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/journal"
)

// Bounds on a hook's messages in memory, for each source.
const (
	windowCount = 4096
	windowBytes = 4 << 20
)

// A source is where a message in the window came from.
type source int

const (
	fromLine source = iota
	fromParked
)

// A call is one message in the window.
type call struct {
	*envelope.Envelope
	source    source
	order     uint64 // its position in the line, or its ref in the parked store
	attempts  int
	failures  int       // its attempts, but for one that is under way or was cancelled
	began     time.Time // its latest attempt
	failure   error
	failedAt  uint64 // hook.started when it last failed
	parkedFor string // the error with which it last failed alone

	// For one from the line.
	slot     *list.Element
	before   cursor
	claim    uint64 // see claimPosition
	accepted time.Time
	since    finished // what has been finished between this call and the next in the window
}

// finished is what became of messages from the line.
type finished struct{ delivered, left journal.Tally }

func (f finished) plus(g finished) finished {
	return finished{f.delivered.Plus(g.delivered), f.left.Plus(g.left)}
}

// A window keeps a webhook's cursor at the oldest message of the line that is not finished, while
// later ones finish in any order.
type window struct {
	open  *list.List    // of unfinished *call, in the line's order
	read  cursor        // how far the line has been read
	gone  journal.Tally // calls before the cursor that were parked, though the reader counted them as delivered
	prior ahead         // what an earlier run had finished

	held map[uint64]bool // parked messages that are in memory, or whose outcome is not yet stored
	load [2]struct{ count, bytes int }
}

func newWindow(d *destination) window {
	return window{open: list.New(), read: d.cursor, prior: d.ahead, held: map[uint64]bool{}}
}

// hasRoom reports whether half the window is free, so that it is filled in batches.
func (w *window) hasRoom(s source) bool {
	return w.load[s].count <= windowCount/2 && w.load[s].bytes <= windowBytes/2
}

func (h *hook) admit(c *call) {
	h.load[c.source].count++
	h.load[c.source].bytes += len(c.Data)
	if c.source == fromLine {
		c.slot = h.open.PushBack(c)
	} else {
		h.held[c.order] = true
	}
}

func (h *hook) finishCall(c *call, f finished) {
	h.load[c.source].count--
	h.load[c.source].bytes -= len(c.Data)
	if c.source == fromParked {
		return
	}
	h.early = h.early.Plus(f.delivered)
	f = f.plus(c.since)
	if previous := c.slot.Prev(); previous != nil {
		waiting := previous.Value.(*call)
		waiting.since = waiting.since.plus(f)
	} else {
		h.early, h.gone = h.early.Minus(f.delivered), h.gone.Plus(f.left)
	}
	h.open.Remove(c.slot)
	h.moveCursor()
}

// deliveredEarlier counts what an earlier run delivered after the newest open call. With none
// open, the cursor passes it at once.
func (h *hook) deliveredEarlier(t journal.Tally) {
	if last := h.open.Back(); last != nil {
		waiting := last.Value.(*call)
		waiting.since.delivered, h.early = waiting.since.delivered.Plus(t), h.early.Plus(t)
	}
}

func (h *hook) moveCursor() {
	c := h.read
	if first := h.open.Front(); first != nil {
		oldest := first.Value.(*call)
		c, h.oldest = oldest.before, oldest.accepted
	}
	c.left, c.delivered = c.left.Plus(h.gone), c.delivered-h.gone.Count
	h.advance(c)
}

// finishedAhead returns what a restart need not send again.
func (h *hook) finishedAhead() ahead {
	a := ahead{through: max(h.read.place.Position, h.prior.through)}
	for slot := h.open.Front(); slot != nil; slot = slot.Next() {
		c := slot.Value.(*call)
		a.open = append(a.open, unfinished{c.order, c.failures})
	}
	unread, _ := h.prior.find(h.read.place.Position)
	a.open = append(a.open, h.prior.open[unread:]...)
	return a
}
