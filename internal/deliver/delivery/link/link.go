// Package link has the driver of a destination that is another relay, or a site that is connected.
//
// A batch.Sender sends its batches. This package adds what only a relay needs: it asks for receipts and applies
// them, resends what a receiver has lost, keeps to a budget, and applies `keep: latest`. A forward.Ledger keeps
// the records meanwhile.
//
// All state here belongs to the loop.
package link

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/batch"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/loop"
)

// A Source says which of its backlog's records a link may read, and how many at once.
type Source interface {
	// Prepare makes more records readable, and reports whether it has taken any out of the queue.
	Prepare(t *loop.Task, sender *batch.Sender) (changed bool, err error)
	// Readable returns the position up to which the link may read.
	Readable() uint64
	// MaxBytes bounds the batches that are under way.
	MaxBytes() int
	// Adjust completes the settings of a read.
	Adjust(*queue.Read)
}

// wholeQueue is the source of a configured link, which may read everything.
type wholeQueue struct{}

func (wholeQueue) Prepare(*loop.Task, *batch.Sender) (bool, error) { return false, nil }
func (wholeQueue) Readable() uint64                                { return envelope.MaxPosition }
func (wholeQueue) MaxBytes() int                                   { return math.MaxInt }
func (wholeQueue) Adjust(*queue.Read)                              {}

// A Link is the driver.
type Link struct {
	dest   *driver.Destination
	to     sink.Forwarder
	source Source
	ledger *forward.Ledger
	lane   *ordered.Lane
	sender *batch.Sender
	budget *budget
	asker  asker
	pushed pushedReceipts

	keys   *atomic.Int64   // see forward.NewLatest
	latest *forward.Latest // nil unless keep is latest, and the link is running

	receivers ordered.Receivers
	heard     bool          // receivers has changed since it was noted
	notedAt   time.Time     // when receivers was noted; zero if the next Note must not wait
	skew      time.Duration // the difference between this node's clock and that of the current receiver

	prefers   bool      // an earlier address is being checked
	checkedAt time.Time // when the earlier addresses were last checked
}

// New returns the driver of a destination whose sink is a sink.Forwarder.
func New(dest *driver.Destination) *Link {
	return newLink(dest, wholeQueue{}, new(atomic.Int64), batch.Options{})
}

// NewSite returns the driver of a connected site. keys is the count that its fleet's indexes share.
func NewSite(dest *driver.Destination, source Source, keys *atomic.Int64) *Link {
	return newLink(dest, source, keys, batch.Options{SendsExpired: true})
}

func newLink(dest *driver.Destination, source Source, keys *atomic.Int64, options batch.Options) *Link {
	l := &Link{
		dest:      dest,
		to:        dest.Spec.Sink.(sink.Forwarder),
		source:    source,
		ledger:    dest.Ledger,
		lane:      dest.Ledger.Lane(),
		keys:      keys,
		receivers: ordered.DecodeReceivers(dest.Node.Dir.Messages.Note(notekey.Receivers + dest.Name)),
	}
	options.Lane = l.lane
	l.sender = batch.NewSender(dest, receiver{l}, options)
	l.budget = &budget{dest: dest, sender: l.sender}
	l.asker.schedule.Within(time.Now(), 0)
	l.to.Listen(listener{l})
	return l
}

// Start implements driver.Forwarder.
func (l *Link) Start() {
	spec := l.dest.Spec
	tasks := l.dest.Tasks
	if spec.KeepLatest {
		l.latest = forward.NewLatest(l.ledger, l.keys)
	}
	l.budget.open()
	tasks.Repeat(l.dest.Name+"/ask", l.ask, nil)
	if spec.Receive != nil {
		tasks.Repeat(l.dest.Name+"/receive", l.receive, nil)
	}
	if spec.PreferFirst {
		tasks.Repeat(l.dest.Name+"/prefer", l.prefer, nil)
	}
}

// Step implements driver.Driver.
func (l *Link) Step(t *loop.Task) error { return l.sender.Step(t) }

// Finish implements driver.Driver.
func (l *Link) Finish(t *loop.Task) {
	l.sender.Finish(t)
	if l.latest != nil {
		l.latest.Close()
		l.latest = nil
	}
	l.finishPushed(t)
	l.budget.close()
	l.notedAt = time.Time{}
	l.dest.Save() // An operator's command may follow, which works on what is saved.
	l.dest.SaveSoon()
}

// Asks implements driver.Driver.
func (l *Link) Asks() bool {
	return l.dest.Spec.Receive != nil || l.asker.wanted || l.prefers || l.sender.Asks()
}

// GateChanged implements driver.Driver.
func (l *Link) GateChanged() {
	l.sender.GateChanged()
	l.budget.count()
}

// Hurry implements driver.Driver. It ends the waits of a site's failed streams, and asks for receipts.
func (l *Link) Hurry() {
	if receive := l.dest.Spec.Receive; receive != nil {
		receive.Hurry()
	}
	l.AskNow()
}

