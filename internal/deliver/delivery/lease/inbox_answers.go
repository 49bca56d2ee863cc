package lease

import (
	"cmp"
	"errors"
	"time"

	"github.com/relay/relay/internal/deliver/dispatch"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/sink/inbox"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/loop"
)

// An answer is an ack, a nack or an extend. Its results belong to the loop until done is closed. By
// then its changes to the parked store are committed, and the queue's progress waits for a sync.
type answer struct {
	request inbox.Answer
	late    []inbox.Subject // acknowledged under leases that are no longer out
	count   int
	err     error
	done    chan struct{}
}

var acked = sink.Reply{Outcome: sink.Delivered}

func (in *inboxDriver) endAnswers(answers []*answer, err error) {
	if len(answers) > 0 {
		in.dest.Queue.Save(journal.Notes{})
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
	err = in.commitUpdates(t)
	in.endAnswers(acks, err) // which must not wait for room to park in
	for err == nil && len(nacks) > 0 && in.core.Unparked() {
		err = in.feed.park(t)
	}
	in.endAnswers(nacks, err)
	return late, err
}

// commitUpdates commits the changes to parked messages so far, those of a commit that failed included.
func (in *inboxDriver) commitUpdates(t *loop.Task) (err error) {
	if in.feed.update != nil {
		err = in.feed.commitUpdate(t)
	}
	if err == nil && in.core.Unstored() {
		err = in.feed.commitUpdate(t)
	}
	return err
}

// apply ends or extends the leases of an answer that are out. It keeps the other acks as late ones.
func (in *inboxDriver) apply(a *answer) {
	c := dispatch.Conditions{Now: time.Now(), Delay: a.request.Delay}
	reply := acked
	if a.request.Verb == inbox.Nack {
		reply = sink.Reply{Outcome: sink.Failed, Err: errors.New(cmp.Or(a.request.Error, "the worker sent a nack"))}
		if a.request.Dead {
			reply.Outcome = sink.Refused
		}
	}
	verb := a.request.Verb
	for _, l := range a.request.Leases {
		switch m := in.core.Granted(l.ID, routing.Location(l.Home)); {
		case m == nil:
			if verb == inbox.Ack {
				a.late = append(a.late, l.Subject)
			}
		case m.Withdrawn(): // it kept its key waiting only while the worker had it
			if verb != inbox.Extend {
				in.core.Cancel(m)
			}
		case verb == inbox.Extend:
			in.core.Extend(m, c.Now.Add(a.request.Lease))
			a.count++
		case verb == inbox.Untried:
			in.core.Cancel(m)
			a.count++
		default:
			in.feed.reply(m, reply, c)
			a.count++
		}
	}
}
