package fleet_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink/relay"
	"github.com/relay/relay/internal/testkit/enginetest"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/internal/testkit/memnet"
	"github.com/relay/relay/transport"
)

// soon is the longest time that the fleet's background task may take to act on a change.
const soon = 3 * time.Second

// A rig is a test secondary with one destination, "shops", that sends to sites. The sites open real streams to it, over
// an in-memory network.
type rig struct {
	*enginetest.Rig
	invites *invites
	network *memnet.Network
}

// withFleet runs a test on a secondary that has invited the sites s0, s1 and so on. edit may change the destination's
// settings and the engine's options.
func withFleet(t *testing.T, sites int, edit func(*driver.Spec, *enginetest.Options), test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		invited := &invites{}
		for i := range sites {
			invited.add(fmt.Sprint("s", i))
		}
		spec := enginetest.Spec("shops", relay.Sites{})
		spec.Sites = []string{"s*"}
		options := enginetest.Options{Specs: []*driver.Spec{spec}, Invites: invited, TidyEvery: time.Second}
		if edit != nil {
			edit(spec, &options)
		}
		r := &rig{Rig: enginetest.Start(t, options), invites: invited, network: memnet.New()}
		t.Cleanup(r.network.Close)
		test(r)
	})
}

type invites struct {
	mu    sync.Mutex
	names []string
}

func (i *invites) Invited(bool) ([]string, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.names, nil
}

func (i *invites) add(name string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.names = slices.Sorted(slices.Values(append([]string{name}, i.names...)))
}

func (i *invites) revoke(name string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.names = slices.DeleteFunc(slices.Clone(i.names), func(other string) bool { return other == name })
}

// site returns the status of the named site, as `relay sites` shows it.
func (r *rig) site(name string) api.Site {
	synctest.Wait()
	all, err := r.Engine.Sites(r.T.Context())
	require.NoError(r.T, err)
	i := slices.IndexFunc(all, func(s api.Site) bool { return s.Name == name })
	require.GreaterOrEqual(r.T, i, 0, "no site %s", name)
	return all[i]
}

func (r *rig) forget(name string) {
	_, _, err := r.Engine.ForgetSite(r.T.Context(), name, true, func() error {
		r.invites.revoke(name)
		return nil
	})
	require.NoError(r.T, err)
}

// readsDuring lets the time d pass, and returns how many file reads the node made meanwhile.
func (r *rig) readsDuring(d time.Duration) int64 {
	var reads atomic.Int64
	r.FS.SetHook(func(c memfs.Call) error {
		if c.Op == memfs.OpRead {
			reads.Add(1)
		}
		return nil
	})
	defer r.FS.SetHook(nil)
	time.Sleep(d)
	return reads.Load()
}

// headOffice adapts the test's delivery engine to transport.Sites, so that sites can open streams to it.
type headOffice struct{ rig *rig }

func (h headOffice) Addressable(m *envelope.Envelope) error { return h.rig.Engine.Addressable(m) }
func (h headOffice) Attach(stream *transport.Downlink)      { h.rig.Engine.Attach(stream) }

func (h headOffice) AdmitSite(name string) (string, time.Duration, error) {
	timeout, err := h.rig.Engine.AdmitSite(name)
	return "hq", timeout, err
}

// connect opens a stream on which s receives the given topics, as the site with the given name. The stream stays open
// until leave is called or the test ends.
func (r *rig) connect(name string, s *shop, topics ...string) (leave func()) {
	listener, err := r.network.Listen("hq:0")
	require.NoError(r.T, err)
	origin := func(context.Context) string { return name }
	handler := transport.NewHandler(nil, transport.Options{Sites: headOffice{r}, Origin: origin})
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	client := &http.Client{Transport: &http.Transport{DialContext: r.network.Dial}}
	subscription := transport.NewHandler(s, transport.Options{}).Subscribe(transport.SubscriptionOptions{
		Arrival: envelope.Arrival{Destination: "up", Topics: topics},
		Node:    1,
		Peers:   []transport.Peer{{URL: "http://" + listener.Addr().String(), Client: client}},
		Timeout: 10 * time.Second,
		Delay:   func(int) time.Duration { return time.Hour },
	})

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = server.Serve(listener) })
	running.Go(func() { subscription.Run(ctx, 0, func() {}) })
	leave = sync.OnceFunc(func() {
		cancel()
		_ = server.Close()
		running.Wait()
		handler.Close(context.Background())
		time.Sleep(soon)
	})
	r.T.Cleanup(leave)
	time.Sleep(soon)
	return leave
}

// A shop is a fake site that receives messages. It keeps its messages and marks when it disconnects and connects again.
type shop struct {
	transport.Node // nil, because a stream calls only the methods that shop defines
	born           time.Time

	mu    sync.Mutex
	marks map[uint64]envelope.Mark
	state envelope.State // the state that its receipts give for every message
	ids   []string
}

func newShop(state envelope.State) *shop {
	return &shop{born: time.Now(), marks: map[uint64]envelope.Mark{}, state: state}
}

func (s *shop) received() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ids
}

func (s *shop) setState(state envelope.State) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = state
}

func (s *shop) Watch(func()) transport.Watcher { return silentWatcher{} }

func (s *shop) Receive(b *envelope.Batch, _ string) (envelope.Ack, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ack := envelope.Ack{Receiver: "shop", Previous: s.marks[b.To.Lane], Age: time.Since(s.born)}
	ack.Taken = b.Follows(ack.Receiver, ack.Previous)
	if ack.Taken && !b.Empty() {
		s.marks[b.To.Lane] = b.To
		for _, block := range b.Blocks {
			messages, err := block.Unpack(nil)
			if err != nil {
				return ack, err
			}
			for i := range messages {
				s.ids = append(s.ids, messages[i].Clone().ID)
			}
		}
	}
	for _, q := range b.Queries {
		receipt := envelope.Receipt{Lane: q.Lane, From: q.First}
		receipt.Add(q.End, s.state)
		ack.Receipts = append(ack.Receipts, receipt)
	}
	return ack, nil
}

type silentWatcher struct{}

func (silentWatcher) Watch(uint64)                 {}
func (silentWatcher) Take(uint64) envelope.Receipt { return envelope.Receipt{} }

func (headOffice) NoteNoUpgrade(string) {}
