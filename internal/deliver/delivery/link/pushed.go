package link

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/loop"
)

// maxPushed limits how many receipts that receivers sent unasked may wait to be applied. Further receipts are dropped.
// That is safe, because the link also asks for receipts.
const maxPushed = 256

// pushedReceipts holds the receipts that receivers have sent on the stream without being asked. Callbacks apply these
// receipts, and not a separate task. That saves one goroutine stack for each connected site.
type pushedReceipts struct {
	waiting  []pushedReceipt
	applying bool // set while a worker is applying earlier receipts
}

type pushedReceipt struct {
	receiver string
	receipt  envelope.Receipt
}

// A listener passes the events of a link's stream, such as a new receipt, to the Link. It implements
// transport.Listener. Its methods are called from outside the event loop.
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

// Cut is called when the stream breaks. It makes the link ask for receipts soon, because a receipt may have been lost
// with the stream.
func (n listener) Cut() {
	l := n.link
	l.dest.Node.Loop.Post("cut", func() {
		l.asker.schedule.Soon(time.Now())
		l.dest.Tasks.Wake.Notify()
	})
}

// applyPushed gives the waiting receipts to a worker, which applies them. A receipt keeps waiting if it may refer to a
// batch whose acknowledgement the sender has not processed yet.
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
		// The receipts could not be applied, so ask the receiver for them again. If the error persists, the status
		// shows it.
		if err != nil {
			l.asker.schedule.Soon(time.Now())
		}
		l.pushed.applying = false
		l.ledgerChanged()
		l.applyPushed()
	})
}

// finishPushed applies all the receipts that are waiting, and returns once they are applied.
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

// ledgerChanged updates the link's status and wakes its tasks. Call it whenever the set of unsettled records may have
// changed: after a receipt, or after giving up on a receiver.
func (l *Link) ledgerChanged() {
	if len(l.ledger.ReceiverLanes()) == 0 {
		l.asker.lingering = false
		l.asker.failure = nil
	}
	l.budget.count()
	l.dest.Node.Progressed.Notify()
	l.dest.Tasks.Wake.Notify()
}
