// Package enginetest runs a delivery.Engine on a filesystem in memory, in virtual time. It is for testing the drivers,
// the packages that send messages to each kind of destination. Those tests must be in a separate _test package to avoid
// an import cycle, because the engine imports every driver.
package enginetest

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/admin/metrics"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/delivery"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/claimlog"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/retry"
)

// Name is the name of the node that a Rig runs, and so the origin of its messages.
const Name = "shop"

// Options are the settings with which a Rig starts its engine.
type Options struct {
	Specs   []*driver.Spec
	Invites sites.Invites  // needed only if a destination has sites
	Limits  storage.Limits // if zero, the data directory may hold 1 GiB, and keeps no history of webhook calls
	// TidyEvery is how often the engine does its maintenance. Zero means every hour, which is rare enough for a test to
	// let days of virtual time pass quickly.
	TidyEvery time.Duration

	Claims dedupe.Store // dedupe's store; if nil, the claims are kept in the data directory
}

// A Rig runs a delivery.Engine for a test. Its virtual clock starts at midnight, UTC.
type Rig struct {
	T      *testing.T
	Engine *delivery.Engine // the running engine; each restart replaces it
	Dir    *storage.Dir     // the engine's data directory
	Intake *intake.Intake   // accepts new messages into the engine's journal
	FS     *memfs.FS        // holds the data directory; Rig.Kill replaces it with a copy for the next start
	Sent   []string         // the ids of the messages accepted so far

	// Starting, if set, is called at each start, before the engine is given its destinations.
	Starting func()

	options  Options
	indexDir string
	shutDown func() // stops the event loop, and closes the data directory
}

// Spec returns the settings for a destination that takes every topic. After a failure, the destination waits a second
// before it retries. The wait doubles after each further failure, up to a minute.
func Spec(name string, to sink.Sink) *driver.Spec {
	return &driver.Spec{
		Name:      name,
		Sink:      to,
		Topics:    []string{"*"},
		Timeout:   10 * time.Second,
		Checks:    gate.Checks{Interval: time.Second, Timeout: time.Second},
		Retry:     retry.Policy{Enabled: true, Initial: time.Second, Max: time.Minute, Multiplier: 2},
		Address:   func() string { return "http://" + name },
		WireBytes: func() uint64 { return 0 },
	}
}

// Run starts a Rig inside synctest.Test, which gives it virtual time, and calls the given function with the Rig. If the
// destinations' settings contain channels, timers or the current time, those must be created inside synctest.Test too.
// In that case, call synctest.Test yourself, and use Start.
func Run(t *testing.T, options Options, test func(*Rig)) {
	synctest.Test(t, func(t *testing.T) { test(Start(t, options)) })
}

// Start starts a Rig, which is stopped when the test ends. Call it inside synctest.Test.
func Start(t *testing.T, options Options) *Rig {
	if options.Limits.MaxBytes == 0 {
		options.Limits.MaxBytes = 1 << 30
	}
	if options.TidyEvery == 0 {
		options.TidyEvery = time.Hour
	}
	r := &Rig{T: t, FS: memfs.New(), options: options, indexDir: t.TempDir()}
	t.Cleanup(r.Stop)
	r.Start()
	return r
}

// Start starts the engine again after Stop or Kill, with the destinations that it had last.
func (r *Rig) Start() { require.NoError(r.T, r.StartWith(r.options.Specs...)) }

