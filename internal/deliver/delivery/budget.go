package delivery

import (
	"context"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/loop"
)

// An allowance is a link's account of its budget.
type allowance struct {
	spending  *ordered.Spending // nil: no limit
	counted   uint64            // the meter's reading that it includes
	heldUntil time.Time         // the end of the period in which the gate is held; zero if it is not
	renewal   *loop.Timer
}

func (l *link) openBudget() {
	if l.Spec.Budget.Bytes > 0 {
		l.spending = ordered.DecodeSpending(l.Spec.Budget, l.Node.Dir.Messages.Note(ordered.SpendingNote(l.Name)))
		l.counted = l.Spec.WireBytes()
	}
}

func (l *link) noteSpending() {
	l.Node.Dir.Messages.SetNote(ordered.SpendingNote(l.Name), l.spending.Encode())
	l.Unsaved = true
	l.Node.Progressed.Notify()
}

// account counts what the meter has seen since the last call, and holds the gate while nothing is left.
func (l *link) account() {
	s := l.spending
	if s == nil || !l.Tasks.Running() {
		return
	}
	reading := l.Spec.WireBytes()
	s.Add(time.Now(), reading-l.counted)
	l.counted = reading
	if s.Reserve(0) {
		l.noteSpending()
	}
	switch {
	case !l.heldUntil.IsZero() && !l.heldUntil.Equal(s.Renews()):
		l.heldUntil = time.Time{}
		l.Gate.Hold(nil)
	case l.heldUntil.IsZero() && s.Left() == 0:
		l.hold("is spent")
	}
}

func (l *link) gateChanged() { l.account() }

func (l *link) hold(why string) {
	s := l.spending
	l.heldUntil = s.Renews()
	l.watchRenewal()
	l.Gate.Hold(&gate.Hold{
		Detail: "the budget " + why,
		Cause:  fmt.Sprintf("The budget of %s %s.", humanize.IBytes(s.Bytes), why),
		NextStep: fmt.Sprintf(
			"Messages are kept until it renews, at %s. To send sooner, raise budget and reload.",
			s.Renews().UTC().Format(time.RFC3339),
		),
	})
}

// watchRenewal looks at least every minute, since the wall clock may jump.
func (l *link) watchRenewal() {
	l.renewal.Stop()
	l.renewal = l.Node.Loop.After(min(time.Until(l.heldUntil), time.Minute), l.Name+"/budget", func() {
		l.account()
		if !l.heldUntil.IsZero() {
			l.watchRenewal()
		}
	})
}

func (l *link) closeBudget() {
	if l.spending != nil {
		l.account()
		l.spending.Release()
		l.noteSpending()
		l.renewal.Stop()
		l.spending = nil
		l.heldUntil = time.Time{}
		l.Gate.Hold(nil)
	}
}

// afford reports whether the budget lets a batch go now. If not, it has waited, or changed what comes next.
func (s *sender) afford(t *loop.Task, b *queue.Batch) (bool, error) {
	l := s.link
	if l == nil || l.spending == nil {
		return true, nil
	}
	l.account()
	switch fits, ever := l.spending.Fits(b.Size, s.flight.bytes()); {
	case !fits && len(s.flight) > 0:
		return false, s.wait(t, 0)
	case (!fits || !ever) && b.Count > 1:
		s.fewer = b.Count / 2 // a read's limit on bytes does not count all that a message takes
		s.reread()
		return false, nil
	case !ever:
		s.core.Reject(
			b,
			fmt.Sprintf("it takes %s, which is more than the whole budget", humanize.IBytes(uint64(b.Size))),
		)
		s.reread()
		return false, nil
	case !fits:
		if l.heldUntil.IsZero() {
			l.hold(
				fmt.Sprintf(
					"has %s left, and the next message takes %s",
					humanize.IBytes(l.spending.Left()),
					humanize.IBytes(uint64(b.Size)),
				),
			)
		}
		return false, nil
	case l.spending.Reserve(b.Size + s.flight.bytes()):
		l.noteSpending()
		return false, s.Tasks.Do(t, func(context.Context) error { return s.Node.Dir.Messages.Sync() })
	}
	return true, nil
}
