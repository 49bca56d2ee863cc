package delivery

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/loop"
)

// maxPushed bounds the pushed receipts that wait to be applied. Asking makes up for any that are dropped.
const maxPushed = 256

// A link is what a sender to another relay has besides. Its tasks get the receipts.
type link struct {
	*driver.Destination
	fleet     *fleet // nil unless the destination is a site
	to        sink.Forwarder
	lane      *lane
	heartbeat func() time.Duration
	latest    *queue.Latest // nil unless keep is latest
	allowance

	schedule   ordered.Schedule
	wantsToAsk bool  // a round is due, or under way
	met        bool  // a round has tried the addresses that have never answered
	lingering  bool  // the last round left something unsettled
	failure    error // of the last round, if a receiver that holds something did not answer
	resendAt   time.Time
	skew       time.Duration
	unasked    int // bytes forwarded since the last round

	pushed    []pushed
	underWay  bool // the sender has batches that are not answered
	prefers   bool // an earlier address is being checked
	checkedAt time.Time
}

type pushed struct {
	receiver string
	receipt  envelope.Receipt
}

func newLink(o *driver.Destination, f *fleet, to sink.Forwarder, lane *lane, heartbeat func() time.Duration) *link {
	l := &link{Destination: o, fleet: f, to: to, lane: lane, heartbeat: heartbeat}
	if o.Spec.KeepLatest {
		l.latest = o.Queue.Latest()
	}
	l.schedule.Within(time.Now(), 0)
	to.Listen(l)
	return l
}

func (l *link) start() {
	l.openBudget()
	l.account()
	l.Tasks.Repeat(l.Name+"/ask", l.ask, nil)
	if l.fleet == nil { // a site's sender does it, which saves a stack for each
		l.Tasks.Repeat(l.Name+"/settle", l.settle, nil)
	}
	if l.Spec.Receive != nil {
		l.Tasks.Repeat(l.Name+"/receive", l.receive, nil)
	}
	if l.Spec.PreferFirst {
		l.Tasks.Repeat(l.Name+"/prefer", l.prefer, nil)
	}
}

// Pushed implements transport.Listener.
func (l *link) Pushed(receiver string, r envelope.Receipt) {
	l.Node.Loop.Post("receipt", func() {
		if len(l.pushed) < maxPushed {
			l.pushed = append(l.pushed, pushed{receiver, r})
		}
		l.Tasks.Wake.Notify()
	})
}

// Cut implements transport.Listener.
func (l *link) Cut() {
	l.Node.Loop.Post("cut", func() {
		l.schedule.Soon(time.Now())
		l.Tasks.Wake.Notify()
	})
}

// askNow has a round begin at once.
func (l *link) askNow() {
	l.schedule.Within(time.Now(), 0)
	l.Tasks.Wake.Notify()
}

func (l *link) holds(receiver string) bool {
	return slices.ContainsFunc(l.Queue.Holdings(), func(h queue.Holding) bool { return h.Receiver == receiver })
}

// heard takes in an answer to a batch or a heartbeat, or else to a round.
func (l *link) heard(ack *envelope.Ack, current bool) {
	now := time.Now()
	receivers := &l.lane.Receivers
	r := receivers.Heard(ack, now, l.holds)
	if current {
		if receivers.Current != ack.Receiver {
			l.schedule.Soon(now)
			l.lane.notedAt = time.Time{}
		}
		receivers.Current = ack.Receiver
		r.Promised = l.heartbeat() > 0
		l.skew = ack.Skew
		if receivers.Suspects() {
			l.askNow()
		}
	}
	l.lane.heard = true
	l.account()
	l.Node.Progressed.Notify()
}

// forwarded plans to ask about a batch: at once, if copies might otherwise be dropped for room.
func (l *link) forwarded(b *queue.Batch) {
	l.schedule.Forwarded(time.Now(), b.From.Position)
	l.unasked += b.Size
	if !l.to.Streams() && int64(l.unasked) > l.Node.Dir.Limits().MaxBytes/16 {
		l.schedule.Within(time.Now(), 0)
	}
	l.Tasks.Wake.Notify()
}

