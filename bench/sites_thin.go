package main

import (
	"crypto/tls"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/transport"
)

// siteTimeout is the default of a link's timeout.
const siteTimeout = 30 * time.Second

// thinFleet measures a secondary to which n thin sites connect over TLS.
func (t *trial) thinFleet(n int) figures {
	hq, invite := t.startFleetOffice(n)
	config := t.pinned(invite.Fragment)
	var taken atomic.Int64
	t.deal(16, n, func(_, i int) {
		site := &thinSite{name: fmt.Sprint("store-", i), taken: &taken}
		site.run(t, uint64(i+1), "https://"+hq.addr, fmt.Sprint("token-", i), config)
	})
	hq.awaitFleet(func(shops, sales api.Destination) bool {
		return shops.Sites.Connected == n && int(sales.Delivered) == n
	})

	send := t.producerOverTLS(hq.addr, invite.Fragment)
	payload := orders(1).collect()[0].data
	sent := 0
	broadcast := func(messages int) {
		for range messages {
			send("", payload)
			sent += n
		}
		t.until(func() bool { return int(taken.Load()) == sent })
		hq.awaitFleet(func(shops, _ api.Destination) bool { return int(shops.Delivered) == sent })
	}
	found := figures{}
	for range 3 {
		found[duration] = max(found[duration], t.clock(func() { broadcast(1) }))
		t.sleep(t.shorten(3 * time.Second))
	}
	broadcast(80) // as in trial.fleet

	found[idleCPU] = hq.idleCPU()
	found[senderPeak] = hq.peakMiB()

	hq.kill()
	killed := time.Now()
	hq.launch()
	send("", payload)
	t.until(func() bool { return int(taken.Load()) == sent+n })
	found[restartTime] = time.Since(killed).Seconds()
	found[senderPeak] = max(found[senderPeak], hq.peakMiB())
	return found
}

// A thinSite is a site without storage, so that the harness can run ten thousand. It uses relay's own end of the link,
// so the secondary sees the same connections, acknowledgements and receipts as from a whole node. It only counts the
// messages that it takes, and reports each as delivered.
type thinSite struct {
	transport.Node // nil: the link calls only Receive and Watch

	name  string
	taken *atomic.Int64 // the messages that all the thin sites have taken

	mu       sync.Mutex
	mark     envelope.Mark
	reported uint64 // the position at which the next pushed receipt starts
}

// run sends one message to the secondary at url, and then receives from it in the background, until the trial ends.
func (s *thinSite) run(t *trial, id uint64, url, token string, config *tls.Config) {
	peers := []transport.Peer{{URL: url, Token: token, Client: transport.NewHTTPClient(nil, config, 1)}}
	subscription := transport.NewHandler(s, transport.Options{}).Subscribe(transport.SubscriptionOptions{
		Arrival: envelope.Arrival{Topics: []string{"orders"}},
		Node:    id,
		Peers:   peers,
		Timeout: siteTimeout,
		Delay:   func(int) time.Duration { return time.Second },
	})
	t.background(func() { subscription.Run(t.ctx, 0, func() {}) })

	var sale envelope.Builder
	sale.Add(&envelope.Envelope{ID: s.name, Topic: "sales", Origin: s.name, Time: time.Now(), Data: []byte("{}")})
	sender := transport.NewSender(transport.SenderOptions{Peers: peers, Timeout: siteTimeout})
	t.cleanup(sender.Close)
	_, err := sender.Send(t.ctx, &envelope.Batch{
		To:        envelope.Mark{Lane: id, Position: 1},
		Blocks:    []envelope.Block{sale.Block()},
		Positions: envelope.Runs{{First: 0, End: 1}},
		Sender:    s.name,
		Node:      id,
		Receives:  true,
	})
	t.check(err)
}

// Receive implements transport.Node.
func (s *thinSite) Receive(b *envelope.Batch, _ string) (envelope.Ack, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ack := envelope.Ack{Receiver: s.name, Previous: s.mark, Taken: b.Follows(s.name, s.mark)}
	if ack.Taken && !b.Empty() {
		s.mark = b.To
		for _, block := range b.Blocks {
			s.taken.Add(int64(block.Count()))
		}
	}
	for _, q := range b.Queries {
		ack.Receipts = append(ack.Receipts, delivered(q.Lane, q.First, q.End))
	}
	return ack, nil
}

// Watch implements transport.Node.
func (s *thinSite) Watch(func()) transport.Watcher { return thinWatcher{s} }

// A thinWatcher reports each message of a thin site as delivered, as soon as the message is acknowledged.
type thinWatcher struct{ *thinSite }

func (thinWatcher) Watch(uint64) {}

func (w thinWatcher) Take(before uint64) envelope.Receipt {
	w.mu.Lock()
	defer w.mu.Unlock()
	from := w.reported
	if before <= from {
		return envelope.Receipt{}
	}
	w.reported = before
	return delivered(w.mark.Lane, from, before)
}

func delivered(lane, from, end uint64) envelope.Receipt {
	return envelope.Receipt{Lane: lane, From: from, Spans: []envelope.Span{{End: end, State: envelope.Delivered}}}
}
