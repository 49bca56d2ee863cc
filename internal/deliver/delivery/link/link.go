// Package link has the driver of a destination that is another relay, or a site that is connected.
//
// A batch.Sender sends its batches. This package adds what only a relay needs: it asks for receipts and applies
// them, resends what a receiver has lost, keeps to a budget, and applies `keep: latest`. A forward.Ledger keeps
// the records meanwhile.
//
// Only code on the event loop may use the state in this package.
package link

import (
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
	// Prepare makes more records readable. It reports whether it removed any records from the queue while doing so.
	Prepare(t *loop.Task, sender *batch.Sender) (changed bool, err error)
	// Readable returns the position up to which the link may read.
	Readable() uint64
	// MaxBytes returns the limit on the total size of the batches that are sent but not yet answered.
	MaxBytes() int
	// Adjust lets the source change a read request, such as its size limit, before the queue is read.
	Adjust(*queue.Read)
	// LostData is called when the receiver turns out to have lost records that it had acknowledged.
	LostData()
}

// wholeQueue is the Source of an ordinary link, as opposed to a site. It lets the link read every record, with no size
// limit.
type wholeQueue struct{}

func (wholeQueue) Prepare(*loop.Task, *batch.Sender) (bool, error) { return false, nil }
func (wholeQueue) Readable() uint64                                { return envelope.MaxPosition }
func (wholeQueue) MaxBytes() int                                   { return math.MaxInt }
func (wholeQueue) Adjust(*queue.Read)                              {}
func (wholeQueue) LostData()                                       {}

// A Link is the driver that sends messages to another relay, or to one connected site.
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

	keys   *atomic.Int64   // counts the message keys that `keep: latest` tracks; see forward.NewLatest
	latest *forward.Latest // finds superseded messages; set only while a link with `keep: latest` is running

	receivers ordered.Receivers
	heard     bool          // set if what the link knows about its receivers has changed since it was last saved
	notedAt   time.Time     // when the facts about the receivers were last saved; zero means save a change at once
	skew      time.Duration // the difference between this node's clock and that of the current receiver

	prefers   bool      // set while the link uses a fallback address, and checks the addresses listed before it
	checkedAt time.Time // when the addresses listed before the current address were last checked

	answeredBy string // the receiver that last answered a batch of this link; empty until one has
	reportDue  bool   // set if a report of this node's health was due when the link last looked
}

// New returns the driver of a destination whose sink is a sink.Forwarder.
func New(dest *driver.Destination) *Link {
	return newLink(dest, wholeQueue{}, new(atomic.Int64), batch.Options{})
}

// NewSite returns the driver of a connected site. keys counts the message keys that `keep: latest` tracks. All sites of
// one destination share that counter.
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
	l.budget = &budget{dest: dest, sender: l.sender, to: l.to}
	l.asker.schedule.Within(time.Now(), 0)
	l.to.Listen(listener{l})
	return l
}

// Start starts the link's extra tasks: asking for receipts and, if configured, receiving and reporting as a site, and
// checking preferred addresses. It implements driver.Forwarder.
func (l *Link) Start() {
	spec := l.dest.Spec
	tasks := l.dest.Tasks
	if spec.KeepLatest {
		l.latest = forward.NewLatest(l.ledger, l.keys)
	}
	l.budget.open()
	tasks.Whenever(l.dest.Name+"/ask", l.askDue, l.ask)
	if spec.Receive != nil || spec.Standby != nil {
		tasks.Repeat(l.dest.Name+"/receive", l.receive, nil)
	}
	if spec.Reports != nil {
		tasks.Repeat(l.dest.Name+"/report", l.report, nil)
	}
	if spec.PreferFirst {
		tasks.Repeat(l.dest.Name+"/prefer", l.prefer, nil)
	}
}

// Step does the next piece of sending work, or waits for work. It implements driver.Driver.
func (l *Link) Step(t *loop.Task) error { return l.sender.Step(t) }

// Yield implements driver.Yielder.
func (l *Link) Yield(t *loop.Task) operate.UnderWay { return l.sender.Yield(t) }

