package delivery

import (
	"context"
	"errors"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/loop"
)

func (s *sender) measure(t *loop.Task, from queue.Cursor, to uint64) (*queue.Batch, error) {
	verdicts := s.verdicts()
	return submit(
		s.run.ctx,
		&s.tasks,
		func(ctx context.Context) (*queue.Batch, error) { return s.queue.Measure(ctx, from, to, verdicts) },
	).Await(t)
}

// verify passes over what the receiver already has, if our own journal gives the same hash at its mark.
func (s *sender) verify(t *loop.Task, x *ordered.Exchange) (err error) {
	s.reread()
	var measured *queue.Batch
	if theirs := x.Ack.Previous.Position; theirs <= s.Dir.Messages.Head().Position {
		for s.outlet.readable() < theirs { // a power cut has undone verdicts, and the claims with them
			if err := s.outlet.wait(t, 0); err != nil || s.run.halting {
				return err
			}
		}
		measured, err = s.measure(t, s.queue.Position(), theirs)
		if err != nil {
			return err
		}
	}
	if r := s.core.Verified(x, measured); r.Outcome == ordered.Acknowledge {
		s.acknowledged(measured, &x.Ack)
		return nil
	}
	s.log.Warn(
		"the receiver's mark does not follow from this journal, as after a restore, a copy, or a crash at a failover: sending the whole backlog on a new lane",
	)
	return s.syncLane(t)
}

// rewind goes back for what a receiver has acknowledged and then lost.
func (s *sender) rewind(t *loop.Task, ack envelope.Ack) error {
	s.reread()
	if s.link != nil {
		lost := queue.Holding{Receiver: ack.Receiver, Lane: s.lane.ID()}
		s.queue.GiveUp(func(h queue.Holding) bool { return h == lost }, ack.Previous.Position)
		if ack.Previous.Lane == 0 { // it has gone back to before this lane, and what it lacks of earlier ones must go first
			s.queue.GiveUp(func(h queue.Holding) bool { return h.Receiver == ack.Receiver }, 0)
		}
		return s.resend(t)
	}
	unpin, err := submit(
		s.run.ctx,
		&s.tasks,
		func(context.Context) (func(), error) { return s.Dir.Pin(), nil },
	).Await(t)
	if err != nil {
		return err
	}
	defer unpin()
	from := s.core.RewindTo(ack)
	to := s.queue.Position().Position
	freed, err := submit(
		s.run.ctx,
		&s.tasks,
		func(context.Context) (bool, error) { return s.queue.Freed(from, to) },
	).Await(t)
	if err != nil {
		return err
	}
	gap, err := s.measure(
		t,
		queue.Cursor{Place: journal.Place{Position: min(max(from, s.Dir.Messages.First()), to)}},
		to,
	)
	if err != nil {
		return err
	}
	if freed {
		s.noteLoss()
		s.log.Error("the receiver lost messages that are no longer retained")
	}
	s.log.Warn("the receiver lost messages that it had acknowledged: sending them again", "messages", gap.Count)
	s.queue.Rewind(gap)
	s.core.Rewound(ack)
	s.progressed.Notify()
	return s.syncLane(t)
}

// resend takes a new lane, and queues again what a receiver no longer holds.
func (s *sender) resend(t *loop.Task) error {
	s.core.NewLane()
	s.next = nil
	resent, err := submit(t.Context(), &s.tasks, s.queue.Resend).Await(t)
	if resent.Gone > 0 {
		s.noteLoss()
		s.log.Error("the receiver lost messages whose copies here are gone", "messages", resent.Gone)
	}
	if resent.Queued > 0 {
		s.log.Warn("sending again what the receiver has not settled", "messages", resent.Queued)
	}
	s.link.settled()
	return errors.Join(err, s.syncLane(t))
}

// noteLoss has status warn of the destination, which for a site is its fleet.
func (s *sender) noteLoss() {
	o := s.outlet
	if s.fleet != nil {
		o = s.fleet.outlet
	}
	o.state.Losses.NotRetained = time.Now()
}

func (s *sender) syncLane(t *loop.Task) error {
	s.saveNow()
	return s.do(t, func(context.Context) error { return s.Dir.Messages.Sync() })
}