// describeSender fills in what a batch says of its sender, given how many messages are under way.
func (l *link) describeSender(b *envelope.Batch, sending uint64) {
	counts := l.Queue.Counts()
	pending := counts.Pending().Count
	b.Sender = l.Node.Name
	b.Node = l.Node.Intake.Hop()
	b.Heartbeat = l.heartbeat()
	b.Backlog = pending - min(pending, sending)
	b.Gone = l.lane.Gone(time.Now())
	b.Receives = l.Spec.IsSite
	if b.After == (envelope.Mark{}) {
		b.Freed = l.Queue.Forgotten()
	}
}

// applicable returns how many of the pushed receipts have had their batches taken off the flight.
func (l *link) applicable() int {
	if n := slices.IndexFunc(
		l.pushed,
		func(p pushed) bool { return l.underWay && p.receipt.End() > l.Queue.Position().Position },
	); n >= 0 {
		return n
	}
	return len(l.pushed)
}

func (l *link) settle(t *loop.Task) error {
	if n := l.applicable(); n > 0 {
		return l.apply(t, n)
	}
	return l.Tasks.Wait(t, 0)
}

func (l *link) apply(t *loop.Task, n int) error {
	receipts := slices.Clone(l.pushed[:n])
	l.pushed = slices.Delete(l.pushed, 0, n)
	defer l.settled()
	return l.Tasks.Do(t, func(ctx context.Context) (err error) {
		for i := 0; i < len(receipts) && err == nil; i++ {
			_, err = l.Queue.Settle(ctx, receipts[i].receiver, &receipts[i].receipt)
		}
		return err
	})
}

func (l *link) settled() {
	if len(l.Queue.Holdings()) == 0 {
		l.lingering = false
		l.failure = nil
	}
	l.account()
	l.Node.Progressed.Notify()
	l.Tasks.Wake.Notify()
}

func (l *link) finish(t *loop.Task) {
	if len(l.pushed) > 0 {
		_ = l.apply(t, len(l.pushed)) // asking makes up for it
	}
	l.closeBudget()
}

func (l *link) needsRound() bool {
	return len(l.Queue.Holdings()) > 0 || l.lane.Left() || l.lane.Suspects() ||
		(!l.met && l.wasForwarded() && len(l.lane.Unmet(l.to.Addresses())) > 0)
}

// wasForwarded reports whether anything has been sent since the start. An idle link sends nothing.
func (l *link) wasForwarded() bool { return l.unasked > 0 }

// ask makes a round when one is due, and the gate permits it.
func (l *link) ask(t *loop.Task) error {
	wait, planned := l.schedule.Wait(time.Now(), l.Queue.HoldsFrom)
	l.wantsToAsk = planned && wait <= 0 && l.needsRound()
	if !l.wantsToAsk {
		switch {
		case !planned:
			return l.Tasks.Wait(t, 0)
		case wait > 0:
			return l.Tasks.Wait(t, wait)
		}
		l.schedule.Begin()
		return nil
	}
	if permits, until := l.Gate.Permits(); !permits {
		return l.Tasks.Wait(t, until)
	}
	l.schedule.Begin()
	defer func() { l.wantsToAsk = false }()
	return l.round(t)
}

func (l *link) round(t *loop.Task) error {
	round := l.lane.NewRound(l.Queue.Holdings(), l.to.Addresses(), !l.met)
	var total replies
	var failure error
	l.met = true
	l.unasked = 0
	for {
		address, fresh, more := round.Next()
		for _, id := range round.Replaced(time.Now()) {
			l.giveUp(id, "a relay with a new data directory answers in place of the one that had them")
		}
		if permits, _ := l.Gate.Permits(); !more || !permits || l.Tasks.Halting() {
			if more {
				l.schedule.Within(time.Now(), 0)
				return nil
			}
			break
		}
		questions := round.Questions()
		a, err := l.askAt(t, address, fresh, questions)
		total.news = total.news || a.news
		total.busy += a.busy
		if err != nil {
			round.Failed()
			failure = errors.Join(failure, err)
			continue
		}
		l.heard(&a.Ack, false)
		round.Answered(a.Receiver, questions, time.Now())
		l.settled()
	}

	now := time.Now()
	end := round.End(now, l.Spec.ResendAfter)
	for _, id := range end.Silent {
		l.giveUp(id, "their receiver has been silent for resend_after, while another answers")
	}
	l.lingering = true
	l.failure = nil
	l.resendAt = time.Time{}
	if end.Unanswered && len(end.Silent) == 0 {
		l.failure = failure
		if failure == nil {
			l.failure = errors.New("another relay answers in its place")
		}
	}
	if end.Within > 0 {
		l.resendAt = now.Add(end.Within)
	}
	l.lane.heard = true
	if l.needsRound() {
		l.schedule.Finished(now, end, total.news, total.busy)
	}
	if l.lane.Suspects() {
		l.askNow()
	}
	l.settled()
	return nil
}

