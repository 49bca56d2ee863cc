package lease

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/dispatch"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/sink/inbox"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/loop"
)

// An answer is an ack, a nack or an extend. Its results belong to the loop until done is closed. By
// then its changes to the parked store are committed, and the queue's progress waits for a sync.
type answer struct {
	request inbox.Answer
	late    map[inbox.Subject]bool // acknowledged under leases that are no longer out
	count   int
	err     error
	done    chan struct{}
}

var acked = sink.Reply{Outcome: sink.Delivered}

func (in *inboxDriver) refuseAnswers() {
	in.endAnswers(in.answers, errInboxClosed)
	in.answers = nil
}

func (in *inboxDriver) endAnswers(answers []*answer, err error) {
	if len(answers) > 0 {
		in.dispatcher.dest.Queue.Save(journal.Notes{})
	}
	for _, a := range answers {
		a.err = err
		close(a.done)
	}
}

// takeAnswers applies the answers that have come, and stores what they change. It returns those with late acks.
func (in *inboxDriver) takeAnswers(t *loop.Task) (late []*answer, err error) {
	var acks, nacks []*answer
	for _, a := range in.answers {
		in.apply(a)
		switch {
		case len(a.late) > 0:
			late = append(late, a)
		case a.request.Verb == inbox.Ack:
			acks = append(acks, a)
		case a.request.Verb == inbox.Nack:
			nacks = append(nacks, a)
		default:
			close(a.done)
		}
	}
	in.answers = nil
	if len(acks)+len(nacks) == 0 {
		return late, nil
	}
	err = in.settleAll(t)
	in.endAnswers(acks, err) // which must not wait for room to park in
	for err == nil && len(nacks) > 0 && in.dispatcher.core.Unparked() {
		err = in.dispatcher.park(t)
	}
	in.endAnswers(nacks, err)
	return late, err
}

// settleAll commits the changes to parked messages so far, those of a commit that failed included.
func (in *inboxDriver) settleAll(t *loop.Task) (err error) {
	if in.dispatcher.settling != nil {
		err = in.dispatcher.settle(t)
	}
	if err == nil && in.dispatcher.core.Unstored() {
		err = in.dispatcher.settle(t)
	}
	return err
}

func (in *inboxDriver) apply(a *answer) {
	c := dispatch.Conditions{Now: time.Now(), Delay: a.request.Delay}
	reply := acked
	if a.request.Verb == inbox.Nack {
		reply = (sink.Reply{Outcome: sink.Failed, Err: errors.New(cmp.Or(a.request.Error, "the worker sent a nack"))})
		if a.request.Dead {
			reply.Outcome = sink.Refused
		}
	}
	for _, l := range a.request.Leases {
		held, out := in.leases[l.ID]
		switch {
		case !out && a.request.Verb == inbox.Ack:
			if a.late == nil {
				a.late = map[inbox.Subject]bool{}
			}
			a.late[l.Subject] = true
		case !out:
		case held.message.Withdrawn(): // it kept its key waiting only while the worker had it
			if a.request.Verb != inbox.Extend {
				in.dispatcher.core.Release(in.take(l.ID))
			}
		case a.request.Verb == inbox.Extend:
			in.hold(l.ID, held.message, c.Now.Add(a.request.Lease))
			a.count++
		case a.request.Verb == inbox.Release:
			in.dispatcher.core.Release(in.take(l.ID))
			a.count++
		default:
			in.dispatcher.reply(in.take(l.ID), reply, c)
			a.count++
		}
	}
}

// takeLateAcks finishes the messages of leases that ran out or that an earlier run gave, wherever they
// wait now. It finds none that is delivered or dead.
func (in *inboxDriver) takeLateAcks(t *loop.Task, answers []*answer) (err error) {
	if len(answers) == 0 {
		return nil
	}
	for more := true; more && err == nil; {
		for _, a := range answers {
			in.finishLate(a)
		}
		more = in.dispatcher.queueWaits() && in.liesAhead(answers)
		if more { // as after a restart
			err = in.dispatcher.loadQueue(t)
		}
	}
	for _, a := range answers {
		if err == nil {
			err = in.finishLateParked(t, a)
		}
	}
	if err == nil {
		err = in.settleAll(t)
	}
	in.endAnswers(answers, err)
	return err
}

func (in *inboxDriver) liesAhead(answers []*answer) bool {
	from, _ := in.dispatcher.core.ReadFrom()
	for _, a := range answers {
		for s := range a.late {
			if s.Home > from.Position && s.Home <= in.dispatcher.dest.Node.Head.Position {
				return true
			}
		}
	}
	return false
}

// finishLate finishes those of an answer's late acks that are in the window.
func (in *inboxDriver) finishLate(a *answer) {
	if len(a.late) == 0 {
		return
	}
	now := time.Now()
	held := map[*dispatch.Message]uint64{}
	for id, l := range in.leases {
		held[l.message] = id
	}
	for _, m := range in.dispatcher.core.Window() {
		subject := subjectOf(&m.Message)
		switch id, out := held[m]; {
		case !a.late[subject]:
			continue
		case out: // to another worker by now
			in.dispatcher.reply(in.take(id), acked, dispatch.Conditions{Now: now})
		case in.dispatcher.core.Done(m, now):
			in.dispatcher.record(&m.Message, acked, now)
		default:
			continue
		}
		delete(a.late, subject)
		a.count++
	}
}

// finishLateParked finishes those that another worker has given back with a nack.
func (in *inboxDriver) finishLateParked(t *loop.Task, a *answer) error {
	if s := in.dispatcher.dest.Queue.Parked(); len(a.late) == 0 || s.Count[parked.Retrying]+s.Count[parked.Behind] == 0 {
		return nil
	}
	late := maps.Clone(a.late)
	found, err := driver.Submit(t.Context(), in.dispatcher.dest.Tasks, func(ctx context.Context) ([]parked.Message, error) {
		return findParked(ctx, in.dispatcher.dest.Node.Dir.Parked, in.dispatcher.dest.Name, late)
	}).Await(t)
	loaded := in.dispatcher.core.Loaded()
	for i := range found {
		if m := &found[i]; !loaded[m.Ref] {
			in.dispatcher.record(m, acked, time.Now())
			in.dispatcher.core.DoneParked(m)
			a.count++
		}
	}
	return err
}

// findParked returns the waiting messages of some subjects. It scans past near ones, and seeks to far ones.
func findParked(
	ctx context.Context,
	store *parked.Store,
	destination string,
	subjects map[inbox.Subject]bool,
) (found []parked.Message, err error) {
	const near = 256
	var homes []uint64
	for s := range subjects {
		homes = append(homes, s.Home)
	}
	for slices.Sort(homes); len(homes) > 0; {
		passed := 0
		ended := true
		for m, err := range store.Scan(ctx, parked.Cursor{Home: homes[0]}, parked.Only(destination, parked.Retrying, parked.Behind)) {
			if err != nil {
				return nil, err
			}
			next, _ := slices.BinarySearch(homes, m.Home)
			homes = homes[next:]
			passed++
			if len(homes) == 0 || (passed > near && m.Home < homes[0]) {
				ended = false
				break
			}
			if s := subjectOf(&m); subjects[s] {
				delete(subjects, s)
				found = append(found, m)
			}
		}
		if ended {
			break
		}
	}
	return found, nil
}
