package scripttest

import (
	"cmp"
	"sync/atomic"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/audit"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/store/storage"
)

// The commands in this file play the relays on either side of the node.

func laneOf(l Line) uint64 { return uint64(cmp.Or(l.Int("lane"), 1)) }

// forward RECEIVER [lane=N] says that a relay has acknowledged the batch, which was read as blocks.
func (b *backlog) forward(l Line) {
	b.ledger().Forward(b.batch, ordered.ReceiverLane{Receiver: l.Word(), Lane: laneOf(l)})
	b.save()
}

// receipt RECEIVER at=RUN is=STATE [lane=N] takes in a receipt.
func (b *backlog) receipt(l Line) {
	n := b.node
	receipt := envelope.Receipt{Lane: laneOf(l), From: l.Run("at").First}
	receipt.Add(l.Run("at").End, n.State(l.Text("is")))
	news, err := b.ledger().ApplyReceipt(n.Context(), l.Word(), &receipt)
	b.save()
	if n.OK(err) && !news {
		n.Say("no news")
	}
}

// resend [RECEIVER] gives up on all that a relay holds, and queues again what is missing.
func (b *backlog) resend(l Line) {
	b.ledger().GiveUp(func(h ordered.ReceiverLane) bool { return h.Receiver == l.Word() }, 0)
	resent, err := b.ledger().Resend(b.node.Context())
	b.save()
	if b.node.OK(err) {
		b.node.Say("queued %d, gone %d", resent.Queued, resent.Gone)
	}
}

// link shows the counts of a link.
func (b *backlog) link(Line) {
	c := b.ledger().Counts()
	b.node.Say("pending=%d forwarded=%d remote_dead=%d one_copy=%d delivered=%d superseded=%d",
		c.Pending().Count, c.Forwarded, c.RemoteDead, b.ledger().OneCopy(), c.Delivered, c.Superseded)
}

// supersede QUEUE [sent=POSITION] applies keep: latest, with an index that is built anew. The records before sent
// are on their way.
func (b *backlog) supersede(l Line) {
	n := b.node
	b.name = l.Word()
	latest := forward.NewLatest(b.ledger(), new(atomic.Int64))
	count, err := latest.Advance(n.Context(), n.Dir.Messages.Head().Position, uint64(l.Int("sent")), 0)
	if n.OK(err) {
		n.Say("superseded %d", count)
	}
}

// receive [lane=N] [age=DURATION] stores its input as the next batch of a relay, which accepted it so long ago.
func (b *backlog) receive(l Line) {
	n := b.node
	messages := n.Messages(l.Input)
	for i := range messages {
		messages[i].Time = messages[i].Time.Add(-l.Duration("age"))
	}
	block, count := envelope.Pack(messages)
	from := n.Dir.Receipts.Mark(laneOf(l)).Position
	end := from + uint64(count)
	_, err := n.Intake.Receive(&envelope.Batch{
		From:      from,
		To:        envelope.Mark{Lane: laneOf(l), Position: end},
		Sender:    "shop",
		Node:      7,
		Blocks:    []envelope.Block{block},
		Positions: envelope.Runs{{First: from, End: end}},
	}, "")
	n.OK(err)
}

// upstream at=RUN [lane=N] runs the audit, and shows the receipt that the relay which sent some records would get.
func (b *backlog) upstream(l Line) {
	n := b.node
	var backlogs []audit.Backlog
	for _, rule := range n.Intake.Table() {
		backlogs = append(backlogs, audit.Backlog{Ledger: n.Ledgers.Ledger(rule.Destination), Sink: rule.Sink})
		for _, site := range n.Roster.Fleet(rule.Destination).Sites() {
			backlogs = append(backlogs, audit.Backlog{Ledger: site.Ledger()})
		}
	}
	n.Must(n.Auditor.Run(n.Context(), backlogs))
	receipt := n.Dir.Receipts.Answer(envelope.Query{Lane: laneOf(l), Run: l.Run("at")}, envelope.MaxSpans)
	n.Say("%s", Spans(&receipt))
}

// drop-copies before=POSITION drops copies, as a full directory does.
func (b *backlog) dropCopies(l Line) {
	var copies storage.Backlog = b.ledger()
	if b.site() != nil {
		copies = b.fleet()
	}
	b.node.OK(copies.DropCopies(b.node.Context(), uint64(l.Int("before"))))
}
