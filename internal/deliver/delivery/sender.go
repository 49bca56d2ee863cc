package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
)

// A sender drives an ordered.Sender: it reads batches, sends them, and moves the cursor.
type sender struct {
	*driver.Destination
	fleet  *fleet // nil unless the destination is a site
	core   *ordered.Sender
	lane   *lane
	traits sink.Traits
	link   *link // nil unless the destination is another relay

	next     *queue.Batch // read, and not yet sent
	readAt   time.Time
	flight   flight
	stepHead uint64 // the journal's, when the step began

	noRoomTo uint64 // a site's expired messages before it could not be parked
	fewer    int    // if set, the most messages in the next batch, since the last was too large for the budget
}

func newSender(o *driver.Destination, f *fleet, l *lane, heartbeat func() time.Duration) *sender {
	settings := ordered.Settings{Traits: o.Spec.Traits(), Timeout: o.Spec.Timeout, Bandwidth: o.Spec.Bandwidth}
	s := &sender{
		Destination: o,
		fleet:       f,
		core:        ordered.New(settings, l.Lane, o.Node.Dir.Messages.Head().Position),
		lane:        l,
		traits:      settings.Traits,
	}
	if to, ok := o.Spec.Sink.(sink.Forwarder); ok {
		s.link = newLink(o, f, to, l, heartbeat)
	}
	return s
}

func (s *sender) situation(b *queue.Batch) ordered.Situation {
	at := ordered.Situation{
		Now: time.Now(), Batch: b, Failures: s.Gate.Failures(), StopWhen: s.Gate.Stopping(), Down: s.Gate.Down(),
		Withdrawn: s.Queue.HasWithdrawn(), AskEvery: s.askEvery(),
	}
	if s.link != nil {
		at.Missing = s.Queue.Missing()
		at.Suspects = s.lane.Suspects()
	}
	return at
}

// askEvery returns how often an idle destination asks its receiver for its mark; zero is never.
func (s *sender) askEvery() time.Duration {
	switch {
	case s.link != nil:
		return s.link.heartbeat()
	case s.traits.MayLose && s.lane.Reaches(s.Node.Dir.Messages.First()):
		return s.Spec.Checks.Interval
	}
	return 0
}

func (s *sender) Asks() bool {
	return s.Spec.Receive != nil || s.askEvery() > 0 || s.Gate.Failures() > 0 ||
		(s.link != nil && (s.link.wantsToAsk || s.link.prefers || s.Queue.Missing()))
}

// finish gives the batches under way their grace.
func (s *sender) Finish(t *loop.Task) {
	for len(s.flight) > 0 && (s.flight[0].done || s.Tasks.Wake.Wait(t, 0) == nil) {
		if s.flight[0].done {
			_ = s.land(t) // at worst, it is in doubt
		}
	}
	s.void()
	if s.fleet != nil {
		delete(s.fleet.sending, s)
		if s.link.latest != nil {
			s.link.latest.Close()
			s.link.latest = s.Queue.Latest()
		}
	}
	if s.link != nil {
		s.link.finish(t)
		s.lane.notedAt = time.Time{}
		s.saveNow()
		s.Unsaved = true
	}
}

func (s *sender) GateChanged() {
	if s.traits.Remote && s.Gate.Forbids() {
		s.flight.cancel()
	}
	if s.link != nil {
		s.link.gateChanged()
	}
}

func (s *sender) Describe(d *operate.Destination) {
	d.Sender = s.core.Trouble()
	if len(s.flight) > 0 {
		d.Oldest = s.flight[0].Batch.Oldest
	} else if s.next != nil {
		d.Oldest = s.next.Oldest
	}
	if s.link != nil {
		d.Link = s.link.describe()
	}
}

