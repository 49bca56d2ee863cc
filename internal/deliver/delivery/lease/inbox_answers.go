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

// An answer is a worker's ack, nack or extend request. Until done is closed, only code on the event loop may use its
// results. When done is closed, its changes to parked messages are committed, but the queue's progress is not yet
// synced to disk.
type answer struct {
	request inbox.Answer
	late    []inbox.Subject // the messages that the worker acknowledged after their leases had ended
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

// takeAnswers applies the workers' waiting acks, nacks and extends, and stores the changes. It returns the requests
// that contain acks for leases that had already ended. The caller must pass those to takeLateAcks.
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
	in.endAnswers(acks, err) // Finish the acks first: they must not wait for room to park the nacked messages.
	for err == nil && len(nacks) > 0 && in.core.Unparked() {
		err = in.feed.park(t)
	}
	in.endAnswers(nacks, err)
	return late, err
}

// commitUpdates commits all pending changes to parked messages, including the changes from an earlier commit that
// failed.
func (in *inboxDriver) commitUpdates(t *loop.Task) (err error) {
	if in.feed.update != nil {
		err = in.feed.commitUpdate(t)
	}
	if err == nil && in.core.Unstored() {
		err = in.feed.commitUpdate(t)
	}
	return err
}

// apply ends or extends each active lease that a worker's request names. If the request acknowledges a lease that has
// already ended, apply lists the message as acknowledged late, to be looked up afterwards.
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
		// An operator has removed the message. End its lease, so that later messages with the same key can go.
		case m.Withdrawn():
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
