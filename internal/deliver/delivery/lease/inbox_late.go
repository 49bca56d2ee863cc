package lease

import (
	"context"
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/dispatch"
	"github.com/relay/relay/internal/sink/inbox"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/loop"
)

// takeLateAcks applies late acks: acks for leases that have expired, or that were lost in a crash. It marks each such
// message as delivered, whether the message is now in memory, in the queue or parked. An ack for a message that is
// already delivered or dead has no effect.
func (in *inboxDriver) takeLateAcks(t *loop.Task, answers []*answer) (err error) {
	if len(answers) == 0 {
		return nil
	}
	for err == nil {
		for _, a := range answers {
			in.finishInWindow(a)
		}
		if !in.feed.queueWaits() || !in.liesAhead(answers) {
			break
		}
		err = in.feed.loadQueue(t)
	}
	for _, a := range answers {
		if err == nil {
			err = in.finishParked(t, a)
		}
	}
	if err == nil {
		err = in.commitUpdates(t)
	}
	in.endAnswers(answers, err)
	return err
}

// liesAhead reports whether any ack for a lease that has ended refers to a record that has not been read from the queue
// yet. That can happen after a crash.
func (in *inboxDriver) liesAhead(answers []*answer) bool {
	from, _ := in.core.ReadFrom()
	for _, a := range answers {
		for _, s := range a.late {
			home := routing.Location(s.Home)
			if !home.Before(from.Position) && home.Before(in.dest.Node.Head.Position) {
				return true
			}
		}
	}
	return false
}

// finishInWindow applies the acks that came after their leases had ended, for the messages that are in the dispatcher's
// memory. It removes the applied acks from the request's list of late acks.
func (in *inboxDriver) finishInWindow(a *answer) {
	now := time.Now()
	before := len(a.late)
	a.late = slices.DeleteFunc(a.late, func(s inbox.Subject) bool { return in.finishSubject(s, now) })
	a.count += before - len(a.late)
}

// finishSubject marks the message that s identifies as delivered, if the message is in the dispatcher's memory. It
// reports whether it did so.
func (in *inboxDriver) finishSubject(s inbox.Subject, now time.Time) bool {
	for m := range in.core.WithHome(routing.Location(s.Home)) {
		if m.Withdrawn() || subjectOf(m.Content) != s {
			continue
		}
		// Another worker has leased the message since the acknowledged lease ended. End that newer lease too.
		if m.Leased() {
			in.feed.reply(m, acked, dispatch.Conditions{Now: now})
			return true
		}
		if in.core.Done(m, now) {
			in.feed.record(m.Content, acked, now)
			return true
		}
	}
	return false
}

// finishParked applies the acks that came after their leases had ended, for the messages that are now parked, as after
// another worker's nack.
func (in *inboxDriver) finishParked(t *loop.Task, a *answer) error {
	summary := in.dest.Queue.Parked()
	if len(a.late) == 0 || summary.Count[parked.Retrying]+summary.Count[parked.Behind] == 0 {
		return nil
	}
	var homes []routing.Location
	wanted := map[inbox.Subject]bool{}
	for _, s := range a.late {
		homes = append(homes, routing.Location(s.Home))
		wanted[s] = true
	}
	found, err := in.findParked(t, homes)
	for i := range found {
		m := &found[i]
		subject := subjectOf(m)
		if wanted[subject] && !in.core.IsLoaded(m.Ref) {
			delete(wanted, subject)
			in.feed.record(m, acked, time.Now())
			in.core.DoneParked(m)
			a.count++
		}
	}
	return err
}

// findParked returns the parked messages whose original journal positions are in homes. It finds only messages that
// wait for a retry, or for an earlier message with the same key.
func (in *inboxDriver) findParked(t *loop.Task, homes []routing.Location) ([]parked.Message, error) {
	store := in.dest.Node.Dir.Parked
	match := parked.Only(in.dest.Name, parked.Retrying, parked.Behind)
	job := func(ctx context.Context) ([]parked.Message, error) { return scanHomes(ctx, store, match, homes) }
	return driver.Submit(t.Context(), in.dest.Tasks, job).Await(t)
}

// scanHomes returns the parked messages that satisfy match, and whose Home (original journal position) is in homes. It
// continues one scan while the next wanted position is near, and starts a new scan to jump to a distant position.
func scanHomes(
	ctx context.Context, store *parked.Store, match parked.Match, homes []routing.Location,
) ([]parked.Message, error) {
	const near = 256
	var found []parked.Message
	slices.Sort(homes)
	for more := len(homes) > 0; more; {
		more = false
		passed := 0
		for m, err := range store.Scan(ctx, parked.Cursor{Home: homes[0]}, match) {
			if err != nil {
				return nil, err
			}
			next, wanted := slices.BinarySearch(homes, m.Home)
			homes = homes[next:]
			passed++
			if wanted {
				found = append(found, m)
			} else if len(homes) == 0 || passed > near {
				more = len(homes) > 0
				break
			}
		}
	}
	return found, nil
}
