package link

import (
	"context"
	"errors"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/loop"
)

// A receiver adapts a Link to the batch.Receiver interface, through which batch.Sender sends batches to the other
// relay.
type receiver struct{ link *Link }

func (r receiver) Streams() bool    { return r.link.to.Streams() }
func (r receiver) MaxUnderWay() int { return r.link.source.MaxBytes() }

func (r receiver) Prepare(t *loop.Task) error {
	l := r.link
	l.applyPushed() // Some receipts may have been waiting until their batches were acknowledged.
	bandwidth := 0
	if l.to.Metered() {
		bandwidth = l.dest.Spec.Bandwidth
	}
	l.sender.Core().SetBandwidth(bandwidth)

	changed, err := l.source.Prepare(t, l.sender)
	if changed {
		l.sender.Reread()
	}
	if err != nil || l.latest == nil {
		return err
	}
	return l.supersede(t)
}

// supersede applies `keep: latest` to the records that have come since the last call.
func (l *Link) supersede(t *loop.Task) error {
	latest := l.latest
	latest.Trim()
	to := min(l.dest.Node.Head.Position, l.source.Readable())
	sent := l.sender.SentTo()
	doubt := l.sender.Core().Trouble().Doubt
	for latest.Position() < to && !l.dest.Tasks.Halting() {
		superseded, err := driver.Submit(t.Context(), l.dest.Tasks, func(ctx context.Context) (int, error) {
			return latest.Advance(ctx, to, sent, doubt)
		}).Await(t)
		if err != nil {
			return err
		}
		if superseded > 0 {
			l.sender.Reread()
		}
		l.dest.Node.Progressed.Notify()
	}
	return nil
}

func (r receiver) Readable() uint64 {
	l := r.link
	to := min(l.dest.Readable(), l.source.Readable())
	if l.latest != nil {
		return min(to, l.latest.Position())
	}
	return to
}

func (r receiver) Adjust(read *queue.Read) {
	read.Form = queue.Blocks
	r.link.budget.limit(read)
	r.link.source.Adjust(read)
}

func (r receiver) Inform(at *ordered.Situation) {
	at.AskEvery = r.link.dest.Heartbeat
	at.Missing = r.link.ledger.Missing()
	at.Suspects = r.link.receivers.Suspects()
}

func (r receiver) Chosen(step ordered.Step, b *queue.Batch) { r.link.budget.reconsider(step, b) }

func (r receiver) Admit(t *loop.Task, b *queue.Batch) (bool, error) { return r.link.budget.admit(t, b) }

func (r receiver) Send(ctx context.Context, b *queue.Batch, request *envelope.Batch, done func(envelope.Ack, error)) {
	l := r.link
	l.describeSender(request, uint64(l.sender.MessagesUnderWay()+b.Count))
	if !l.sender.UnderWay() && len(l.ledger.ReceiverLanes()) > 0 {
		l.receivers.Introduce(request)
	}
	hasMessages := b.Count > 0
	l.to.Start(ctx, request, func(ack envelope.Ack, err error) {
		// Tell intake whether the receiver has room for more messages. Only a batch that has messages shows that, and
		// only if the batch failed or was taken.
		if hasMessages && (err != nil || ack.Taken) {
			l.dest.Node.Intake.LinkAnswered(l.dest.Name, err)
		}
		l.dest.Node.Loop.Post("answered", func() { done(ack, err) })
	})
}

func (r receiver) Answered(ack *envelope.Ack) { r.link.noteAnswer(ack, true) }

// Acknowledged schedules a request for the batch's receipt. Without a stream, receipts come only on request. In that
// case the link asks at once if it has forwarded more than 1/16 of the disk limit since it last asked. Otherwise the
// node might have to delete its copies of unsettled messages to make room.
func (r receiver) Acknowledged(b *queue.Batch) {
	l := r.link
	l.asker.schedule.Forwarded(time.Now(), b.From.Position)
	l.asker.unasked += b.Size
	if !l.to.Streams() && int64(l.asker.unasked) > l.dest.Node.Dir.Limits().MaxBytes/16 {
		l.asker.schedule.Within(time.Now(), 0)
	}
	l.dest.Tasks.Wake.Notify()
}

// Recover starts a new lane, and queues again the messages that a receiver has lost.
func (r receiver) Recover(t *loop.Task, ack *envelope.Ack) error {
	l := r.link
	dest := l.dest
	if ack != nil { // The receiver has lost records. Ask for receipts to find out which.
		l.source.LostData()
		l.receivers.FoundBehind(ack.Receiver, time.Now())
		l.notedAt = time.Time{}
		l.AskNow()
	}

	l.sender.Core().NewLane()
	l.sender.Reread()
	resent, err := driver.Submit(t.Context(), dest.Tasks, l.ledger.Resend).Await(t)
	if resent.Gone > 0 {
		dest.Owner.State.Losses.NotRetained = time.Now()
		dest.Log.Error("the receiver lost messages whose copies here are gone", "messages", resent.Gone)
	}
	if resent.Queued > 0 {
		dest.Log.Warn("sending again what the receiver has not settled", "messages", resent.Queued)
	}
	l.ledgerChanged()
	return errors.Join(err, l.sender.SyncLane(t))
}
