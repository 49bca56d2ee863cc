package scripttest

import (
	"cmp"
	"fmt"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// A backlog implements the script commands that read and acknowledge a destination's queue step by step. In a running
// node, the destination's driver (the code that sends its messages) does these steps. A command that names no queue
// works on the queue that was named last.
type backlog struct {
	node  *Node
	name  string
	batch *queue.Batch    // the batch that was read last
	marks []envelope.Mark // the mark of each batch that has been read
	shown journal.Head    // the end of the journal, as recorded by the last "look" command
}

// BacklogCommands returns the script commands that every node has, plus commands that act in place of the node's
// drivers (the code that sends to each destination) and of other nodes.
func BacklogCommands(s *Script) Commands {
	b := &backlog{node: NewNode(s)}
	return b.node.Commands(Commands{
		"read": b.read, "park": b.park, "ack": b.ack, "sync": b.sync, "verify": b.verify, "finish": b.finish,
		"withdraw": b.withdraw, "resolve": b.resolve, "rewind": b.rewind, "requeue": b.requeue,

		"forward": b.forward, "receipt": b.receipt, "resend": b.resend, "link": b.link, "supersede": b.supersede,
		"receive": b.receive, "upstream": b.upstream, "drop-copies": b.dropCopies,

		"ask": b.ask, "filter": b.filter, "look": b.look, "catch-up": b.catchUp, "settle": b.settle,
		"forget": b.forget, "sites": b.sites,
	})
}

func (b *backlog) ledger() *forward.Ledger { return b.node.Ledgers.Ledger(b.name) }
func (b *backlog) queue() *queue.Queue     { return b.ledger().Queue() }
func (b *backlog) save()                   { b.ledger().Save(journal.Notes{}) }

// read is the script command "read QUEUE [count=N] [bytes=SIZE] [blocks|items]". It reads the queue's next batch.
func (b *backlog) read(l Line) {
	n := b.node
	b.name = l.Word()
	r := n.NextRead(b.name)
	r.Count = cmp.Or(l.Int("count"), r.Count)
	r.Bytes = cmp.Or(l.Int("bytes"), r.Bytes)
	if l.Has("blocks") {
		r.Form = queue.Blocks
	} else if l.Has("items") {
		r.Form = queue.Items
	}
	read := b.ledger().Read
	if site := b.site(); site != nil {
		read = site.Read
	}
	batch, err := read(n.Context(), r)
	n.Must(err)
	b.batch = batch
	b.marks = append(b.marks, batch.Mark)

	text := fmt.Sprintf("positions %d to %d: %s", batch.From.Position, batch.End.Position, List(n.IDs(batch)))
	if first, parks := batch.Park.First(); parks {
		text += fmt.Sprintf("; parks from %d", first)
	}
	n.Say("%s", text)
}

// park is a script command. It parks the messages of the last batch that cannot be sent yet, such as delayed messages.
func (b *backlog) park(Line) { b.node.OK(b.queue().Commit(b.node.Context(), &b.batch.Park)) }

// ack is a script command. It marks the batch that was read last as delivered.
func (b *backlog) ack(Line) {
	b.queue().Acknowledge(b.batch, "")
	b.save()
}

// sync is a script command. It saves the queue's state, and syncs the journal.
func (b *backlog) sync(Line) {
	b.save()
	b.node.OK(b.node.Dir.Messages.Sync())
}

// verify is the script command "verify [batch=N]". It computes again the mark of the last batch that was read, or of
// the Nth batch. It prints whether the mark's hash is the same as when the batch was read.
func (b *backlog) verify(l Line) {
	n := b.node
	mark := b.marks[cmp.Or(l.Int("batch"), len(b.marks))-1]
	measured, err := b.queue().Measure(n.Context(), b.queue().Cursor(), mark.Position, n.Verdicts(b.name))
	n.Must(err)
	b.batch = measured
	n.Say("mark at %d: same hash: %t, messages: %d", mark.Position, measured.Mark.Hash == mark.Hash, measured.Count)
}

// finish is the script command "finish id=ID". It marks one message of the last batch as delivered.
func (b *backlog) finish(l Line) {
	for _, item := range b.batch.Items {
		if item.ID == l.Text("id") {
			tally := routing.Tally(&item.Envelope)
			b.queue().Finish(queue.Passed{Position: item.At.Position, Tally: tally, Source: item.Source}, true)
		}
	}
}

// withdraw is the script command "withdraw id=ID [in_doubt]". It discards one record of the last batch. in_doubt means
// that the receiver may already have the record.
func (b *backlog) withdraw(l Line) {
	c := queue.Change{InDoubt: l.Has("in_doubt")}
	for _, r := range b.batch.Records {
		if r.ID == l.Text("id") {
			c.Discard(r.Mark.Position-1, &r.Envelope, routing.Lineage{})
		}
	}
	b.node.OK(b.queue().Commit(b.node.Context(), &c))
}

// resolve is a script command that acts as if the receiver has reported its mark. After that, no discarded record is
// "in doubt" (possibly received) any more.
func (b *backlog) resolve(Line) { b.node.OK(b.queue().ResolveWithdrawn(b.node.Context())) }

// rewind is the script command "rewind to=POSITION". It moves the queue's cursor back, as a sender does when the
// receiver has lost messages that it had acknowledged.
func (b *backlog) rewind(l Line) {
	n := b.node
	q := b.queue()
	from := queue.Cursor{Place: journal.Place{Position: uint64(l.Int("to"))}}
	freed, err := q.Routes().Freed(from.Position, q.Cursor().Position)
	n.Must(err)
	gap, err := q.Measure(n.Context(), from, q.Cursor().Position, n.Verdicts(b.name))
	n.Must(err)
	q.Rewind(gap)
	n.Say("to send again: %d, some were freed: %t", gap.Count, freed)
}

// requeue is the script command "requeue QUEUE". It puts the parked messages whose wait is over back in the queue.
func (b *backlog) requeue(l Line) {
	n := b.node
	due, err := n.Queues.RequeueDue(n.Context(), n.Queues.Queue(l.Word()), true)
	n.Say("due: %d", due.Found)
	n.OK(err)
}
