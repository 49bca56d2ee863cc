package lease_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink/inbox"
	"github.com/relay/relay/internal/store/notekey"
)

// leaseNotes returns the bytes of the journal notes in which an inbox saves its leases when it stops.
func (r *rig) leaseNotes() (bytes int) {
	for _, note := range r.Dir.Messages.Notes(notekey.Leases) {
		bytes += len(note)
	}
	return bytes
}

func TestARestartKeepsLeasesAndKeyOrder(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.Accept(job("a1", "a"), job("a2", "a"), job("b", ""), job("c", ""), job("d", ""))
		held := r.fetch("a1/1", "b/1", "c/1", "d/1")
		r.After(30 * time.Second)
		r.Restart()
		r.Restart()
		r.fetch()
		assert.Zero(t, r.leaseNotes())
		assert.Equal(t, 4, r.After(0).Inbox.Leased)

		r.answer(1, nack(0), held[1])
		r.answer(1, ack, r.fetch("b/2")...)
		r.answer(1, extend(time.Hour), held[0])
		r.answer(1, ack, held[2])
		r.After(29 * time.Second)
		r.fetch()
		r.After(2 * time.Second)
		r.fetch("d/1")
		r.answer(1, ack, held[0])
		r.fetch("a2/1")
	})
}

func TestARestartKeepsTheLeaseOfAParkedMessage(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.Accept(job("a1", "a"), job("a2", "a"), job("a3", "a"))
		r.answer(1, nack(0), r.fetch("a1/1")...)
		retried := r.fetch("a1/2")
		r.Restart()
		r.fetch()
		r.answer(1, ack, retried...)

		behind := r.fetch("a2/1")
		r.Restart()
		r.fetch()
		r.answer(1, nack(0), behind...)
		r.fetch("a2/2")
	})
}

func TestARestartKeepsALeaseFromBeyondTheWindow(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.acceptMany(10_000, 0, func(int) string { return "busy" })
		r.Accept(job("far", "k"), job("next", "k"))
		held := r.fetch("m0/1")
		r.After(3 * time.Second)
		held = append(held, r.fetch("far/1")...)
		r.Restart()
		r.After(3 * time.Second)
		r.fetch()
		r.answer(2, extend(time.Minute), held...)
		r.answer(2, ack, held...)
		r.expectCounts(10_000, 2, 0)
	})
}

func TestARestartKeepsEveryLeaseInAFewBytes(t *testing.T) {
	const n = 20_000
	withInbox(t, nil, func(r *rig) {
		r.acceptMany(n, 0, func(i int) string { return fmt.Sprint(i) })
		held := r.takeAll(time.Hour)
		r.Stop()
		assert.Less(t, r.leaseNotes(), 8*n)
		r.Start()
		r.answer(n, extend(time.Hour), held...)
		r.fetch()
		assert.Zero(t, r.leaseNotes())
	})
}

func TestARestartKeepsTheAttemptsOfMessagesThatWait(t *testing.T) {
	const n = 100
	withInbox(t, nil, func(r *rig) {
		r.acceptMany(n, 0, nil)
		require.Len(t, r.take(n, time.Minute), n)
		for attempt := 1; attempt <= 2; attempt++ {
			r.After(2 * time.Minute)
			r.Restart()
			for i := range n {
				r.fetch(fmt.Sprint("m", i, "/", attempt))
			}
		}
	})
}

func TestALeaseRunsOutWhileTheNodeIsStopped(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.Accept(job("a", ""))
		r.fetch("a/1")
		r.Stop()
		time.Sleep(time.Hour)
		r.Start()
		r.fetch("a/2")
	})
}

func TestALeasedMessageDoesNotExpireAtARestart(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.Accept(envelope.Envelope{ID: "a", ExpiresIn: time.Second})
		held := r.fetch("a/1")
		r.After(2 * time.Second)
		r.Restart()
		r.answer(1, ack, held...)
		r.expectCounts(0, 1, 0)
	})
}

func TestAReloadKeepsLeases(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.Accept(job("a", ""))
		held := r.fetch("a/1")
		r.reload(func(s *driver.Spec) { s.Concurrency = 10 })
		require.ErrorIs(t, r.Configure(), delivery.ErrBacklog)
		r.fetch()
		r.answer(1, extend(time.Hour), held...)
		assert.Zero(t, r.leaseNotes())
	})
}

func TestAnInboxThatIsReplacedLeavesNoLeases(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.Accept(job("a", ""))
		held := r.fetch("a/1")
		app := &application{}
		r.reload(func(s *driver.Spec) { s.Sink = app })
		assert.Len(t, app.called(), 1)
		assert.Zero(t, r.leaseNotes())

		r.reload(func(s *driver.Spec) { s.Sink = inbox.Sink{} })
		r.answer(0, extend(time.Hour), held...)
	})
}
