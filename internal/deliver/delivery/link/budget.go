package link

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/relay/relay/internal/deliver/delivery/batch"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/loop"
)

// A budget limits how many network bytes a link may use per day or per month. It stops the link from sending while too
// few bytes are left. If the link has an unmetered address, it stops only the use of the other addresses.
type budget struct {
	dest   *driver.Destination
	sender *batch.Sender
	to     sink.Forwarder

	spending *ordered.Spending // the bytes used in this period; nil if the link has no budget, or is stopped
	counted  uint64            // the value of Spec.MeteredBytes when spending was last updated

	shutUntil time.Time // when the budget renews, if the budget now blocks sending; otherwise zero
	// tooLarge is the position of the message that blocks sending because it is larger than the remaining budget. It is
	// nil if no message does, as when the budget is completely used up.
	tooLarge *uint64
	renewal  *loop.Timer
	// barred says why the metered addresses are not used, while the link goes on with its unmetered addresses. At any
	// other time it is nil.
	barred *gate.Obstacle
}

func (b *budget) open() {
	if spec := b.dest.Spec; spec.Budget.Bytes > 0 {
		b.spending = ordered.DecodeSpending(spec.Budget, b.dest.Node.Dir.Messages.Note(notekey.Budget+b.dest.Name))
		b.counted = spec.MeteredBytes()
		b.count()
	}
}

func (b *budget) close() {
	if b.spending == nil {
		return
	}
	b.count()
	b.spending.Unreserve()
	b.note()
	b.spending = nil
	b.reopenGate()
}

func (b *budget) note() {
	b.dest.Node.Dir.Messages.SetNote(notekey.Budget+b.dest.Name, b.spending.Encode())
	b.dest.SaveSoon()
}

// count adds the link's network traffic since the last call to the bytes spent. It blocks sending when the budget is
// used up, and allows sending again when the budget renews.
func (b *budget) count() {
	s := b.spending
	if s == nil || !b.dest.Tasks.Running() {
		return
	}
	reading := b.dest.Spec.MeteredBytes()
	s.Add(time.Now(), reading-b.counted)
	b.counted = reading
	if s.Reserve(0) {
		b.note()
	}
	switch shut := !b.shutUntil.IsZero(); {
	case shut && !b.shutUntil.Equal(s.Renews()):
		b.sender.Reread() // Read the next batch again: its size was limited to what was left of the old budget.
		b.reopenGate()
	case !shut && s.Left() == 0:
		b.shutGate("is spent")
	}
}

// reconsider allows sending again if the message that was too large for the remaining budget is no longer the next to
// be sent. That message may have expired or been superseded, or a resend may now come first.
func (b *budget) reconsider(step ordered.Step, next *queue.Batch) {
	if b.tooLarge != nil && (step != ordered.Send || next.First != *b.tooLarge) {
		b.reopenGate()
	}
}

func (b *budget) shutGate(why string) {
	s := b.spending
	b.shutUntil = s.Renews()
	b.watchRenewal()
	renews := fmt.Sprintf("renews, at %s. To send sooner, raise budget and reload.",
		s.Renews().UTC().Format(time.RFC3339))
	obstacle := &gate.Obstacle{
		Detail:   "the budget " + why,
		Cause:    fmt.Sprintf("The budget of %s %s.", humanize.IBytes(s.Bytes), why),
		NextStep: "Messages are kept until it " + renews,
	}
	if !b.to.HasUnmetered() {
		b.dest.Gate.SetObstacle(obstacle)
		return
	}
	obstacle.NextStep = "Messages are kept until an unmetered address answers, or the budget " + renews
	b.setBarred(obstacle)
}

// setBarred stops the use of the metered addresses, for the given reason. Call it with nil to allow them again.
func (b *budget) setBarred(why *gate.Obstacle) {
	b.barred = why
	b.to.BarMetered(why != nil)
	b.dest.Tasks.Wake.Notify()
}

func (b *budget) reopenGate() {
	b.shutUntil = time.Time{}
	b.tooLarge = nil
	b.renewal.Stop()
	b.dest.Gate.SetObstacle(nil)
	if b.barred != nil {
		b.setBarred(nil)
	}
}

// watchRenewal sets a timer that allows sending again when the budget renews. The timer checks at least once a minute,
// because the wall clock may jump.
func (b *budget) watchRenewal() {
	b.renewal.Stop()
	b.renewal = b.dest.Node.Loop.After(min(time.Until(b.shutUntil), time.Minute), b.dest.Name+"/budget", func() {
		b.count()
		if !b.shutUntil.IsZero() {
			b.watchRenewal()
		}
	})
}

// limit reduces the size of a read, so that the batch fits in the remaining budget.
func (b *budget) limit(read *queue.Read) {
	if b.spending != nil && b.spending.Left() > 0 && b.to.Metered() {
		read.Bytes = min(read.Bytes, b.spending.BatchBytes(b.sender.BytesUnderWay()))
	}
}

// admit reports whether the budget allows a batch to be sent now. Before it returns false, it takes a step toward
// sending: it waits, asks for a smaller batch, rejects a message that can never fit, blocks sending until the budget
// renews, or saves a reservation of bytes.
func (b *budget) admit(t *loop.Task, next *queue.Batch) (bool, error) {
	if b.spending == nil {
		return true, nil
	}
	b.count()
	if !b.to.Metered() {
		return true, nil
	}
	underWay := b.sender.BytesUnderWay()
	size := humanize.IBytes(uint64(next.Size))
	switch fits, ever := b.spending.Fits(next.Size, underWay); {
	case !fits && b.sender.UnderWay():
		return false, b.sender.Wait(t, 0)
	case (!fits || !ever) && next.Count > 1:
		// Halve the number of messages. A limit on bytes is not enough, because a read does not count all of a
		// message's overhead.
		b.sender.RereadFewer(next.Count / 2)
		return false, nil
	case !ever && !b.to.HasUnmetered():
		b.sender.Core().Reject(next, fmt.Sprintf("it takes %s, which is more than the whole budget", size))
		b.sender.Reread()
		return false, nil
	case !fits || !ever:
		if b.shutUntil.IsZero() {
			b.tooLarge = new(next.First)
			left := humanize.IBytes(b.spending.Left())
			b.shutGate(fmt.Sprintf("has %s left, and the next message takes %s", left, size))
		}
		return false, nil
	case b.spending.Reserve(next.Size + underWay):
		b.note()
		return false, b.dest.Tasks.Do(t, func(context.Context) error { return b.dest.Node.Dir.Messages.Sync() })
	}
	return true, nil
}
