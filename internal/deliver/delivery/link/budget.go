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
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/loop"
)

// A budget keeps a link within its wire bytes for the day or the month. It shuts the gate while they do not suffice.
type budget struct {
	dest   *driver.Destination
	sender *batch.Sender

	spending *ordered.Spending // nil if the link has no budget, or is halted
	counted  uint64            // the reading of the link's meter that spending includes

	shutUntil time.Time // the end of the period for which the gate is shut; zero if it is not shut
	tooLarge  *uint64   // the position of the message for which it is shut; nil if it is shut because nothing is left
	renewal   *loop.Timer
}

func (b *budget) open() {
	if spec := b.dest.Spec; spec.Budget.Bytes > 0 {
		b.spending = ordered.DecodeSpending(spec.Budget, b.dest.Node.Dir.Messages.Note(notekey.Budget+b.dest.Name))
		b.counted = spec.WireBytes()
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

// count adds what the meter has seen since the last call, and keeps the gate shut while nothing is left.
func (b *budget) count() {
	s := b.spending
	if s == nil || !b.dest.Tasks.Running() {
		return
	}
	reading := b.dest.Spec.WireBytes()
	s.Add(time.Now(), reading-b.counted)
	b.counted = reading
	if s.Reserve(0) {
		b.note()
	}
	switch shut := !b.shutUntil.IsZero(); {
	case shut && !b.shutUntil.Equal(s.Renews()):
		b.sender.Reread() // The batch in hand was cut to the last period's remainder.
		b.reopenGate()
	case !shut && s.Left() == 0:
		b.shutGate("is spent")
	}
}

// reconsider opens the gate if the message for which it was shut is no longer the next thing to send. That message
// may have expired, or have been superseded, or a resend may now come first.
func (b *budget) reconsider(step ordered.Step, next *queue.Batch) {
	if b.tooLarge != nil && (step != ordered.Send || next.First != *b.tooLarge) {
		b.reopenGate()
	}
}

func (b *budget) shutGate(why string) {
	s := b.spending
	b.shutUntil = s.Renews()
	b.watchRenewal()
	b.dest.Gate.SetObstacle(&gate.Obstacle{
		Detail: "the budget " + why,
		Cause:  fmt.Sprintf("The budget of %s %s.", humanize.IBytes(s.Bytes), why),
		NextStep: fmt.Sprintf("Messages are kept until it renews, at %s. To send sooner, raise budget and reload.",
			s.Renews().UTC().Format(time.RFC3339)),
	})
}

func (b *budget) reopenGate() {
	b.shutUntil = time.Time{}
	b.tooLarge = nil
	b.renewal.Stop()
	b.dest.Gate.SetObstacle(nil)
}

// watchRenewal looks at least once a minute, since the wall clock may jump.
func (b *budget) watchRenewal() {
	b.renewal.Stop()
	b.renewal = b.dest.Node.Loop.After(min(time.Until(b.shutUntil), time.Minute), b.dest.Name+"/budget", func() {
		b.count()
		if !b.shutUntil.IsZero() {
			b.watchRenewal()
		}
	})
}

// limit keeps a read within what is left.
func (b *budget) limit(read *queue.Read) {
	if b.spending != nil && b.spending.Left() > 0 {
		read.Bytes = min(read.Bytes, b.spending.BatchBytes(b.sender.BytesUnderWay()))
	}
}

// admit reports whether a batch may go now. If not, admit has waited, or has changed what comes next.
func (b *budget) admit(t *loop.Task, next *queue.Batch) (bool, error) {
	if b.spending == nil {
		return true, nil
	}
	b.count()
	underWay := b.sender.BytesUnderWay()
	size := humanize.IBytes(uint64(next.Size))
	switch fits, ever := b.spending.Fits(next.Size, underWay); {
	case !fits && b.sender.UnderWay():
		return false, b.sender.Wait(t, 0)
	case (!fits || !ever) && next.Count > 1:
		b.sender.RereadFewer(next.Count / 2) // A read's limit on bytes does not count all that a message takes.
		return false, nil
	case !ever:
		b.sender.Core().Reject(next, fmt.Sprintf("it takes %s, which is more than the whole budget", size))
		b.sender.Reread()
		return false, nil
	case !fits:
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