func (l *link) giveUp(receiver, why string) {
	if n := l.Queue.GiveUp(func(h queue.Holding) bool { return h.Receiver == receiver }, 0); n > 0 {
		l.Log.Warn("sending forwarded messages again", "messages", n, "cause", why)
	}
	l.lane.heard = true
	l.lane.notedAt = time.Time{}
	l.settled()
}

// replies is what came of one request for receipts.
type replies struct {
	envelope.Ack
	news bool
	busy time.Duration // on this side
}

func (l *link) askAt(t *loop.Task, address string, fresh bool, questions *ordered.Questions) (replies, error) {
	cursor := l.Queue.Position().Position
	b := &envelope.Batch{From: cursor, To: envelope.Mark{Lane: l.lane.ID(), Position: cursor}, Current: l.lane.Current}
	l.describeSender(b, 0)
	return driver.SubmitApart(l.Tasks.Context(), l.Destination, func(ctx context.Context) (a replies, err error) {
		began := time.Now()
		pages := questions.Pages
		ends := map[queue.Holding]uint64{}
		for h, from := range pages {
			q, more := l.Queue.Query(h, from)
			if q.Len() == 0 {
				pages[h] = ordered.Done
				continue
			}
			b.Queries = append(b.Queries, q)
			if !more {
				ends[h] = q.End
			}
		}
		a.busy = time.Since(began)
		a.Ack, err = l.to.Ask(ctx, address, fresh, b)
		if err != nil {
			return a, err
		}
		for i := range a.Receipts {
			receipt := &a.Receipts[i]
			h := queue.Holding{Receiver: a.Receiver, Lane: receipt.Lane}
			questions.Screen(h, receipt)
			news, err := l.Queue.Settle(ctx, a.Receiver, receipt)
			if err != nil {
				return a, err
			}
			a.news = a.news || news
			pages[h] = receipt.End()
			if receipt.End() == ends[h] {
				pages[h] = ordered.Done
			}
		}
		return a, nil
	}).Await(t)
}

// prefer checks the addresses before the one in use.
func (l *link) prefer(t *loop.Task) error {
	l.prefers = l.to.Prefers()
	if !l.prefers {
		return l.Tasks.Wait(t, 0)
	}
	if wait := l.Spec.Checks.Interval - time.Since(l.checkedAt); wait > 0 {
		return l.Tasks.Wait(t, wait)
	}
	if permits, until := l.Gate.Permits(); !permits {
		return l.Tasks.Wait(t, until)
	}
	l.checkedAt = time.Now()
	if l.Tasks.Do(t, l.to.CheckEarlier) == nil {
		l.Log.Info("an earlier address works again", "target", l.Spec.Address())
	}
	l.account()
	return nil
}

func (l *link) describe() *operate.Link {
	l.account()
	d := &operate.Link{
		Streams:   l.to.Streams(),
		Skew:      l.skew,
		Lingering: l.lingering,
		Failure:   l.failure,
		ResendAt:  l.resendAt,
	}
	d.Cloned = l.lane.Cloned(time.Now())
	d.Ungrouped, d.Balanced = l.lane.Spread(l.to.Addresses())
	if r := l.Spec.Receive; r != nil {
		d.Receive = &api.Receive{Topics: r.Arrival.Topics}
		var err error
		d.Receive.Connected, err = r.State()
		if err != nil && l.Gate.Allows() {
			d.Receive.LastError = err.Error()
		}
	}
	if l.spending != nil {
		d.Spending = new(*l.spending)
	}
	return d
}
