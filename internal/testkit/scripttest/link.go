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

// The commands in this file act as the relays that send to the node and receive from it.

func laneOf(l Line) uint64 { return uint64(cmp.Or(l.Int("lane"), 1)) }

// forward RECEIVER [lane=N] records that RECEIVER has acknowledged the last batch. The batch must have been read as
// blocks.
func (b *backlog) forward(l Line) {
	b.ledger().Forward(b.batch, ordered.ReceiverLane{Receiver: l.Word(), Lane: laneOf(l)})
	b.save()
}

// receipt RECEIVER at=RUN is=STATE [lane=N] applies a receipt from RECEIVER that gives one state to a run of
// positions.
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

// resend [RECEIVER] treats all of RECEIVER's unsettled copies as missing, and queues every missing message again.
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

// supersede QUEUE [sent=POSITION] applies the setting "keep: latest", with a newly built index. The records before
// POSITION count as being sent already.
func (b *backlog) supersede(l Line) {
	n := b.node
	b.name = l.Word()
	latest := forward.NewLatest(b.ledger(), new(atomic.Int64))
	count, err := latest.Advance(n.Context(), n.Dir.Messages.Head().Position, uint64(l.Int("sent")), 0)
	if n.OK(err) {
		n.Say("superseded %d", count)
	}
}

// receive [lane=N] [age=DURATION] stores its input as the next batch from another relay. age is how long ago that
// relay accepted the messages.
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

// upstream at=RUN [lane=N] runs the audit. It then shows the receipt that the sending relay would get for a run of
// positions.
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

// drop-copies before=POSITION drops the local copies of forwarded messages, as a node does when its data directory
// is full.
func (b *backlog) dropCopies(l Line) {
	var copies storage.Backlog = b.ledger()
	if b.site() != nil {
		copies = b.fleet()
	}
	b.node.OK(copies.DropCopies(b.node.Context(), uint64(l.Int("before"))))
}