func (s *sender) Step(t *loop.Task) error {
	if len(s.flight) > 0 && s.flight[0].done {
		return s.land(t)
	}
	s.stepHead = s.Node.Head.Position
	if s.hasReceipts() {
		return s.link.apply(t, s.link.applicable())
	}
	if s.fleet != nil {
		if err := s.prepare(t); err != nil {
			return err
		}
	}
	if err := s.supersede(t); err != nil {
		return err
	}
	if len(s.flight) > 0 {
		return s.follow(t)
	}
	s.Queue.CatchUp()
	b, err := s.upcoming(t, s.Queue.Position())
	if err != nil {
		return err
	}
	at := s.situation(b)
	switch step, limit := s.core.Next(at); step {
	case ordered.Resend:
		return s.resend(t)
	case ordered.Park:
		return s.park(t, at)
	case ordered.Send:
		return s.exchange(t, b, false)
	case ordered.Ask, ordered.AskIdle:
		return s.exchange(t, nothingAt(s.Queue.Position()), step == ordered.AskIdle)
	case ordered.Pass:
		s.acknowledge(b)
		return nil
	default:
		return s.wait(t, limit)
	}
}

func (s *sender) hasReceipts() bool { return s.fleet != nil && s.link.applicable() > 0 }

// wait does not, if an answer or a commit has come while the step awaited a worker.
func (s *sender) wait(t *loop.Task, limit time.Duration) error {
	if (len(s.flight) > 0 && s.flight[0].done) || s.stepHead != s.Node.Head.Position || s.hasReceipts() {
		return nil
	}
	return s.Destination.Tasks.Wait(t, limit)
}

// follow reads the batch after those under way, and sends it too if the window has room.
func (s *sender) follow(t *loop.Task) error {
	last := s.flight[len(s.flight)-1].Batch
	pipelines := s.link != nil && s.link.to.Streams() && s.core.HasRoom(len(s.flight), s.flight.bytes()) &&
		(s.fleet == nil || s.flight.bytes() < s.fleet.share())
	if s.Gate.Failures() > 0 || s.flight[0].Batch.Count == 0 || (!pipelines && (!last.Full || s.next != nil)) {
		return s.wait(t, 0)
	}
	b, err := s.upcoming(t, last.End)
	switch {
	case err != nil || s.flight[0].done: // during the read
		return err
	case !pipelines:
	case s.core.Follows(s.situation(b)):
		return s.exchange(t, b, false)
	case b.Count == 0 && b.Park.Empty() && b.End.Position > b.From.Position:
		s.flight = append(s.flight, &flying{Exchange: ordered.Exchange{Batch: b}, done: true})
		s.next = nil
		return nil
	}
	return s.wait(t, 0)
}

func nothingAt(at queue.Cursor) *queue.Batch { return &queue.Batch{From: at, End: at} }

// upcoming returns the batch at a cursor, reading it only if the one in hand will not do.
func (s *sender) upcoming(t *loop.Task, from queue.Cursor) (*queue.Batch, error) {
	if s.next != nil && !s.stale(s.next, from) {
		return s.next, nil
	}
	if from.Position >= s.readable() {
		s.next = nil
		return nothingAt(from), nil
	}
	b, err := s.read(from).Await(t)
	s.next = b
	s.readAt = time.Now()
	return b, err
}

func (s *sender) stale(b *queue.Batch, from queue.Cursor) bool {
	grown := s.outgrown(b) && time.Since(s.readAt) >= driver.RereadEvery
	return s.readAt.IsZero() || b.From.Position != from.Position || grown ||
		(b.Count > 0 && s.core.Stopping(s.situation(b), b.From.Position)) || (!b.Expires.IsZero() && !time.Now().Before(b.Expires))
}

// readable also waits for keep: latest, and for a site's queue to be sifted.
func (s *sender) readable() uint64 {
	to := min(s.Destination.Readable(), s.Queue.Sifted(s.Spec.Topics))
	if s.link != nil && s.link.latest != nil {
		return min(to, s.link.latest.Position())
	}
	return to
}

func (s *sender) outgrown(b *queue.Batch) bool { return !b.Full && b.End.Position < s.readable() }

// reread has the next step read its batch anew.
func (s *sender) reread() { s.readAt = time.Time{} }

