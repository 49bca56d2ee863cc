package lease_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink/inbox"
	"github.com/relay/relay/internal/testkit/memfs"
)

func TestAFetchWaitsForAMessage(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		request := inbox.Fetch{Max: 10, Wait: 30 * time.Second, Lease: time.Minute}
		began := time.Now()
		messages, err := r.Engine.Fetch(r.T.Context(), jobs, request)
		require.NoError(t, err)
		assert.Empty(t, messages)
		assert.Equal(t, request.Wait, time.Since(began))

		fetched := make(chan []inbox.Message)
		go func() {
			messages, _ := r.Engine.Fetch(r.T.Context(), jobs, request)
			fetched <- messages
		}()
		assert.Equal(t, 1, r.After(time.Second).Inbox.Fetching)
		r.Accept(job("a", ""))
		assert.Len(t, <-fetched, 1)

		_, err = r.Engine.Fetch(r.T.Context(), "other", request)
		assert.ErrorIs(t, err, api.ErrNotFound)
	})
}

func TestANackedMessageKeepsItsKeyWaiting(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.Accept(job("a1", "a"), job("a2", "a"), job("b", ""))
		first := r.fetch("a1/1", "b/1")
		r.answer(1, nack(10*time.Second), first[0])
		r.answer(1, untried, first[1])
		r.answer(1, ack, r.fetch("b/1")...)
		r.After(9 * time.Second)
		r.fetch()
		r.After(time.Second)
		r.answer(1, ack, r.fetch("a1/2")...)
		r.answer(1, inbox.Answer{Verb: inbox.Nack, Dead: true}, r.fetch("a2/1")...)
		r.expectCounts(0, 2, 1)
	})
}

func TestEachLeaseEndsAtItsOwnTime(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.Accept(job("a", ""), job("b", ""), job("c", ""))
		held := r.fetch("a/1", "b/1", "c/1")
		r.answer(1, extend(2*time.Minute), held[0])
		r.answer(1, extend(time.Second), held[2])
		assert.Equal(t, 2, r.After(2*time.Second).Inbox.Leased)
		assert.Equal(t, 1, r.After(time.Minute).Inbox.Leased)
		r.answer(1, extend(time.Minute), held...)
		assert.Equal(t, 1, r.After(59*time.Second).Inbox.Leased)
		assert.Equal(t, 0, r.After(2*time.Second).Inbox.Leased)
	})
}

func TestADiscardedMessageKeepsItsKeyWaitingUntilItsLeaseEnds(t *testing.T) {
	for name, end := range map[string]func(*rig, []inbox.Message){
		"by an ack":      func(r *rig, held []inbox.Message) { r.answer(0, ack, held...) },
		"by running out": func(r *rig, _ []inbox.Message) { r.After(2 * time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			withInbox(t, nil, func(r *rig) {
				r.Accept(job("a1", "a"), job("a2", "a"))
				held := r.fetch("a1/1")
				r.discard("a1")
				r.answer(0, extend(time.Hour), held...)
				r.fetch()
				end(r, held)
				r.fetch("a2/1")
			})
		})
	}
}

func TestALateAckCounts(t *testing.T) {
	for name, meanwhile := range map[string]func(*rig){
		"while the message waits":     func(*rig) {},
		"while another worker has it": func(r *rig) { r.fetch("a/2") },
		"while it is parked":          func(r *rig) { r.answer(1, nack(time.Hour), r.fetch("a/2")...) },
		"after a restart":             func(r *rig) { r.Restart() },
	} {
		t.Run(name, func(t *testing.T) {
			withInbox(t, nil, func(r *rig) {
				r.Accept(job("a", "k"), job("b", "k"))
				late := r.fetch("a/1")
				r.After(2 * time.Minute)
				meanwhile(r)
				r.answer(0, nack(0), late...)
				r.answer(1, ack, late...)
				r.answer(0, ack, late...)
				r.fetch("b/1")
				r.expectCounts(1, 1, 0)
			})
		})
	}
}

func TestAcksCountAfterAKill(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.acceptMany(9000, 0, nil)
		held := r.takeAll(time.Hour)
		r.Kill()
		r.Start()
		r.answer(9000, ack, held...)
		r.expectCounts(0, 9000, 0)
	})
}

func TestAMessageThatNobodyFetchesExpires(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.Accept(envelope.Envelope{ExpiresIn: time.Minute})
		r.After(62 * time.Second)
		r.expectCounts(0, 0, 1)
	})
}

func TestRetryNowEndsTheDelayOfANack(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.Accept(job("a", ""))
		r.answer(1, nack(time.Hour), r.fetch("a/1")...)
		require.NoError(t, r.Engine.RetryNow(r.T.Context()))
		r.fetch("a/2")
	})
}

// work acts as a worker that makes a number of fetches, and handles each fetch's messages in order. At the message
// "bad" the worker crashes without an answer, and restarts once its leases have run out. work returns the number of
// crashes.
func (r *rig) work(fetches int) (deaths int) {
	for range fetches {
		for _, m := range r.take(100, time.Second) {
			if m.ID == "bad" {
				deaths++
				r.After(2 * time.Second)
				break
			}
			r.answer(1, ack, m)
		}
	}
	return deaths
}

func TestAMessageThatKillsItsWorkerDelaysNoOther(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.Accept(job("bad", ""))
		r.acceptMany(20, 0, nil)
		r.work(25)
		r.expectCounts(1, 20, 0)
	})
}

func TestOnlyAMessageThatKillsItsWorkerRunsOutOfAttempts(t *testing.T) {
	for _, limit := range []int{1, 3} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			withInbox(t, func(s *driver.Spec) { s.Retry.MaxAttempts = limit }, func(r *rig) {
				r.Accept(job("before", ""), job("bad", ""))
				r.acceptMany(20, 0, nil)
				assert.Equal(t, 1+limit, r.work(40), "once in its batch, and then alone")
				r.expectCounts(0, 21, 1)
			})
		})
	}
}

func TestMessagesComeSinglyAfterTheirLeasesRanOut(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.Accept(job("a", ""), job("b", ""))
		r.fetch("a/1", "b/1")
		r.Accept(job("c", ""), job("d", ""))
		r.After(2 * time.Minute)
		r.answer(1, untried, r.fetch("a/1")...)
		r.fetch("a/1")
		r.answer(1, ack, r.fetch("b/1")...)
		r.answer(2, ack, r.fetch("c/1", "d/1")...)

		r.Accept(job("e", ""), job("f", ""))
		r.After(2 * time.Minute)
		r.fetch("e/1", "f/1")
		r.fetch("a/2")
	})
}

func TestAnAckInTimeCountsThoughASlowCommitKeepsItWaiting(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.Accept(job("a", ""), job("b", ""))
		leased := r.take(2, 2*time.Second)
		r.FS.SetHook(func(c memfs.Call) error {
			if c.Op == memfs.OpSync {
				time.Sleep(3 * time.Second)
			}
			return nil
		})
		var workers sync.WaitGroup
		workers.Go(func() { r.answer(1, nack(time.Hour), leased[0]) })
		time.Sleep(time.Second)
		workers.Go(func() { r.answer(1, ack, leased[1]) })

		request := inbox.Fetch{Max: 1, Wait: 30 * time.Second, Lease: time.Minute}
		again, err := r.Engine.Fetch(r.T.Context(), jobs, request)
		workers.Wait()
		r.FS.SetHook(nil)
		require.NoError(t, err)
		assert.Zero(t, len(again), "messages that another worker got")
	})
}