// Resend implements driver.Forwarder.
func (l *Link) Resend() uint64 {
	l.dest.Tasks.Wake.Notify()
	return l.ledger.GiveUpCopied()
}

// noteReceiversEvery spares each batch the note of when its receiver was last heard. An old note only makes a
// silence seem longer.
const noteReceiversEvery = 10 * time.Second

// Note implements driver.Noter.
func (l *Link) Note(notes journal.Notes) {
	if l.heard && time.Since(l.notedAt) >= noteReceiversEvery {
		notes[notekey.Receivers+l.dest.Name] = l.receivers.Encode()
		l.heard = false
		l.notedAt = time.Now()
	}
}

// Describe implements driver.Driver.
func (l *Link) Describe(d *operate.Destination) {
	l.sender.Describe(d)
	l.budget.count()
	d.Link = &operate.Link{
		Streams:   l.to.Streams(),
		Skew:      l.skew,
		Lingering: l.asker.lingering,
		Failure:   l.asker.failure,
		ResendAt:  l.asker.resendAt,
		Cloned:    l.receivers.Cloned(time.Now()),
	}
	d.Link.Ungrouped, d.Link.Balanced = l.receivers.Spread(l.to.Addresses())
	if l.budget.spending != nil {
		d.Link.Spending = new(*l.budget.spending)
	}
	if receive := l.dest.Spec.Receive; receive != nil {
		connected, err := receive.State()
		d.Link.Receive = &api.Receive{Topics: receive.Arrival.Topics, Connected: connected}
		if err != nil && l.dest.Gate.Allows() {
			d.Link.Receive.LastError = err.Error()
		}
	}
}

// noteAnswer takes in who has answered. current says that it was the answer to a batch or a heartbeat, and not to
// a request for receipts.
func (l *Link) noteAnswer(ack *envelope.Ack, current bool) {
	now := time.Now()
	hasUnsettled := func(receiver string) bool {
		isAtReceiver := func(lane ordered.ReceiverLane) bool { return lane.Receiver == receiver }
		return slices.ContainsFunc(l.ledger.ReceiverLanes(), isAtReceiver)
	}
	r := l.receivers.Heard(ack, now, hasUnsettled)
	if current {
		if l.receivers.Current != ack.Receiver {
			l.asker.schedule.Soon(now)
			l.notedAt = time.Time{}
		}
		l.receivers.Current = ack.Receiver
		r.Promised = l.dest.Heartbeat > 0
		l.skew = ack.Skew
		if l.receivers.Suspects() {
			l.AskNow()
		}
	}
	l.heard = true
	l.budget.count()
	l.dest.Node.Progressed.Notify()
}

// describeSender fills in what a request says of this node, given how many messages are under way.
func (l *Link) describeSender(request *envelope.Batch, sending uint64) {
	counts := l.dest.Queue.Counts()
	pending := counts.Pending().Count
	request.Sender = l.dest.Node.Name
	request.Node = l.dest.Node.Intake.Hop()
	request.Heartbeat = l.dest.Heartbeat
	request.Backlog = pending - min(pending, sending)
	request.Gone = l.receivers.Gone(time.Now())
	request.Receives = l.dest.Spec.IsSite
	if request.After == (envelope.Mark{}) {
		request.Freed = l.ledger.Forgotten()
	}
}

// prefer checks the addresses that come before the one in use.
func (l *Link) prefer(t *loop.Task) error {
	tasks := l.dest.Tasks
	l.prefers = l.to.Prefers()
	if !l.prefers {
		return tasks.Wait(t, 0)
	}
	if wait := l.dest.Spec.Checks.Interval - time.Since(l.checkedAt); wait > 0 {
		return tasks.Wait(t, wait)
	}
	if permits, until := l.dest.Gate.Permits(); !permits {
		return tasks.Wait(t, until)
	}
	l.checkedAt = time.Now()
	if tasks.Do(t, l.to.CheckEarlier) == nil {
		l.dest.Log.Info("an earlier address works again", "target", l.dest.Spec.Address())
	}
	l.budget.count()
	return nil
}

// receive keeps open the streams on which this node receives as a site. It closes them while the link is paused,
// has spent its budget, or has a send_when that does not hold.
func (l *Link) receive(t *loop.Task) error {
	dest := l.dest
	if !dest.Gate.Allows() {
		return dest.Tasks.Wait(t, 0)
	}
	ctx, cancel := context.WithCancel(dest.Tasks.Context())
	defer cancel()
	subscription := dest.Spec.Receive
	heartbeat := dest.Heartbeat
	received := func() {}
	if l.budget.spending != nil {
		received = func() { dest.Node.Loop.Post("received", l.budget.count) }
	}
	over := driver.SubmitApart(loop.Lasting(ctx), dest, func(ctx context.Context) (struct{}, error) {
		subscription.Run(ctx, heartbeat, received)
		return struct{}{}, nil
	})

	for dest.Gate.Allows() && dest.Heartbeat == heartbeat && !dest.Tasks.Halting() {
		if dest.Tasks.Wait(t, 0) != nil {
			break
		}
	}
	cancel()
	_, _ = over.Await(t)
	return nil
}