func (s *sender) read(from queue.Cursor) *loop.Future[*queue.Batch] {
	r := s.NewRead(from)
	r.To = s.readable()
	r.Lane = s.lane.ID()
	r.Form = queue.Records
	r.DeadLetter = s.core.DeadLetter(s.situation(nil), from.Position)
	r.Bytes, r.Count = s.core.Limits(s.link != nil && s.link.to.Streams())
	if s.Pace != nil {
		r.Count = min(r.Count, s.Pace.Burst())
	}
	if s.traits.Forwards {
		r.Form = queue.Blocks
	}
	if s.link != nil && s.link.spending != nil && s.link.spending.Left() > 0 {
		r.Bytes = min(r.Bytes, s.link.spending.BatchBytes(s.flight.bytes()))
	}
	if s.fewer > 0 {
		r.Count = min(r.Count, s.fewer)
		s.fewer = 0
	}
	r.Expired = from.Position < s.noRoomTo
	if s.fleet != nil {
		return driver.Submit(s.Tasks.Context(), s.Tasks, s.fleet.reader(s, r))
	}
	return driver.Submit(s.Tasks.Context(), s.Tasks, func(ctx context.Context) (*queue.Batch, error) { return s.Queue.Read(ctx, r) })
}

// supersede applies keep: latest to the records that have come since.
func (s *sender) supersede(t *loop.Task) error {
	if s.link == nil || s.link.latest == nil {
		return nil
	}
	s.link.latest.Trim()
	var sent uint64
	if n := len(s.flight); n > 0 {
		sent = s.flight[n-1].Batch.End.Position
	}
	to := min(s.Node.Head.Position, s.Queue.Sifted(s.Spec.Topics))
	doubt := s.core.Trouble().Doubt
	for ; s.link.latest.Position() < to && !s.Tasks.Halting(); s.Node.Progressed.Notify() {
		n, err := driver.Submit(
			t.Context(),
			s.Tasks,
			func(ctx context.Context) (int, error) { return s.link.latest.Advance(ctx, to, sent, doubt) },
		).Await(t)
		if err != nil {
			return err
		}
		if n > 0 {
			s.reread()
		}
	}
	return nil
}

func (s *sender) park(t *loop.Task, at ordered.Situation) error {
	b := at.Batch
	err := s.Commit(t, &b.Park)
	if err != nil || b.Park.InDoubt { // which changes the skip hash
		s.reread()
	}
	// A broadcast that one site parks frees nothing while another is away, so no wait would make room.
	if s.fleet != nil && errors.Is(err, storage.ErrFull) && b.From.Position >= s.noRoomTo {
		s.noRoomTo = b.End.Position
		return nil
	}
	if err != nil {
		return err
	}
	b.Park = (queue.Change{})
	if s.core.Parked(at) {
		s.Gate.RetryNow()
	}
	return nil
}

func (s *sender) acknowledge(b *queue.Batch) {
	s.Queue.Acknowledge(b)
	if s.next == b {
		s.next = nil
	}
	s.Node.Progressed.Notify()
}

// exchange sends a batch if the gate, the budget and the rate allow it, and otherwise waits for a change.
func (s *sender) exchange(t *loop.Task, b *queue.Batch, idle bool) error {
	if open, _ := s.Gate.Open(); !open || s.Tasks.Halting() {
		if s.next != nil && (s.outgrown(s.next) || !s.next.Expires.IsZero()) {
			return s.wait(t, driver.RereadEvery)
		}
		if s.link != nil && s.link.spending != nil {
			s.reread() // under the next period's budget
		}
		return s.wait(t, 0)
	}
	if affordable, err := s.afford(t, b); !affordable {
		return err
	}
	if wait := s.Throttle(b.Count); wait > 0 {
		return s.wait(t, wait)
	}
	s.launch(
		&flying{
			Exchange: ordered.Exchange{
				Batch:    b,
				Request:  s.request(b),
				Idle:     idle,
				Failures: s.Gate.Failures(),
				Began:    time.Now(),
			},
		},
	)
	return nil
}

func (s *sender) request(b *queue.Batch) *envelope.Batch {
	r := s.core.Request(b)
	if s.link == nil {
		return r
	}
	sending := uint64(b.Count)
	for _, f := range s.flight {
		sending += uint64(f.Batch.Count)
		if f.Request != nil {
			r.After = f.Request.To
		}
	}
	s.link.describeSender(r, sending)
	if len(s.flight) == 0 && len(s.Queue.Holdings()) > 0 {
		s.lane.Introduce(r)
	}
	return r
}

// saveNow notes the lane and the cursor together.
func (s *sender) saveNow() {
	notes := journal.Notes{}
	s.lane.note(notes, s.Name)
	s.Queue.Save(notes)
}
