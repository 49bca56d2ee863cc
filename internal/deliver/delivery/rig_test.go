package delivery

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/admin/metrics"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/claimlog"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/retry"
	"github.com/relay/relay/transport"
)

// A rig is an engine with one link, in virtual time that begins at midnight, UTC.
type rig struct {
	*Engine
	t    *testing.T
	far  *farEnd
	sent []string

	expiresIn time.Duration // of the messages that it accepts
}

// withLink runs a test on a rig. edit may change the link's spec.
func withLink(t *testing.T, edit func(*Spec), test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, far: &farEnd{born: time.Now(), marks: map[uint64]envelope.Mark{}, state: envelope.Pending}}
		log := slog.New(slog.NewTextHandler(t.Output(), nil))
		dir, err := storage.Open(storage.Options{
			FS:       memfs.New(),
			Path:     "/data",
			IndexDir: t.TempDir(),
			Limits:   storage.Limits{MaxBytes: 1 << 30},
			Logger:   log,
			OnCommit: func() { r.Committed() },
		})
		require.NoError(t, err)
		defer dir.Close()
		claims := dedupe.NewEmbedded(claimlog.New(dir.Claims), time.Hour, 1<<20)
		r.Engine, err = New(Options{
			Name:   "shop",
			Loop:   loop.New(loop.Options{Logger: log, WatchEvery: time.Hour}),
			Dir:    dir,
			Dedupe: claims,
			Events: metrics.New(),
			Logger: log,
			Intake: intake.New(
				dir,
				intake.Identity{Name: "shop", ID: "1", Abandon: claims.Abandon},
			),
			TidyEvery: time.Hour,
		})
		require.NoError(t, err)

		var running sync.WaitGroup
		defer running.Wait()
		loopCtx, stop := context.WithCancel(t.Context())
		defer stop()
		running.Go(func() { _ = r.Loop.Run(loopCtx) })
		spec := &Spec{
			Name:      "hq",
			Sink:      r.far,
			Topics:    []string{"*"},
			Timeout:   10 * time.Second,
			Checks:    gate.Checks{Interval: time.Second, Timeout: time.Second},
			Retry:     retry.Policy{Enabled: true, Initial: time.Second, Max: time.Minute, Multiplier: 2},
			Address:   func() string { return farAddress },
			WireBytes: func() uint64 { return r.far.look().wireBytes },
		}
		if edit != nil {
			edit(spec)
		}
		require.NoError(t, r.Configure(t.Context(), Settings{Destinations: []*Spec{spec}, RetryEnabled: true}))
		defer func() { require.NoError(t, r.Stop(t.Context())) }()
		test(r)
	})
}

// accept stores n messages of a size that do not compress, each in a commit of its own.
func (r *rig) accept(n, size int) {
	for range n {
		e := envelope.Envelope{
			ID:        fmt.Sprint("m", len(r.sent)),
			Topic:     "orders",
			Origin:    "shop",
			Time:      time.Now(),
			ExpiresIn: r.expiresIn,
			Data:      make([]byte, size),
		}
		_, _ = rand.NewChaCha8([32]byte{byte(len(r.sent))}).Read(e.Data)
		require.NoError(r.t, r.Intake.Accept(&e))
		r.sent = append(r.sent, e.ID)
		synctest.Wait()
	}
}

// after lets some time pass, and returns the link's status.
func (r *rig) after(d time.Duration) api.Destination {
	time.Sleep(d)
	synctest.Wait()
	s, err := r.Status(r.t.Context())
	require.NoError(r.t, err)
	return s.Destinations[0]
}

const (
	farAddress = "http://hq"
	roundTrip  = 600 * time.Millisecond
)

// A farEnd is a sink.Forwarder that stands for a stream and its receiver.
type farEnd struct {
	sink.Link // for its traits
	born      time.Time

	mu       sync.Mutex
	listener transport.Listener
	marks    map[uint64]envelope.Mark
	answered chan struct{}  // closed once the latest batch is
	state    envelope.State // of all that it holds
	down     bool
	refuses  string // the id of a message whose batch it refuses once
	seen
}

// seen is what has reached a far end.
type seen struct {
	ids       []string
	lane      uint64
	asked     []time.Time
	wireBytes uint64
}

func (f *farEnd) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
}

func (f *farEnd) look() (s seen) {
	f.change(func() { s = f.seen })
	return s
}

func (f *farEnd) Listen(l transport.Listener) { f.listener = l }
func (f *farEnd) Streams() bool               { return true }
func (f *farEnd) Addresses() []string         { return []string{farAddress} }
func (f *farEnd) Check(context.Context) error { return nil }

func (f *farEnd) Start(_ context.Context, b *envelope.Batch, done func(envelope.Ack, error)) {
	ack, err := f.receive(b)
	before := f.answered
	own := make(chan struct{})
	f.answered = own
	time.AfterFunc(roundTrip, func() {
		if before != nil {
			<-before
		}
		done(ack, err)
		close(own)
	})
}

func (f *farEnd) Ask(_ context.Context, _ string, _ bool, b *envelope.Batch) (envelope.Ack, error) {
	f.change(func() { f.asked = append(f.asked, time.Now()) })
	return f.receive(b)
}

func (f *farEnd) receive(b *envelope.Batch) (envelope.Ack, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var ids []string
	for _, block := range b.Blocks {
		envelopes, _ := new(envelope.Unpacker).Unpack(block)
		for _, e := range envelopes {
			ids = append(ids, e.ID)
		}
		f.wireBytes += uint64(len(block))
	}
	if len(ids) > 0 && ids[0] == f.refuses {
		f.refuses = ""
		return envelope.Ack{}, &transport.SendError{Err: errors.New("it is busy"), Status: 503}
	} else if f.down {
		return envelope.Ack{}, &transport.SendError{Err: errors.New("it is down"), NotSent: true}
	}
	ack := envelope.Ack{Receiver: "hq", Address: farAddress, Previous: f.marks[b.To.Lane], Age: time.Since(f.born)}
	ack.Taken = b.Follows(ack.Receiver, ack.Previous)
	if ack.Taken && !b.Empty() {
		f.marks[b.To.Lane] = b.To
		f.lane = b.To.Lane
		f.ids = append(f.ids, ids...)
	}
	for _, q := range b.Queries {
		ack.Receipts = append(
			ack.Receipts,
			envelope.Receipt{Lane: q.Lane, From: q.First, Spans: []envelope.Span{{End: q.End, State: f.state}}},
		)
	}
	return ack, nil
}
