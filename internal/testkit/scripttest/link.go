package scripttest

import (
	"cmp"
	"sync/atomic"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/reconcile"
	"github.com/relay/relay/internal/store/storage"
)

// The script commands in this file act in place of other nodes, which send to the node under test or receive from it.

func laneOf(l Line) uint64 { return uint64(cmp.Or(l.Int("lane"), 1)) }

// forward is the script command "forward RECEIVER [lane=N]". It records that RECEIVER has acknowledged the last batch.
// The batch must have been read with "read QUEUE blocks".
func (b *backlog) forward(l Line) {
	b.ledger().Forward(b.batch, ordered.ReceiverLane{Receiver: l.Word(), Lane: laneOf(l)})
	b.save()
}

// receipt is the script command "receipt RECEIVER at=RUN is=STATE [lane=N]". It applies a receipt from RECEIVER, which
// says that the messages in RUN have the state STATE. RUN is a range of positions, such as 3..7.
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

// resend is the script command "resend [RECEIVER]". It assumes that RECEIVER has lost every message that it has not
// settled. It then queues every lost message again.
func (b *backlog) resend(l Line) {
	b.ledger().GiveUp(func(h ordered.ReceiverLane) bool { return h.Receiver == l.Word() }, 0)
	resent, err := b.ledger().Resend(b.node.Context())
	b.save()
	if b.node.OK(err) {
		b.node.Say("queued %d, gone %d", resent.Queued, resent.Gone)
	}
}

// link is a script command. It prints the message counts of the link whose queue was named last.
func (b *backlog) link(Line) {
	c := b.ledger().Counts()
	b.node.Say("pending=%d forwarded=%d remote_dead=%d one_copy=%d delivered=%d superseded=%d",
		c.Pending().Count, c.Forwarded, c.RemoteDead, b.ledger().OneCopy(), c.Delivered, c.Superseded)
}

// supersede is the script command "supersede QUEUE [sent=POSITION]". It applies the setting "keep: latest" to the
// queue, with a newly built index of keys. The records before POSITION are treated as already sent.
func (b *backlog) supersede(l Line) {
	n := b.node
	b.name = l.Word()
	latest := forward.NewLatest(b.ledger(), new(atomic.Int64))
	count, err := latest.Advance(n.Context(), n.Dir.Messages.Head().Position, uint64(l.Int("sent")), 0)
	if n.OK(err) {
		n.Say("superseded %d", count)
	}
}

// receive is the script command "receive [lane=N] [age=DURATION] [node=N]". It stores the messages in its input lines
// as the next batch from another node, whose id is node. age is how long ago that node accepted the messages.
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
		Node:      uint64(cmp.Or(l.Int("node"), 7)),
		Blocks:    []envelope.Block{block},
		Positions: envelope.Runs{{First: from, End: end}},
	}, "")
	n.OK(err)
}

// upstream is the script command "upstream at=RUN [lane=N]". It runs the reconciliation, which works out the states of
// received messages. It then prints the receipt that the sending node would get for RUN, a range of positions such as
// 3..7.
func (b *backlog) upstream(l Line) {
	n := b.node
	var backlogs []reconcile.Backlog
	for _, rule := range n.Intake.Table() {
		backlogs = append(backlogs, reconcile.Backlog{Ledger: n.Ledgers.Ledger(rule.Destination), Sink: rule.Sink})
		for _, site := range n.Roster.Fleet(rule.Destination).Sites() {
			backlogs = append(backlogs, reconcile.Backlog{Ledger: site.Ledger()})
		}
	}
	n.Must(n.Reconciler.Run(n.Context(), backlogs))
	receipt := n.Dir.Receipts.Answer(envelope.Query{Lane: laneOf(l), Run: l.Run("at")}, envelope.MaxSpans)
	n.Say("%s", Spans(&receipt))
}

// dropCopies is the script command "drop-copies before=POSITION". It drops the local copies of forwarded messages, as a
// node does when its data directory is full.
func (b *backlog) dropCopies(l Line) {
	var copies storage.Backlog = b.ledger()
	if b.site() != nil {
		copies = b.fleet()
	}
	b.node.OK(copies.DropCopies(b.node.Context(), uint64(l.Int("before"))))
}
