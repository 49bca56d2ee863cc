package link

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/loop"
)

// maxPushed bounds the pushed receipts that wait to be applied. Asking makes up for any that are dropped.
const maxPushed = 256

// pushedReceipts are the receipts that receivers have pushed on the stream. They need no task of their own, which
// saves a stack for each connected site.
type pushedReceipts struct {
	waiting  []pushedReceipt
	applying bool // a worker is applying earlier ones
}

type pushedReceipt struct {
	receiver string
	receipt  envelope.Receipt
}

// A listener is the link as its stream sees it. It implements transport.Listener, and is called off the loop.
type listener struct{ link *Link }

func (n listener) Pushed(receiver string, receipt envelope.Receipt) {
	l := n.link
	l.dest.Node.Loop.Post("receipt", func() {
		if len(l.pushed.waiting) < maxPushed {
			l.pushed.waiting = append(l.pushed.waiting, pushedReceipt{receiver, receipt})
		}
		l.applyPushed()
	})
}

// Cut has the link ask soon, since a receipt may have been lost with the stream.
func (n listener) Cut() {
	l := n.link
	l.dest.Node.Loop.Post("cut", func() {
		l.asker.schedule.Soon(time.Now())
		l.dest.Tasks.Wake.Notify()
	})
}

// applyPushed has a worker apply the receipts that are ready. A receipt is not ready while it may be about a batch
// whose answer the sender has yet to take.
func (l *Link) applyPushed() {
	tasks := l.dest.Tasks
	if len(l.pushed.waiting) == 0 || l.pushed.applying || !tasks.Running() || tasks.Halting() {
		return
	}
	ready := len(l.pushed.waiting)
	if l.sender.UnderWay() {
		cursor := l.dest.Queue.Cursor().Position
		isAhead := func(p pushedReceipt) bool { return p.receipt.End() > cursor }
		if i := slices.IndexFunc(l.pushed.waiting, isAhead); i >= 0 {
			ready = i
		}
	}
	if ready > 0 {
		l.submitPushed(ready)
	}
}

// submitPushed gives the first n waiting receipts to a worker.
func (l *Link) submitPushed(n int) {
	receipts := slices.Clone(l.pushed.waiting[:n])
	l.pushed.waiting = slices.Delete(l.pushed.waiting, 0, n)
	l.pushed.applying = true
	driver.Submit(l.dest.Tasks.Context(), l.dest.Tasks, func(ctx context.Context) (struct{}, error) {
		for i := range receipts {
			if _, err := l.ledger.ApplyReceipt(ctx, receipts[i].receiver, &receipts[i].receipt); err != nil {
				return struct{}{}, err
			}
		}
		return struct{}{}, nil
	}).Then(func(_ struct{}, err error) {
		if err != nil { // Asking brings the receipts again, and status shows the error if it lasts.
			l.asker.schedule.Soon(time.Now())
		}
		l.pushed.applying = false
		l.ledgerChanged()
		l.applyPushed()
	})
}

// finishPushed applies all the receipts that have come, and waits for that.
func (l *Link) finishPushed(t *loop.Task) {
	for l.pushed.applying || len(l.pushed.waiting) > 0 {
		if !l.pushed.applying {
			l.submitPushed(len(l.pushed.waiting))
		}
		if l.dest.Tasks.Wake.Wait(t, 0) != nil {
			return
		}
	}
}

// ledgerChanged is called after receipts, or their absence, may have changed the ledger.
func (l *Link) ledgerChanged() {
	if len(l.ledger.ReceiverLanes()) == 0 {
		l.asker.lingering = false
		l.asker.failure = nil
	}
	l.budget.count()
	l.dest.Node.Progressed.Notify()
	l.dest.Tasks.Wake.Notify()
}