// Finish handles the last answers and receipts when the link stops, and saves the link's state. It implements
// driver.Driver.
func (l *Link) Finish(t *loop.Task) {
	l.sender.Finish(t)
	if l.latest != nil {
		l.latest.Close()
		l.latest = nil
	}
	l.finishPushed(t)
	l.budget.close()
	l.notedAt = time.Time{}
	l.dest.Save() // Save now, because an operator's command may run next, and commands use the saved state.
	l.dest.SaveSoon()
}

// Asks reports whether the link needs to contact the other relay even with no message to send. It implements
// driver.Driver.
func (l *Link) Asks() bool {
	keepsStreams := l.dest.Spec.Receive != nil || l.dest.Spec.Standby != nil
	return keepsStreams || l.reportDue || l.asker.wanted || l.prefers || l.sender.Asks()
}

// GateChanged cancels the running sends if sending is now forbidden, and updates the count of bytes used from the
// link's budget. It implements driver.Driver.
func (l *Link) GateChanged() {
	l.sender.GateChanged()
	l.budget.count()
}

// Hurry asks for receipts at once. If this node receives as a site, Hurry also reconnects its failed streams at once.
// It implements driver.Driver.
func (l *Link) Hurry() {
	if streams := l.wantedStreams(); streams != nil {
		streams.Hurry()
	}
	l.AskNow()
}

// Resend marks the unsettled messages that are still stored here to be sent again, and returns their number. It
// implements driver.Forwarder.
func (l *Link) Resend() uint64 {
	l.dest.Tasks.Wake.Notify()
	return l.ledger.GiveUpCopied()
}

// noteReceiversEvery is how often the link saves the time of each receiver's last answer. Saving after every batch
// would cost too much. An outdated time only makes a receiver seem silent for longer after a restart.
const noteReceiversEvery = 10 * time.Second

// Note adds what the link knows about its receivers to notes, if that has changed and is due to be saved. It implements
// driver.Noter.
func (l *Link) Note(notes journal.Notes) {
	if l.heard && time.Since(l.notedAt) >= noteReceiversEvery {
		notes[notekey.Receivers+l.dest.Name] = l.receivers.Encode()
		l.heard = false
		l.notedAt = time.Now()
	}
}

// Describe adds the link's state to a destination's status. It implements driver.Driver.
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
	if !l.to.Metered() {
		d.Bandwidth = 0
	}
	if why := l.budget.barred; why != nil && l.dest.Gate.Down() && l.dest.Gate.Allows() {
		d.Gate.Condition.Detail = why.Detail
		d.Gate.Cause = why.Cause + " " + d.Gate.Cause
		d.Gate.NextStep = why.NextStep
	}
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
	if standby := l.dest.Spec.Standby; standby != nil && l.wantedStreams() == standby {
		_, d.Link.Unreachable = standby.State()
	}
}

// noteAnswer records which receiver has answered a request. Set current if the request was a batch or a heartbeat, and
// not a request for receipts. That receiver then becomes the link's current receiver.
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
		l.answeredBy = ack.Receiver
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

// describeSender fills in the fields of a request that describe this node, such as its name and its backlog. sending is
// the number of messages now being sent, which do not count as backlog.
func (l *Link) describeSender(request *envelope.Batch, sending uint64) {
	counts := l.dest.Queue.Counts()
	pending := counts.Pending().Count
	request.Sender = l.dest.Node.Name
	request.Node = l.dest.Node.Intake.Hop()
	request.Heartbeat = l.dest.Heartbeat
	request.Backlog = pending - min(pending, sending)
	request.Gone = l.receivers.Gone(time.Now())
	request.Receives = l.dest.Spec.IsSite
	request.Values = l.dest.Spec.KeepState
	if request.After == (envelope.Mark{}) {
		request.Freed = l.ledger.Forgotten()
	}
}

// prefer periodically checks the addresses that the config lists before the address in use, so that the link can return
// to a preferred address once it works again.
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
