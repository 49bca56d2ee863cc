package relay

import (
	"context"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/testkit/memnet"
	"github.com/relay/relay/transport"
)

// The rules that a Link shares with the other sinks are tested in package sink.

// A headOffice is a fake secondary that accepts every site, and passes the site's stream to the test.
type headOffice chan *transport.Downlink

func (headOffice) Addressable(*envelope.Envelope) error            { return nil }
func (headOffice) AdmitSite(string) (string, time.Duration, error) { return "hq", time.Minute, nil }
func (h headOffice) Attach(stream *transport.Downlink)             { h <- stream }

// A shop is a fake site. It answers every batch, and never sends receipts by itself.
type shop struct {
	transport.Node // This interface is nil. A stream calls only the methods that shop defines.
}

func (shop) Watch(func()) transport.Watcher { return silentWatcher{} }

func (shop) Receive(*envelope.Batch, string) (envelope.Ack, error) {
	return envelope.Ack{Receiver: "shop"}, nil
}

type silentWatcher struct{}

func (silentWatcher) Watch(uint64)                 {}
func (silentWatcher) Take(uint64) envelope.Receipt { return envelope.Receipt{} }

// connect makes the site "store-1" open a stream. The stream stays open until the returned function is called or the
// test ends.
func connect(t *testing.T) (stream *transport.Downlink, leave func()) {
	network := memnet.New()
	listener, err := network.Listen("hq:0")
	require.NoError(t, err)
	streams := make(headOffice, 1)
	origin := func(context.Context) string { return "store-1" }
	handler := transport.NewHandler(nil, transport.Options{Sites: streams, Origin: origin})
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	client := &http.Client{Transport: &http.Transport{DialContext: network.Dial}}
	subscription := transport.NewHandler(shop{}, transport.Options{}).Subscribe(transport.SubscriptionOptions{
		Arrival: envelope.Arrival{Destination: "up", Topics: []string{"*"}},
		Node:    1,
		Peers:   []transport.Peer{{URL: "http://" + listener.Addr().String(), Client: client}},
		Timeout: time.Minute,
		Delay:   func(int) time.Duration { return time.Hour },
	})

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = server.Serve(listener) })
	running.Go(func() { subscription.Run(ctx, 0, func() {}) })
	t.Cleanup(func() {
		_ = server.Close()
		running.Wait()
		handler.Close(context.Background())
		time.Sleep(time.Minute) // let the timers that close connections finish
	})
	return <-streams, func() {
		cancel()
		time.Sleep(time.Minute)
	}
}

type deafListener struct{}

func (deafListener) Pushed(string, envelope.Receipt) {}
func (deafListener) Cut()                            {}

func TestClosingASiteLeavesItsStreamToTheOtherDestinations(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream, _ := connect(t)
		closed := &Site{Downlink: stream}
		open := &Site{Downlink: stream}
		closed.Listen(deafListener{})
		require.NoError(t, closed.Close())

		assert.NoError(t, open.Check(t.Context()))
		assert.Equal(t, []string{"store-1"}, open.Addresses())
		empty := &envelope.Batch{To: envelope.Mark{Lane: 7}, Sender: "hq"}
		ack, err := open.Ask(t.Context(), "any address", true, empty)
		require.NoError(t, err)
		assert.Equal(t, "shop", ack.Receiver)
	})
}

func TestASiteFailsItsCheckOnceItsStreamHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream, leave := connect(t)
		site := &Site{Downlink: stream}
		require.NoError(t, site.Check(t.Context()))
		leave()
		assert.Error(t, site.Check(t.Context()))
		assert.NoError(t, site.Close(), "it never had a listener")
	})
}

func (headOffice) NoteNoUpgrade(string) {}