// StartWith starts the engine with the given destinations. It returns an error if the engine refuses their settings.
// The Rig must be stopped even after such an error.
func (r *Rig) StartWith(specs ...*driver.Spec) error {
	log := slog.New(slog.NewTextHandler(r.T.Output(), nil))
	var engine *delivery.Engine
	dir, err := storage.Open(storage.Options{
		FS:       r.FS,
		Path:     "/data",
		IndexDir: r.indexDir,
		Limits:   r.options.Limits,
		Logger:   log,
		OnCommit: func() { engine.Committed() },
	})
	require.NoError(r.T, err)
	claims := r.options.Claims
	if claims == nil {
		claims = dedupe.NewEmbedded(claimlog.New(dir.Claims), time.Hour, 1<<20)
	}
	r.Dir = dir
	nodeDeduper := deduper.New(claims, "", dir.Messages, dir.Receipts)
	hooks := intake.Hooks{Abandon: claims.Abandon, Preview: nodeDeduper.Preview}
	r.Intake = intake.New(dir, intake.Identity{Name: Name, ID: "1"}, hooks)
	events := loop.New(loop.Options{Logger: log, WatchEvery: time.Hour})
	engine, err = delivery.New(delivery.Options{
		Name:      Name,
		Loop:      events,
		Dir:       dir,
		Intake:    r.Intake,
		Dedupe:    claims,
		Deduper:   nodeDeduper,
		Invites:   r.options.Invites,
		Events:    metrics.New(),
		Logger:    log,
		TidyEvery: r.options.TidyEvery,
	})
	require.NoError(r.T, err)

	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = events.Run(ctx)
	}()
	r.Engine = engine
	r.shutDown = func() {
		cancel()
		<-ended
		_ = dir.Close() // ignore the error, because Close always fails after Rig.Kill
		r.shutDown = nil
	}
	if r.Starting != nil {
		r.Starting()
	}
	return r.Configure(specs...)
}

// stopGrace is how long Rig.Stop waits for sends that are in progress.
const stopGrace = time.Minute

// Stop stops the engine cleanly, unless it is stopped already.
func (r *Rig) Stop() {
	if r.shutDown == nil {
		return
	}
	defer r.shutDown()
	ctx, cancel := context.WithTimeout(context.Background(), stopGrace)
	defer cancel()
	require.NoError(r.T, r.Engine.Stop(ctx))
}

// Kill ends the engine as SIGKILL would: nothing more is written, and what has been written stays.
func (r *Rig) Kill() {
	synctest.Wait()
	r.FS = r.FS.Kill()
	r.shutDown()
}

// CutPower ends the engine as a power cut would: every write that was not synced is lost.
func (r *Rig) CutPower() {
	synctest.Wait()
	r.FS = r.FS.Crash(memfs.KeepNone)
	r.shutDown()
}

// Restart stops the engine cleanly, and starts it again.
func (r *Rig) Restart() {
	r.Stop()
	r.Start()
}

// Configure replaces the running engine's destinations with specs, as a reload of the config would.
func (r *Rig) Configure(specs ...*driver.Spec) error {
	err := r.Engine.Configure(r.T.Context(), delivery.Settings{Destinations: specs, RetryEnabled: true})
	if err == nil {
		r.options.Specs = specs
	}
	return err
}

// Accept stores messages in one commit, and waits until the engine is idle. It fills in the fields that are
// empty: the ids "m0", "m1" and so on, the topic "orders", the origin and the time.
func (r *Rig) Accept(messages ...envelope.Envelope) {
	r.fillIn(messages)
	batch := r.Intake.Begin()
	batch.Add(messages)
	require.NoError(r.T, batch.Commit())
	synctest.Wait()
}

func (r *Rig) fillIn(messages []envelope.Envelope) {
	for i := range messages {
		m := &messages[i]
		m.ID = cmp.Or(m.ID, fmt.Sprint("m", len(r.Sent)))
		m.Topic = cmp.Or(m.Topic, "orders")
		m.Origin = cmp.Or(m.Origin, Name)
		m.Time = cmp.Or(m.Time, time.Now())
		r.Sent = append(r.Sent, m.ID)
	}
}

// AcceptEach stores n messages, each in its own commit. Each payload has the given size in bytes, and does not
// compress.
func (r *Rig) AcceptEach(n, size int) {
	for range n {
		r.Accept(envelope.Envelope{Data: Noise(len(r.Sent), size)})
	}
}

// Noise returns bytes that do not compress. The same seed gives the same bytes.
func Noise(seed, size int) []byte {
	var key [32]byte
	binary.LittleEndian.PutUint64(key[:], uint64(seed))
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(data)
	return data
}

// Status waits until the engine is idle, and returns its status.
func (r *Rig) Status() api.Status {
	synctest.Wait()
	status, err := r.Engine.Status(r.T.Context())
	require.NoError(r.T, err)
	return status
}

// After lets some time pass, and returns the status of the first destination.
func (r *Rig) After(d time.Duration) api.Destination {
	time.Sleep(d)
	return r.Status().Destinations[0]
}
