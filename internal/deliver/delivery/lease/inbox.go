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
	// fetchBytes limits the size of one fetch: no more messages are added once their payloads total this many bytes.
	fetchBytes = 4 << 20
	// runOutCount is the most expired leases that an inbox ends in one step. The limit lets other work on the event
	// loop run in between.
	runOutCount = 1024
)

var (
	errInboxClosed = errors.New("the inbox is stopping, or is being replaced: try again")
	errRanOut      = errors.New("the lease ran out with no ack")
)

// An inboxDriver leases messages to the programs that fetch from an inbox. A fetch is served directly on the event
// loop, without waiting for the destination's task. Only that task ends leases, so no lease ends while the task is
// stopped.
type inboxDriver struct {
	dest *driver.Destination
	feed *feed
	core *dispatch.Dispatcher // the same dispatcher as feed.core

	// lastID is the id of the latest lease. It starts at a random number, so that ids from before a restart are not
	// used again.
	lastID uint64

	fetches   []*fetch // the fetches that are waiting for messages, oldest first
	lastFetch time.Time
	answers   []*answer // the workers' acks, nacks and extends that the task has not applied yet

	// toRestore holds the leases that were saved when the inbox last closed, and are not restored yet. No fetch or
	// answer is served until it is empty.
	toRestore []dispatch.Saved
	noted     bool // set if the journal holds saved leases of this inbox
	finished  bool // set if the inbox's task has stopped, and has not started again
}

// A fetch is a worker's request for messages. Until done is closed, only code on the event loop may use messages and
// err.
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
	// Note the time before applying the workers' acks, and end only the leases that were overdue by then. Applying acks
	// waits for the disk. An ack that arrives during that wait is applied in the next Step, and its lease must not end
	// first.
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
	// Wait for more work. While any lease is active the wait is short, so that the end of a lease is noticed.
	return in.feed.idle(t)
}

// Suspend stops new leases. It never waits for active leases to end. If drain is set, the waiting fetches fail, and the
// active leases are saved in the journal for the next start.
func (in *inboxDriver) Suspend(drain bool) {
	in.feed.suspend(drain)
	if !drain {
		return
	}
	for len(in.fetches) > 0 {
		in.endFetch(in.fetches[0], errInboxClosed)
	}
	if in.finished { // The task has already stopped, so Finish will not run again to close the inbox.
		in.close()
	}
}

func (in *inboxDriver) Finish(t *loop.Task) {
	in.feed.finish(t, func() {
		if in.feed.draining && len(in.toRestore) == 0 {
			// Ignore the error: the workers whose acks, nacks or extends were waiting have already been given it.
			late, _ := in.takeAnswers(t)
			_ = in.takeLateAcks(t, late)
		}
	})
	in.finished = true
	if in.feed.draining {
		in.close()
	}
}

// close fails the workers' acks, nacks and extends that are not applied yet. It then saves the active leases in the
// journal.
func (in *inboxDriver) close() {
	in.endAnswers(in.answers, errInboxClosed)
	in.answers = nil
	// Save the active leases, unless the previously saved leases were never restored. The journal still has those.
	if len(in.toRestore) == 0 {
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

// filling reports whether stored messages may be about to be loaded into memory, where a fetch can get them.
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

// runOut ends the leases that had expired by the given time, up to runOutCount of them.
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
