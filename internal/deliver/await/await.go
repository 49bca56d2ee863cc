// Package await gives producers the receipts of their messages, and lets them wait until a message is settled or dead.
//
// One goroutine serves all the producers, and runs only while one of them waits. It looks when a producer asks, when a
// wait is over, and when delivery has made progress. After each look it rests, so that it takes only about a fifth of
// one processor from delivery. Only looks that are longer than a quarter of a second take more.
package await

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/transport"
)

const (
	// MaxWaiters is how many producers may wait at one time.
	MaxWaiters = 20_000

	restFactor  = 4 // a rest is this many times as long as the look before it
	longestRest = time.Second
)

var (
	errTooMany  = fmt.Errorf("%d requests are waiting for receipts already", MaxWaiters)
	errStopping = errors.New("the node is stopping")
)

// A Tracer finds the states of messages. Its methods are documented at operate.Operator.
type Tracer interface {
	Update(context.Context, []*operate.Trace) error
	Changed(context.Context, []*operate.Trace) ([]*operate.Trace, error)
}

// A Desk answers the requests for receipts. It is safe for concurrent use.
type Desk struct {
	tracer Tracer
	wake   chan struct{}
	open   context.Context
	close  context.CancelFunc

	mu      sync.Mutex
	waiters map[*waiter]bool
	serving bool // set while the goroutine runs
}

// A waiter is one request for a receipt.
type waiter struct {
	name    transport.MessageName
	answers chan answer

	// The desk's mutex guards these two fields.
	isNew bool // set until the desk has looked for the message
	isDue bool // set once the wait is over
}

type answer struct {
	receipt transport.MessageReceipt
	err     error
}

// NewDesk returns a desk at which nobody waits.
func NewDesk(tracer Tracer) *Desk {
	d := &Desk{tracer: tracer, wake: make(chan struct{}, 1), waiters: map[*waiter]bool{}}
	d.open, d.close = context.WithCancel(context.Background())
	return d
}

// Close ends every wait with an error.
func (d *Desk) Close() { d.close() }

// Progressed tells the desk that the state of some message may have changed. It never blocks.
func (d *Desk) Progressed() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// Receipt returns a message's receipt, as soon as that has ended or the wait is over. It is a transport.ReceiptFunc.
func (d *Desk) Receipt(
	ctx context.Context, name transport.MessageName, wait time.Duration,
) (transport.MessageReceipt, error) {
	w := &waiter{name: name, answers: make(chan answer, 1), isNew: true, isDue: wait == 0}
	if err := d.add(w); err != nil {
		return transport.MessageReceipt{}, err
	}
	defer d.change(func() { delete(d.waiters, w) })
	if wait > 0 {
		defer time.AfterFunc(wait, func() { d.change(func() { w.isDue = true }) }).Stop()
	}
	select {
	case a := <-w.answers:
		return a.receipt, a.err
	case <-ctx.Done():
		return transport.MessageReceipt{}, ctx.Err()
	case <-d.open.Done():
		return transport.MessageReceipt{}, errStopping
	}
}

func (d *Desk) add(w *waiter) (err error) {
	d.change(func() {
		if len(d.waiters) >= MaxWaiters {
			err = errTooMany
			return
		}
		d.waiters[w] = true
		if !d.serving {
			d.serving = true
			go d.serve()
		}
	})
	return err
}

// change calls edit with the mutex locked, and then wakes the goroutine.
func (d *Desk) change(edit func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	edit()
	d.Progressed()
}

// A visit is a waiter as it was when a look began.
type visit struct {
	*waiter
	asksNow bool // set if the waiter needs a fresh state, even if nothing seems to have changed
	last    bool // set if the waiter must be answered now
}

// visits returns the waiters. If there is none, the goroutine must end.
func (d *Desk) visits() []visit {
	d.mu.Lock()
	defer d.mu.Unlock()
	visits := make([]visit, 0, len(d.waiters))
	for w := range d.waiters {
		visits = append(visits, visit{waiter: w, asksNow: w.isNew || w.isDue, last: w.isDue})
		w.isNew = false
	}
	d.serving = len(visits) > 0
	return visits
}

func (d *Desk) serve() {
	traces := map[transport.MessageName]*operate.Trace{}
	for range d.wake {
		visits := d.visits()
		if len(visits) == 0 {
			return
		}
		began := time.Now()
		var err error
		traces, err = d.look(visits, traces)
		d.answer(visits, traces, err)
		time.Sleep(min(restFactor*time.Since(began), longestRest))
	}
}

// look returns an up-to-date trace for each visit. before has the traces of the last look.
func (d *Desk) look(
	visits []visit, before map[transport.MessageName]*operate.Trace,
) (map[transport.MessageName]*operate.Trace, error) {
	traces := make(map[transport.MessageName]*operate.Trace, len(visits))
	asked := map[transport.MessageName]bool{}
	for _, v := range visits {
		traces[v.name] = before[v.name]
		if before[v.name] == nil {
			traces[v.name] = &operate.Trace{Name: v.name}
		}
		if v.asksNow || before[v.name] == nil {
			asked[v.name] = true
		}
	}

	var stale, others []*operate.Trace
	for name, t := range traces {
		if asked[name] {
			stale = append(stale, t)
		} else {
			others = append(others, t)
		}
	}
	changed, err := d.tracer.Changed(d.open, others)
	stale = append(stale, changed...)
	if err == nil && len(stale) > 0 {
		err = d.tracer.Update(d.open, stale)
	}
	return traces, err
}

// answer ends each wait that a look has decided. err is the look's error.
func (d *Desk) answer(visits []visit, traces map[transport.MessageName]*operate.Trace, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, v := range visits {
		t := traces[v.name]
		switch {
		case err != nil:
			v.answers <- answer{err: err}
		case !t.Found:
			const text = "%w from this sender, or it was settled more than storage.retain ago"
			v.answers <- answer{err: fmt.Errorf(text, transport.ErrNoMessage)}
		case t.Receipt.Ended() || v.last:
			v.answers <- answer{receipt: t.Receipt}
		default:
			continue
		}
		delete(d.waiters, v.waiter)
	}
}
