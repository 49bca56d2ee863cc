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

// takeLateAcks finishes the messages of leases that ran out or that a crash ended, wherever those messages
// wait now. It finds none that is delivered or dead.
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

// liesAhead reports whether a late ack is for a record that has not been read yet, as after a crash.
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

// finishInWindow applies those of an answer's late acks whose messages are in the window.
func (in *inboxDriver) finishInWindow(a *answer) {
	now := time.Now()
	before := len(a.late)
	a.late = slices.DeleteFunc(a.late, func(s inbox.Subject) bool { return in.finishSubject(s, now) })
	a.count += before - len(a.late)
}

// finishSubject finishes one message in the window, and reports whether it found that.
func (in *inboxDriver) finishSubject(s inbox.Subject, now time.Time) bool {
	for m := range in.core.WithHome(routing.Location(s.Home)) {
		if m.Withdrawn() || subjectOf(m.Content) != s {
			continue
		}
		if m.Leased() { // to another worker by now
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

// finishParked applies the late acks of messages that another worker has given back with a nack.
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

// findParked returns the parked messages with some homes that are retrying, or are behind their key.
func (in *inboxDriver) findParked(t *loop.Task, homes []routing.Location) ([]parked.Message, error) {
	store := in.dest.Node.Dir.Parked
	match := parked.Only(in.dest.Name, parked.Retrying, parked.Behind)
	job := func(ctx context.Context) ([]parked.Message, error) { return scanHomes(ctx, store, match, homes) }
	return driver.Submit(t.Context(), in.dest.Tasks, job).Await(t)
}

// scanHomes returns the matching messages that have some homes. It scans on to a home that is near, and
// begins a new scan for a home that is far.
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
