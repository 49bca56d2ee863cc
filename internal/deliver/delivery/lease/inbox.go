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

const (
	// fetchBytes ends a fetch, once its payloads have reached it.
	fetchBytes = 4 << 20
	// runOutCount is how many leases one step ends, so that other work on the loop goes on in between.
	runOutCount = 1024
)

var (
	errInboxClosed = errors.New("the inbox is stopping, or is being replaced: try again")
	errRanOut      = errors.New("the lease ran out with no ack")
)

// An inboxDriver hands its feed's leases to the programs that fetch them. A fetch is served on the loop,
// at once. Only the task ends a lease, so none ends during a halt.
type inboxDriver struct {
	dest *driver.Destination
	feed *feed
	core *dispatch.Dispatcher // the feed's

	lastID uint64 // of a lease; it begins anywhere, so that no id of an earlier run is given again

	fetches   []*fetch // that wait, oldest first
	lastFetch time.Time
	answers   []*answer // that the task has yet to apply

	toRestore []dispatch.Saved // from the last stop; until it is empty, no fetch or answer is served
	noted     bool             // the journal has notes of the leases
	finished  bool             // Finish has run since the last Step
}

// A fetch is a request for messages. Its results belong to the loop until done is closed.
type fetch struct {
	request  inbox.Fetch
	messages []inbox.Message
	err      error
	done     chan struct{}
}

func newInbox(dest *driver.Destination) *inboxDriver {
	f := newFeed(dest)
	in := &inboxDriver{dest: dest, feed: f, core: f.core, lastID: rand.Uint64()}
	in.toRestore = readNotes(dest.Node.Dir.Messages, dest.Name)
	in.noted = len(in.toRestore) > 0
	return in
}

func (in *inboxDriver) Asks() bool    { return false }
func (in *inboxDriver) GateChanged()  {}
func (in *inboxDriver) Configure()    { in.feed.configure() }
func (in *inboxDriver) Hurry()        { in.feed.hurry() }
func (in *inboxDriver) UnderWay() int { return 0 }
func (in *inboxDriver) CancelCalls()  {}

func (in *inboxDriver) Describe(d *operate.Destination) {
	in.feed.describe(d)
	d.Dispatcher.Inbox = &api.Inbox{Leased: in.core.Leased(), Fetching: len(in.fetches)}
	for i := range in.toRestore {
		if in.toRestore[i].Leased {
			d.Dispatcher.Inbox.Leased++
		}
	}
	d.Dispatcher.Runnable = in.core.Runnable() > 0
	if !in.lastFetch.IsZero() {
		d.Dispatcher.Inbox.LastFetch = new(in.lastFetch.UTC())
	}
}

func (in *inboxDriver) Step(t *loop.Task) error {
	in.finished = false
	if in.feed.suspended {
		return in.feed.review(t)
	}
	if len(in.toRestore) > 0 {
		return in.restore(t)
	}
	in.deleteNotes()
	// Answers that come during takeAnswers' commit wait for the next step. Their leases must not run out meanwhile.
	answeredUntil := time.Now()
	late, err := in.takeAnswers(t)
	in.runOut(answeredUntil)
	err = errors.Join(err, in.feed.work(t, in.serveFetches))
	err = errors.Join(err, in.takeLateAcks(t, late))
	if err != nil || len(in.answers) > 0 {
		return err
	}
	if in.core.Overdue(time.Now()) != nil {
		return in.dest.Tasks.Wait(t, time.Millisecond)
	}
	return in.feed.idle(t) // briefly, while any lease is out
}

// Suspend does not wait for the leases, even to drain: they are noted for the next start.
func (in *inboxDriver) Suspend(drain bool) {
	in.feed.suspend(drain)
	if !drain {
		return
	}
	for len(in.fetches) > 0 {
		in.endFetch(in.fetches[0], errInboxClosed)
	}
	if in.finished { // an earlier halt has ended the task
		in.close()
	}
}

func (in *inboxDriver) Finish(t *loop.Task) {
	in.feed.finish(t, func() {
		if in.feed.draining && len(in.toRestore) == 0 {
			late, _ := in.takeAnswers(t) // each has been given its error
			_ = in.takeLateAcks(t, late)
		}
	})
	in.finished = true
	if in.feed.draining {
		in.close()
	}
}

// close refuses the answers that wait, and notes the leases.
func (in *inboxDriver) close() {
	in.endAnswers(in.answers, errInboxClosed)
	in.answers = nil
	if len(in.toRestore) == 0 { // or else the notes of the last stop still stand
		in.writeNotes()
	}
}

func (in *inboxDriver) addFetch(f *fetch) {
	in.fetches = append(in.fetches, f)
	in.lastFetch = time.Now()
	in.serveFetches()
	if in.core.Leased() > 0 || in.feed.hasWork() {
		in.dest.Tasks.Wake.Notify()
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
	if in.feed.suspended || len(in.toRestore) > 0 || in.core.Unstored() || in.feed.update != nil {
		return true
	}
	nextRipe := in.dest.Queue.Parked().NextRipe
	next := driver.Earliest(in.feed.nextReady(parked.Behind), in.feed.nextReady(parked.Retrying), nextRipe)
	if !next.IsZero() && time.Until(next) <= 0 {
		return true
	}
	from, room := in.core.ReadFrom()
	return room && in.dest.Queue.Ahead(from).Position < in.dest.Node.Dir.Messages.Head().Position
}

// serveFetches gives the messages that are ready to the fetches that wait.
func (in *inboxDriver) serveFetches() {
	for len(in.fetches) > 0 && len(in.toRestore) == 0 {
		f := in.fetches[0]
		now := time.Now()
		batch := in.leaseBatch(f.request.Max, now)
		if len(batch) == 0 {
			return
		}
		ends := now.Add(f.request.Lease)
		f.messages = make([]inbox.Message, len(batch))
		for i, m := range batch {
			in.lastID++
			in.core.Grant(m, in.lastID, ends, len(batch) > 1)
			lease := inbox.Lease{ID: in.lastID, Subject: subjectOf(m.Content)}
			f.messages[i] = inbox.Message{Envelope: &m.Content.Envelope, Attempt: m.Content.Attempts, Lease: lease}
		}
		in.endFetch(f, nil)
	}
}

// leaseBatch leases the messages of one fetch.
func (in *inboxDriver) leaseBatch(most int, now time.Time) []*dispatch.Message {
	batch := make([]*dispatch.Message, 0, min(most, in.core.Runnable()))
	bytes := 0
	for len(batch) < most && bytes < fetchBytes {
		m := in.feed.lease(now, len(batch) > 0)
		if m == nil {
			break
		}
		batch = append(batch, m)
		bytes += len(m.Content.Data)
		if m.Alone() {
			break
		}
	}
	return batch
}

func subjectOf(m *parked.Message) inbox.Subject { return inbox.SubjectOf(&m.Envelope, uint64(m.Home)) }

// runOut ends some of the leases that were overdue at a given time.
func (in *inboxDriver) runOut(by time.Time) {
	now := time.Now()
	failure := sink.Reply{Outcome: sink.Failed, Err: errRanOut}
	for range runOutCount {
		m := in.core.Overdue(by)
		if m == nil {
			return
		}
		if m.InBatch() {
			in.core.RanOutInBatch(m)
			in.feed.lastError = errRanOut
		} else {
			in.feed.reply(m, failure, dispatch.Conditions{Now: now, RanOut: true})
		}
	}
}
