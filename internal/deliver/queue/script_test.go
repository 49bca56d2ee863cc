package queue_test

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/testkit/scripttest"
)

// A driver takes one destination's queue through the steps that a sender or a dispatcher would.
type driver struct {
	*scripttest.Node
	name  string
	batch *queue.Batch
	marks []envelope.Mark // of the batches that have been read
	shown journal.Head
}

func (d *driver) queue() *queue.Queue { return d.Queues.Queue(d.name) }

// read DESTINATION [count=N] [bytes=SIZE] [blocks|items] reads the next batch.
func (d *driver) read(l scripttest.Line) {
	d.name = l.Word()
	r := d.NextRead(d.name)
	r.Count = cmp.Or(l.Int("count"), r.Count)
	r.Bytes = cmp.Or(l.Int("bytes"), r.Bytes)
	if l.Has("blocks") {
		r.Form = queue.Blocks
	} else if l.Has("items") {
		r.Form = queue.Items
	}
	var err error
	d.batch, err = d.queue().Read(d.Context(), r)
	d.Must(err)
	d.marks = append(d.marks, d.batch.Mark)
	text := fmt.Sprintf(
		"positions %d to %d: %s",
		d.batch.From.Position,
		d.batch.End.Position,
		scripttest.List(d.IDs(d.batch)),
	)
	if first, parks := d.batch.Park.First(); parks {
		text += fmt.Sprintf("; parks from %d", first)
	}
	d.Say("%s", text)
}

// verify [batch=N] says whether the queue bears out the mark of the latest or the N'th batch.
func (d *driver) verify(l scripttest.Line) {
	mark := d.marks[cmp.Or(l.Int("batch"), len(d.marks))-1]
	b, err := d.queue().Measure(d.Context(), d.queue().Position(), mark.Position, d.Verdicts(d.name))
	d.Must(err)
	d.batch = b
	d.Say("mark at %d: same hash: %t, messages: %d", mark.Position, b.Mark.Hash == mark.Hash, b.Count)
}

// finish id=ID delivers one item of the batch.
func (d *driver) finish(l scripttest.Line) {
	for _, item := range d.batch.Items {
		if item.ID == l.Text("id") {
			d.queue().
				Finish(queue.Passed{Position: item.At.Position, Tally: routing.Tally(&item.Envelope), Source: item.Source}, true)
		}
	}
}

// withdraw id=ID [in_doubt] discards one record of the batch.
func (d *driver) withdraw(l scripttest.Line) {
	c := queue.Change{InDoubt: l.Has("in_doubt")}
	for _, r := range d.batch.Records {
		if r.ID == l.Text("id") {
			c.Discard(r.Mark.Position-1, &r.Envelope, routing.Lineage{})
		}
	}
	d.OK(d.queue().Commit(d.Context(), &c))
}

// rewind to=POSITION goes back for a receiver that has lost what it acknowledged.
func (d *driver) rewind(l scripttest.Line) {
	q := d.queue()
	from := uint64(l.Int("to"))
	freed, err := q.Freed(from, q.Position().Position)
	d.Must(err)
	gap, err := q.Measure(
		d.Context(),
		queue.Cursor{Place: journal.Place{Position: from}},
		q.Position().Position,
		d.Verdicts(d.name),
	)
	d.Must(err)
	q.Rewind(gap)
	d.Say("to send again: %d, some were freed: %t", gap.Count, freed)
}

func (d *driver) save() { d.queue().Save(journal.Notes{}) }

func TestScripts(t *testing.T) {
	scripttest.Run(t, func(s *scripttest.Script) scripttest.Commands {
		d := &driver{Node: scripttest.NewNode(s)}
		return d.Commands(scripttest.Commands{
			"read":        d.read,
			"verify":      d.verify,
			"finish":      d.finish,
			"withdraw":    d.withdraw,
			"rewind":      d.rewind,
			"forward":     d.forward,
			"receipt":     d.receipt,
			"resend":      d.resend,
			"link":        d.link,
			"supersede":   d.supersede,
			"receive":     d.receive,
			"upstream":    d.upstream,
			"drop-copies": d.dropCopies,
			"ask":         d.ask,
			"sift":        d.sift,
			"look":        d.look,
			"catch-up":    d.catchUp,
			"follow":      d.follow,
			"retire":      d.retire,
			"sites":       d.sites,
			"park":        func(scripttest.Line) { s.OK(d.queue().Commit(s.Context(), &d.batch.Park)) },
			"ack":         func(scripttest.Line) { d.queue().Acknowledge(d.batch); d.save() },
			"sync":        func(scripttest.Line) { d.save(); s.OK(d.Dir.Messages.Sync()) },
			"resolve":     func(scripttest.Line) { s.OK(d.queue().ResolveWithdrawn(s.Context())) },
			"release": func(l scripttest.Line) {
				released, err := d.Queues.Release(s.Context(), d.Queues.Queue(l.Word()), true)
				s.Say("due: %d", released.Found)
				s.OK(err)
			},
		})
	})
}
