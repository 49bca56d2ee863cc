package queue_test

import (
	"cmp"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/testkit/scripttest"
)

// These commands play the relays on either side of the destination that was last read.

func lane(l scripttest.Line) uint64 { return uint64(cmp.Or(l.Int("lane"), 1)) }

// forward RECEIVER [lane=N] says that a relay has acknowledged the batch, which was read as blocks.
func (d *driver) forward(l scripttest.Line) {
	d.queue().Forward(d.batch, queue.Holding{Receiver: l.Word(), Lane: lane(l)})
	d.save()
}

// receipt RECEIVER at=RUN is=STATE [lane=N] takes in a receipt.
func (d *driver) receipt(l scripttest.Line) {
	receipt := envelope.Receipt{Lane: lane(l), From: l.Run("at").First}
	receipt.Add(l.Run("at").End, d.State(l.Text("is")))
	news, err := d.queue().Settle(d.Context(), l.Word(), &receipt)
	d.save()
	if d.OK(err) && !news {
		d.Say("no news")
	}
}

// resend [RECEIVER] gives up on all that a relay holds, and queues again what is missing.
func (d *driver) resend(l scripttest.Line) {
	d.queue().GiveUp(func(h queue.Holding) bool { return h.Receiver == l.Word() }, 0)
	resent, err := d.queue().Resend(d.Context())
	d.save()
	if d.OK(err) {
		d.Say("queued %d, gone %d", resent.Queued, resent.Gone)
	}
}

// link shows the counts of a link.
func (d *driver) link(scripttest.Line) {
	q := d.queue()
	c := d.queue().Counts()
	d.Say(
		"pending=%d forwarded=%d remote_dead=%d one_copy=%d delivered=%d superseded=%d",
		c.Pending().Count,
		c.Forwarded,
		c.RemoteDead,
		q.OneCopy(),
		c.Delivered,
		c.Superseded,
	)
}

// supersede DESTINATION applies keep: latest, with an index that is built anew.
func (d *driver) supersede(l scripttest.Line) {
	d.name = l.Word()
	n, err := d.queue().Latest().Advance(d.Context(), d.Dir.Messages.Head().Position, 0, 0)
	if d.OK(err) {
		d.Say("superseded %d", n)
	}
}

// receive [lane=N] [age=DURATION] stores its input as the next batch of a relay, which accepted it so long ago.
func (d *driver) receive(l scripttest.Line) {
	messages := d.Messages(l.Input)
	from := d.Dir.Receipts.Mark(lane(l)).Position
	for i := range messages {
		messages[i].Time = messages[i].Time.Add(-l.Duration("age"))
	}
	block, count := envelope.Pack(messages)
	end := from + uint64(count)
	_, err := d.Intake.Receive(&envelope.Batch{
		From: from, To: envelope.Mark{Lane: lane(l), Position: end}, Sender: "shop", Node: 7,
		Blocks: []envelope.Block{block}, Positions: envelope.Runs{{First: from, End: end}},
	}, "")
	d.OK(err)
}

// upstream at=RUN [lane=N] shows the receipt that the relay which sent some records here would get.
func (d *driver) upstream(l scripttest.Line) {
	d.Must(d.queue().FollowDuplicates(d.Context()))
	d.Say(
		"%s",
		scripttest.Spans(
			new(d.Dir.Receipts.Answer(envelope.Query{Lane: lane(l), Run: l.Run("at")}, envelope.MaxSpans)),
		),
	)
}

// dropCopies before=POSITION drops copies, as a full directory does.
func (d *driver) dropCopies(l scripttest.Line) {
	var holder storage.Holder = d.queue()
	if d.queue().Site() != "" {
		holder = d.fleet()
	}
	d.OK(holder.DropCopies(d.Context(), uint64(l.Int("before"))))
}
