package transport

import (
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
)

// A fullNode is a fake receiver that can be set to have no room. It then refuses every batch with messages, but still
// passes health checks and answers empty batches.
type fullNode struct {
	fakeNode
	full    atomic.Bool
	refused atomic.Int32
}

func (n *fullNode) Receive(b *envelope.Batch, origin string) (envelope.Ack, error) {
	if n.full.Load() && !b.Empty() {
		n.refused.Add(1)
		return envelope.Ack{}, ErrUnavailable
	}
	return n.fakeNode.Receive(b, origin)
}

// onEachCarrier runs a test in virtual time, once with a stream and once with POSTs. The sender has three peers, and
// prefers the first.
func onEachCarrier(t *testing.T, test func(t *testing.T, s *Sender, nodes []*fullNode)) {
	for carrier, postOnly := range map[string]bool{"post": true, "stream": false} {
		t.Run(carrier, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				options := SenderOptions{Timeout: 10 * time.Second, PostOnly: postOnly, PreferFirst: true}
				var nodes []*fullNode
				for _, url := range []string{"http://a", "http://b", "http://c"} {
					n := &fullNode{}
					nodes = append(nodes, n)
					dial := servePipes(t, &http.Server{Handler: NewHandler(n, Options{})})
					client := &http.Client{Transport: &http.Transport{DialContext: dial}}
					options.Peers = append(options.Peers, Peer{URL: url, Client: client})
				}
				s := NewSender(options)
				test(t, s, nodes)
				s.Close()
				time.Sleep(time.Minute) // let the handlers' timers end before the test does
			})
		})
	}
}

// deliver sends a batch until it succeeds, at most ten times, with a health check after each failure. It returns the
// address of the peer that took the batch, and the number of failures.
func deliver(t *testing.T, s *Sender) (address string, failures int) {
	for ; failures < 10; failures++ {
		ack, err := s.Send(t.Context(), batchOf(1))
		if err == nil {
			return ack.Address, failures
		}
		require.NoError(t, s.Check(t.Context()))
		// Ask for the mark with an empty batch. Its success must not reset the peer's count of refused batches.
		_, err = s.Send(t.Context(), &envelope.Batch{})
		require.NoError(t, err)
	}
	return "nobody", failures
}

func TestPreferFirstLeavesHealthyPeersThatRefuseBatches(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, s *Sender, nodes []*fullNode) {
		nodes[0].full.Store(true)
		nodes[1].full.Store(true)
		address, failures := deliver(t, s)
		assert.Equal(t, "http://c", address)
		assert.Equal(t, 2*failoverAfter, failures)

		nodes[1].full.Store(false)
		nodes[2].full.Store(true)
		address, _ = deliver(t, s)
		assert.Equal(t, "http://b", address, "when all have refused, each gets its turn")
	})
}

func TestPreferFirstReturnsWhenABatchWorks(t *testing.T) {
	onEachCarrier(t, func(t *testing.T, s *Sender, nodes []*fullNode) {
		nodes[0].full.Store(true)
		deliver(t, s)
		for range 60 {
			time.Sleep(time.Second)
			require.Error(t, s.CheckEarlier(t.Context()), "health alone brings no return")
			require.Equal(t, "http://b", s.Target())
			address, failures := deliver(t, s)
			require.Equal(t, "http://b", address)
			require.Zero(t, failures, "a refused trial is no failure of the link")
		}
		assert.Less(t, nodes[0].refused.Load(), int32(10), "trials back off")

		nodes[0].full.Store(false)
		time.Sleep(15 * time.Second)
		_ = s.CheckEarlier(t.Context())
		address, _ := deliver(t, s)
		assert.Equal(t, "http://a", address)
		assert.False(t, s.Prefers())
	})
}

func TestAFailedTrialByPOSTLeavesThatPeersCarrierAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := &fullNode{}
		first.full.Store(true)
		handler := NewHandler(first, Options{})
		var repaired atomic.Bool
		proxy := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !repaired.Load() {
				r.Header.Del("Upgrade")
			}
			handler.ServeHTTP(w, r)
		})
		options := SenderOptions{Timeout: 10 * time.Second, PreferFirst: true}
		for i, h := range []http.Handler{proxy, NewHandler(&fullNode{}, Options{})} {
			client := &http.Client{Transport: &http.Transport{DialContext: servePipes(t, &http.Server{Handler: h})}}
			options.Peers = append(options.Peers, Peer{URL: []string{"http://a", "http://b"}[i], Client: client})
		}
		s := NewSender(options)
		tryFirst := func(after time.Duration) (address string) {
			time.Sleep(after)
			_ = s.CheckEarlier(t.Context())
			address, _ = deliver(t, s)
			return address
		}
		deliver(t, s)
		require.Equal(t, "http://b", tryFirst(2*postAfterRefusal))

		repaired.Store(true)
		first.full.Store(false)
		require.Equal(t, "http://a", tryFirst(time.Minute))
		assert.True(t, s.Streams(), "no POST to this peer has worked")
		s.Close()
		time.Sleep(time.Minute) // let the handlers' timers end before the test does
	})
}
