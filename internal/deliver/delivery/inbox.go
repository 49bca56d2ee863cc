package delivery

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/dispatch"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/sink/inbox"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/loop"
)

// fetchBytes ends a fetch, once its payloads have reached it.
const fetchBytes = 4 << 20

var (
	errInboxClosed = errors.New("the inbox is stopping, or is being replaced: try again")
	errRanOut      = errors.New("the lease ran out with no ack")
)

// An inboxDriver hands its dispatcher's leases to the programs that fetch them. A fetch is served on
// the loop, at once. Only the task ends a lease, so none ends during a halt; see inbox_answers.go.
type inboxDriver struct {
	*dispatcher

	leases  map[uint64]lease
	lastID  uint64    // it begins anywhere, so that no lease of an earlier run is taken for one of this
	firstUp time.Time // no lease runs out before it

	fetches   []*fetch // that wait, oldest first
	lastFetch time.Time
	answers   []*answer // that the task has yet to apply
}

type lease struct {
	message *dispatch.Message
	ends    time.Time
}

// A fetch is a request for messages. Its results belong to the loop until done is closed.
type fetch struct {
	inbox.Fetch
	messages []inbox.Message
	err      error
	done     chan struct{}
}

func newInbox(o *outlet) *inboxDriver {
	return &inboxDriver{dispatcher: newDispatcher(o), leases: map[uint64]lease{}, lastID: rand.Uint64()}
}

func (in *inboxDriver) underWay() int { return 0 }
func (in *inboxDriver) cancelCalls()  {}

func (in *inboxDriver) describe(d *operate.Destination) {
	in.dispatcher.describe(d)
	d.Dispatcher.Inbox = &api.Inbox{Leased: len(in.leases), Fetching: len(in.fetches)}
	d.Dispatcher.Runnable = in.core.Runnable() > 0
	if !in.lastFetch.IsZero() {
		d.Dispatcher.Inbox.LastFetch = new(in.lastFetch.UTC())
	}
}

func (in *inboxDriver) step(t *loop.Task) error {
	if in.suspended {
		return in.review(t)
	}
	late, err := in.takeAnswers(t)
	in.runOut()
	err = errors.Join(err, in.work(t, in.dispatch))
	err = errors.Join(err, in.takeLateAcks(t, late))
	if err != nil || len(in.answers) > 0 {
		return err
	}
	return in.idle(t) // briefly, while any lease is out
}

// suspend does not wait for the leases, even to drain: an ack that comes after a restart still counts.
func (in *inboxDriver) suspend(drain bool) {
	in.dispatcher.suspend(drain)
	if !drain {
		return
	}
	for len(in.fetches) > 0 {
		in.endFetch(in.fetches[0], errInboxClosed)
	}
	if in.run == nil {
		in.refuseAnswers()
	}
}

func (in *inboxDriver) finish(t *loop.Task) {
	if in.draining {
		late, _ := in.takeAnswers(t) // each has been given its error
		_ = in.takeLateAcks(t, late)
	}
	in.flush(t)
	if in.draining {
		in.refuseAnswers()
	}
}

func (in *inboxDriver) addFetch(f *fetch) {
	in.fetches = append(in.fetches, f)
	in.lastFetch = time.Now()
	in.dispatch()
	if in.core.Leased() > 0 || in.hasWork() {
		in.wake.Notify()
	}
}

func (in *inboxDriver) endFetch(f *fetch, err error) {
	if i := slices.Index(in.fetches, f); i >= 0 {
		in.fetches = slices.Delete(in.fetches, i, i+1)
		in.lastFetch = time.Now()
		f.err = err
		close(f.done)
	}
}

// filling reports whether stored messages may be on their way to the window.
func (in *inboxDriver) filling() bool {
	from, room := in.core.ReadFrom()
	next := earliest(in.nextReady(parked.Behind), in.nextReady(parked.Retrying), in.queue.Parked().NextRipe)
	return in.suspended || in.core.Unstored() || in.settling != nil || (!next.IsZero() && time.Until(next) <= 0) ||
		(room && in.queue.Ahead(from).Position < in.Dir.Messages.Head().Position)
}

// dispatch serves the fetches that wait.
func (in *inboxDriver) dispatch() {
	for len(in.fetches) > 0 {
		f := in.fetches[0]
		now := time.Now()
		f.messages = slices.Grow(f.messages, min(f.Max, in.core.Runnable()))
		for bytes := 0; len(f.messages) < f.Max && bytes < fetchBytes; {
			m := in.lease(now)
			if m == nil {
				break
			}
			in.lastID++
			bytes += len(m.Data)
			in.hold(in.lastID, m, now.Add(f.Lease))
			f.messages = append(
				f.messages,
				inbox.Message{
					Envelope: &m.Envelope,
					Attempt:  m.Attempts,
					Lease:    inbox.Lease{ID: in.lastID, Subject: subjectOf(&m.Message)},
				},
			)
		}
		if len(f.messages) == 0 {
			return
		}
		in.endFetch(f, nil)
	}
}

func subjectOf(m *parked.Message) inbox.Subject { return inbox.SubjectOf(&m.Envelope, m.Home) }

func (in *inboxDriver) hold(id uint64, m *dispatch.Message, until time.Time) {
	in.leases[id] = lease{m, until}
	in.firstUp = earliest(in.firstUp, until)
}

// runOut ends the leases whose time is over.
func (in *inboxDriver) runOut() {
	now := time.Now()
	if in.firstUp.IsZero() || now.Before(in.firstUp) {
		return
	}
	var over []uint64
	in.firstUp = time.Time{}
	for id, l := range in.leases {
		if now.Before(l.ends) {
			in.firstUp = earliest(in.firstUp, l.ends)
		} else {
			over = append(over, id)
		}
	}
	slices.Sort(over)
	for _, id := range over {
		in.reply(
			in.take(id),
			sink.Reply{Outcome: sink.Failed, Err: errRanOut},
			dispatch.Conditions{Now: now, RanOut: true},
		)
	}
}

// take forgets a lease, and returns its message.
func (in *inboxDriver) take(id uint64) *dispatch.Message {
	m := in.leases[id].message
	delete(in.leases, id)
	return m
}
