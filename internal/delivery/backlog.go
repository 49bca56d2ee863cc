package delivery

import (
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/parked"
)

func (d *destination) parked() parked.Summary { return d.engine.Parked.Summary(d.name) }

// readable returns the position up to which the destination may read.
func (d *destination) readable() uint64 {
	if d.spec.isSink() {
		return min(d.engine.judge.place.Position, d.engine.head.Position)
	}
	return d.engine.head.Position
}

// outOfLine returns what was routed to the destination and is no longer in its line.
func (d *destination) outOfLine() journal.Tally {
	return d.cursor.passed.Plus(d.early).Plus(d.engine.leftTotal(d.name).Minus(d.cursor.left))
}

// inLine returns what waits in the journal.
func (d *destination) inLine() journal.Tally {
	if d.cursor.place.Position >= d.engine.head.Position {
		return journal.Tally{}
	}
	return d.engine.head.Totals[d.name].Minus(d.outOfLine())
}

// pending returns all that is neither delivered nor dead.
func (d *destination) pending() journal.Tally {
	s := d.parked()
	return d.inLine().Plus(journal.Tally{Count: undelivered(s), Bytes: s.Bytes})
}

// catchUp moves the cursor to the head, without reading, if nothing between them is routed here.
func (d *destination) catchUp() {
	if head := d.engine.head; d.cursor.passed == head.Totals[d.name] && d.cursor.place.Position < head.Position {
		d.cursor.place.Position = head.Position
	}
}

func (d *destination) advance(c cursor) {
	d.cursor = c
	if head := d.engine.head; c.place.Position >= head.Position && d.hook == nil {
		d.cursor.left = d.engine.leftTotal(d.name) // forgets any that damage hid
	}
	d.publishSettled()
	d.changed()
}

func (d *destination) publishSettled() { d.settled.Store(d.outOfLine().Bytes) }

// changed has the destination's progress saved soon.
func (d *destination) changed() {
	d.unsaved, d.engine.unsaved = true, true
	d.engine.progressed.Notify()
}

func (d *destination) noteProgress() {
	if !d.unsaved {
		return
	}
	if d.hook != nil {
		d.ahead = d.hook.finishedAhead()
	}
	d.unsaved = false
	d.engine.journal.SetNote(progressPrefix+d.name, d.encode())
}

func undelivered(s parked.Summary) uint64 {
	return retrying(s) + s.Count[parked.Delayed]
}

func retrying(s parked.Summary) uint64 {
	return s.Count[parked.Retrying] + s.Count[parked.Behind] + s.Count[parked.Contested]
}
