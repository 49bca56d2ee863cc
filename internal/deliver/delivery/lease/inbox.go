package lease

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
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
	dispatcher *dispatcher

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
	request  inbox.Fetch
	messages []inbox.Message
	err      error
	done     chan struct{}
}

func newInbox(o *driver.Destination) *inboxDriver {
	return &inboxDriver{dispatcher: newDispatcher(o), leases: map[uint64]lease{}, lastID: rand.Uint64()}
}

func (in *inboxDriver) Asks() bool    { return false }
func (in *inboxDriver) GateChanged()  {}
func (in *inboxDriver) Configure()    { in.dispatcher.configure() }
func (in *inboxDriver) Hurry()        { in.dispatcher.hurry() }
func (in *inboxDriver) UnderWay() int { return 0 }
func (in *inboxDriver) CancelCalls()  {}

func (in *inboxDriver) Describe(d *operate.Destination) {
	in.dispatcher.describe(d)
	d.Dispatcher.Inbox = &api.Inbox{Leased: len(in.leases), Fetching: len(in.fetches)}
	d.Dispatcher.Runnable = in.dispatcher.core.Runnable() > 0
	if !in.lastFetch.IsZero() {
		d.Dispatcher.Inbox.LastFetch = new(in.lastFetch.UTC())
	}
}

func (in *inboxDriver) Step(t *loop.Task) error {
	if in.dispatcher.suspended {
		return in.dispatcher.review(t)
	}
	late, err := in.takeAnswers(t)
	in.runOut()
	err = errors.Join(err, in.dispatcher.work(t, in.dispatch))
	err = errors.Join(err, in.takeLateAcks(t, late))
	if err != nil || len(in.answers) > 0 {
		return err
	}
	return in.dispatcher.idle(t) // briefly, while any lease is out
}

// Suspend does not wait for the leases, even to drain: an ack that comes after a restart still counts.
func (in *inboxDriver) Suspend(drain bool) {
	in.dispatcher.suspend(drain)
	if !drain {
		return
	}
	for len(in.fetches) > 0 {
		in.endFetch(in.fetches[0], errInboxClosed)
	}
	if !in.dispatcher.dest.Tasks.Running() {
		in.refuseAnswers()
	}
}

func (in *inboxDriver) Finish(t *loop.Task) {
	if in.dispatcher.draining {
		late, _ := in.takeAnswers(t) // each has been given its error
		_ = in.takeLateAcks(t, late)
	}
	in.dispatcher.flush(t)
	if in.dispatcher.draining {
		in.refuseAnswers()
	}
}

func (in *inboxDriver) addFetch(f *fetch) {
	in.fetches = append(in.fetches, f)
	in.lastFetch = time.Now()
	in.dispatch()
	if in.dispatcher.core.Leased() > 0 || in.dispatcher.hasWork() {
		in.dispatcher.dest.Tasks.Wake.Notify()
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
	from, room := in.dispatcher.core.ReadFrom()
	next := driver.Earliest(in.dispatcher.nextReady(parked.Behind), in.dispatcher.nextReady(parked.Retrying), in.dispatcher.dest.Queue.Parked().NextRipe)
	return in.dispatcher.suspended || in.dispatcher.core.Unstored() || in.dispatcher.settling != nil || (!next.IsZero() && time.Until(next) <= 0) ||
		(room && in.dispatcher.dest.Queue.Ahead(from).Position < in.dispatcher.dest.Node.Dir.Messages.Head().Position)
}

// dispatch serves the fetches that wait.
func (in *inboxDriver) dispatch() {
	for len(in.fetches) > 0 {
		f := in.fetches[0]
		now := time.Now()
		f.messages = slices.Grow(f.messages, min(f.request.Max, in.dispatcher.core.Runnable()))
		for bytes := 0; len(f.messages) < f.request.Max && bytes < fetchBytes; {
			m := in.dispatcher.lease(now)
			if m == nil {
				break
			}
			in.lastID++
			bytes += len(m.Data)
			in.hold(in.lastID, m, now.Add(f.request.Lease))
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
	in.firstUp = driver.Earliest(in.firstUp, until)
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
			in.firstUp = driver.Earliest(in.firstUp, l.ends)
		} else {
			over = append(over, id)
		}
	}
	slices.Sort(over)
	for _, id := range over {
		in.dispatcher.reply(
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
