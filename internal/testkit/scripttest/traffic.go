package scripttest

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/storage"
)

// Messages returns a message for each line:
//
//	ID [topic=T] [key=K] [to=SITE] [delay=DURATION] [expires=DURATION]
//	   [data=TEXT | zeros=SIZE | noise=SIZE] [died_at=DESTINATION [node=NODE]]
func (n *Node) Messages(lines []Line) (messages []envelope.Envelope) {
	for _, l := range lines {
		m := envelope.Envelope{
			ID:        l.Name,
			Topic:     cmp.Or(l.Text("topic"), "orders"),
			Origin:    "shop",
			To:        l.Text("to"),
			Time:      time.Now(),
			Key:       l.Text("key"),
			Delay:     l.Duration("delay"),
			ExpiresIn: l.Duration("expires"),
			Data:      []byte(cmp.Or(l.Text("data"), "x")),
		}
		if size := l.Int("zeros") + l.Int("noise"); size > 0 {
			m.Data = make([]byte, size)
			_, _ = n.random.Read(m.Data[:l.Int("noise")])
		}
		if l.Has("died_at") {
			m.ReturnTo = &envelope.Address{
				Node:        cmp.Or(l.Text("node"), n.Intake.Node()),
				Destination: l.Text("died_at"),
			}
		}
		messages = append(messages, m)
	}
	return messages
}

// accept is the script command "accept [repeat=N] [deliver=DESTINATION]". It stores the messages in its input lines as
// one batch. With repeat, it stores the batch N times, and adds a number to each id. With deliver, it delivers
// DESTINATION's messages after each batch. accept stops at the first batch that is refused.
func (n *Node) accept(l Line) {
	delivered := 0
	for i := range max(l.Int("repeat"), 1) {
		messages := n.Messages(l.Input)
		if l.Has("repeat") {
			n.batches++
			for k := range messages {
				messages[k].ID += fmt.Sprint(n.batches)
			}
		}
		b := n.Intake.Begin()
		b.Add(messages)
		if err := b.Commit(); err != nil {
			if i > 0 {
				n.Say("accepted %d batches", i)
			}
			n.OK(err)
			break
		}
		if l.Has("deliver") {
			delivered += len(n.drain(l.Text("deliver")))
		}
	}
	if l.Has("deliver") {
		n.Say("delivered %d", delivered)
	}
}

func (n *Node) follow() {
	sinks := map[string]uint64{}
	for _, rule := range n.Intake.Table() {
		if rule.Sink {
			sinks[rule.Destination] = n.Queues.Queue(rule.Destination).Cursor().Position
		}
	}
	n.deduped = n.deduped.Follow(sinks, n.Dir.Messages.Head().Position)
}

// dedupe is a script command. For every record in the journal that dedupe has not yet checked, it decides whether the
// record is a duplicate.
func (n *Node) dedupe(Line) {
	head := n.Dir.Messages.Head().Position
	n.follow()
	for n.deduped.Place.Position < head {
		b, err := n.Deduper.Read(n.deduped, head)
		n.Must(err)
		next, err := n.Deduper.Decide(n.Context(), b, n.deduped.Duplicates)
		if !n.OK(err) {
			return
		}
		n.deduped = next
	}
}

// Verdicts returns dedupe's decisions on which of a destination's records are duplicates. It returns nil if the
// destination is not a sink.
func (n *Node) Verdicts(destination string) *deduper.Verdicts {
	if rule := n.Intake.Table().Find(destination); rule == nil || !rule.Sink {
		return nil
	}
	return n.Deduper.Verdicts(destination)
}

// NextRead returns the arguments for reading every message that a destination may send now. For a sink, it first runs
// dedupe on all new records.
func (n *Node) NextRead(destination string) queue.Read {
	r := queue.Read{
		From: n.Queues.Queue(destination).Cursor(), To: n.Dir.Messages.Head().Position,
		Bytes: 1 << 30, Count: 1 << 20, Form: queue.Records, Table: n.Intake.Table(),
	}
	if n.Verdicts(destination) != nil {
		n.dedupe(Line{})
		r.To = n.deduped.Place.Position
		r.Verdicts = n.Verdicts(destination)
	}
	return r
}

// deliver is the script command "deliver DESTINATION". It sends every message that can be sent now. Like a running
// node, it parks messages that must wait, and requeues parked messages whose wait is over.
func (n *Node) deliver(l Line) {
	n.Say("sent %s", List(n.drain(destinationOf(l))))
}

func (n *Node) drain(destination string) (ids []string) {
	q := n.Queues.Queue(destination)
	stuck := false
	for {
		time.Sleep(time.Millisecond) // let time pass, because the due times of parked messages are rounded up
		due, err := n.Queues.RequeueDue(n.Context(), q, true)
		stuck = stuck || !n.OK(err)
		q.CatchUp()
		b, err := q.Read(n.Context(), n.NextRead(destination))
		n.Must(err)
		err = q.Commit(n.Context(), &b.Park)
		if errors.Is(err, storage.ErrFull) {
			n.Say("no room to park")
			return ids
		}
		n.Must(err)
		ids = append(ids, n.IDs(b)...)
		q.Acknowledge(b, "")
		q.Save(journal.Notes{})
		if stuck || (due.Found == 0 && b.End.Position == b.From.Position) {
			return ids
		}
	}
}

// IDs returns the ids of the messages in a batch, whether they are compressed or not.
func (n *Node) IDs(b *queue.Batch) (ids []string) {
	for _, block := range b.Blocks {
		messages, err := block.Unpack(nil)
		n.Must(err)
		for i := range messages {
			ids = append(ids, messages[i].ID)
		}
	}
	for i := range b.Records {
		ids = append(ids, b.Records[i].ID)
	}
	for i := range b.Items {
		ids = append(ids, b.Items[i].ID)
	}
	return ids
}

// List returns ids as text. For more than eight ids, it gives only their number, the first and the last.
func List(ids []string) string {
	if len(ids) > 8 {
		return fmt.Sprintf("%d messages, %s to %s", len(ids), ids[0], ids[len(ids)-1])
	}
	return cmp.Or(strings.Join(ids, " "), "nothing")
}
