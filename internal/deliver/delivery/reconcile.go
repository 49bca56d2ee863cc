package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/loop"
)

func (s *sender) measure(t *loop.Task, from queue.Cursor, to uint64) (*queue.Batch, error) {
	verdicts := s.Verdicts()
	return driver.Submit(
		s.Tasks.Context(),
		s.Tasks,
		func(ctx context.Context) (*queue.Batch, error) { return s.Queue.Measure(ctx, from, to, verdicts) },
	).Await(t)
}

// verify passes over what the receiver already has, if our own journal gives the same hash at its mark.
func (s *sender) verify(t *loop.Task, x *ordered.Exchange) (err error) {
	s.reread()
	var measured *queue.Batch
	if theirs := x.Ack.Previous.Position; theirs <= s.Node.Dir.Messages.Head().Position {
		for s.Destination.Readable() < theirs { // a power cut has undone verdicts, and the claims with them
			if err := s.Destination.Tasks.Wait(t, 0); err != nil || s.Tasks.Halting() {
				return err
			}
		}
		measured, err = s.measure(t, s.Queue.Position(), theirs)
		if err != nil {
			return err
		}
	}
	if r := s.core.Verified(x, measured); r.Outcome == ordered.Acknowledge {
		s.acknowledged(measured, &x.Ack)
		return nil
	}
	s.Log.Warn(
		"the receiver's mark does not follow from this journal, as after a restore, a copy, or a crash at a failover: sending the whole backlog on a new lane",
	)
	return s.syncLane(t)
}

// rewind goes back for what a receiver has acknowledged and then lost.
func (s *sender) rewind(t *loop.Task, ack envelope.Ack) error {
	s.reread()
	if s.link != nil {
		s.lane.FoundBehind(ack.Receiver, time.Now())
		s.lane.notedAt = time.Time{}
		s.link.askNow()
		return s.resend(t)
	}
	unpin, err := driver.Submit(
		s.Tasks.Context(),
		s.Tasks,
		func(context.Context) (func(), error) { return s.Node.Dir.Pin(), nil },
	).Await(t)
	if err != nil {
		return err
	}
	defer unpin()
	from := s.core.RewindTo(ack)
	to := s.Queue.Position().Position
	freed, err := driver.Submit(
		s.Tasks.Context(),
		s.Tasks,
		func(context.Context) (bool, error) { return s.Queue.Freed(from, to) },
	).Await(t)
	if err != nil {
		return err
	}
	gap, err := s.measure(
		t,
		queue.Cursor{Place: journal.Place{Position: min(max(from, s.Node.Dir.Messages.First()), to)}},
		to,
	)
	if err != nil {
		return err
	}
	if freed {
		s.noteLoss()
		s.Log.Error("the receiver lost messages that are no longer retained")
	}
	s.Log.Warn("the receiver lost messages that it had acknowledged: sending them again", "messages", gap.Count)
	s.Queue.Rewind(gap)
	s.core.Rewound(ack)
	s.Node.Progressed.Notify()
	return s.syncLane(t)
}

// resend takes a new lane, and queues again what a receiver no longer holds.
func (s *sender) resend(t *loop.Task) error {
	s.core.NewLane()
	s.next = nil
	resent, err := driver.Submit(t.Context(), s.Tasks, s.Queue.Resend).Await(t)
	if resent.Gone > 0 {
		s.noteLoss()
		s.Log.Error("the receiver lost messages whose copies here are gone", "messages", resent.Gone)
	}
	if resent.Queued > 0 {
		s.Log.Warn("sending again what the receiver has not settled", "messages", resent.Queued)
	}
	s.link.settled()
	return errors.Join(err, s.syncLane(t))
}

// noteLoss has status warn of the destination, which for a site is its fleet.
func (s *sender) noteLoss() {
	o := s.Destination
	if s.fleet != nil {
		o = s.fleet.Destination
	}
	o.State.Losses.NotRetained = time.Now()
}

func (s *sender) syncLane(t *loop.Task) error {
	s.saveNow()
	return s.Tasks.Do(t, func(context.Context) error { return s.Node.Dir.Messages.Sync() })
}
