package delivery

import (
	"context"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/parked"
	"github.com/relay/relay/internal/positions"
	"github.com/relay/relay/internal/routing"
	"github.com/relay/relay/internal/wire"
	"github.com/relay/relay/loop"
)

// The parked journal notes, for each destination, which records have left its line and their
// running tally. So a record is never both parked and in the line, nor neither.
const (
	leftPrefix = "left/"
	totalKey   = "total"
)

func (e *Engine) leftSet(destination string) positions.Set {
	return positions.Set{Journal: e.Dir.Parked, Prefix: leftPrefix + destination + "/"}
}

func (e *Engine) leftTotal(destination string) journal.Tally {
	return readTally(&wire.Reader{Rest: e.Dir.Parked.Note(e.leftSet(destination).Prefix + totalKey)})
}

// trimLeft forgets what is noted of positions outside [first, end).
func (e *Engine) trimLeft(first, end uint64) error {
	notes := journal.Notes{}
	for key := range e.Dir.Parked.Notes(leftPrefix) {
		if destination, ok := strings.CutSuffix(key, "/"+totalKey); ok {
			e.leftSet(destination).Trim(notes, first, end)
		}
	}
	if len(notes) == 0 {
		return nil
	}
	return e.Parked.Apply(parked.Change{Notes: notes})
}

// An exit is records that leave one destination's line, and other changes to the parked store,
// which are all stored together.
type exit struct {
	parked.Change
	positions []uint64
	tally     journal.Tally
}

func (x *exit) empty() bool { return len(x.positions)+len(x.Add)+len(x.Update)+len(x.Remove) == 0 }

// leave takes a record out of the line, and parks it as each of the messages, if any.
func (x *exit) leave(position uint64, e *envelope.Envelope, as ...parked.Message) {
	x.positions, x.tally = append(x.positions, position), x.tally.Plus(routing.Tally(e))
	for _, m := range as {
		m.Envelope = e.Clone()
		x.Add = append(x.Add, m)
	}
}

// store commits an exit. One goroutine at a time may do so for a destination.
func (e *Engine) store(destination string, x *exit) error {
	change := x.Change
	if len(x.positions) > 0 {
		set, total := e.leftSet(destination), e.leftTotal(destination).Plus(x.tally)
		change.Notes = journal.Notes{set.Prefix + totalKey: wire.Uints(nil, total.Count, total.Bytes)}
		set.Add(change.Notes, x.positions)
	}
	if err := e.Parked.Apply(change); err != nil {
		return err
	}
	type cause struct{ destination, reason string }
	dead := map[cause]int{}
	for _, messages := range [][]parked.Message{x.Add, x.Update} {
		for i := range messages {
			if m := &messages[i]; m.State == parked.Dead && m.Since.IsZero() { // a new fate, not one that was read
				dead[cause{m.Destination, m.Reason}]++
			}
		}
	}
	for c, n := range dead {
		e.Events.DeadLetter(c.destination, c.reason, n)
	}
	return nil
}

// park commits an exit from a task.
func (d *destination) park(t *loop.Task, x *exit) error {
	if x.empty() {
		return nil
	}
	hadDead := d.parked().Count[parked.Dead] > 0
	if err := d.do(t, func(context.Context) error { return d.engine.store(d.name, x) }); err != nil {
		return err
	}
	if !hadDead && d.parked().Count[parked.Dead] > 0 {
		d.log.Warn("destination has dead letters", "see", "relay dead list")
	}
	d.publishSettled()
	d.gate.Poll()
	d.engine.wakeAll() // a message may have been parked for another destination
	return nil
}
