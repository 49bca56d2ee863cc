// Package node wires a config into a running relay. Both roles are this one node.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/admin/metrics"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/delivery"
	"github.com/relay/relay/internal/node/migrate"
	"github.com/relay/relay/internal/store/claimlog"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/transport"
)

// ErrConfig is wrapped by the errors of Open and Run that a change of the config would cure.
var ErrConfig = errors.New("bad config")

// How long requests, and calls to webhooks, get to finish at a stop.
const (
	requestGrace = 1500 * time.Millisecond
	callGrace    = 3750 * time.Millisecond
)

// Env is the world around a node, which tests replace.
type Env struct {
	FS     vfs.FS
	Dial   transport.DialFunc
	Listen func(addr string) (net.Listener, error)
	Stdout io.Writer

	Logger  *slog.Logger
	Level   *slog.LevelVar // if set, a reload sets it
	Version string
	Load    func() (*config.Config, error) // reads the config again, for a reload

	// IndexDir is where the parked store keeps its index, always on the real filesystem. Empty: in
	// the data directory.
	IndexDir string
	// TidyEvery is how often the node gives back space. Zero: every second.
	TidyEvery time.Duration
}

// System returns the real filesystem, network and stdout.
func System() Env {
	return Env{
		FS: vfs.OS{}, Dial: new(net.Dialer).DialContext, Stdout: os.Stdout,
		Listen: func(addr string) (net.Listener, error) {
			// Idle connections have time limits, and keep-alive packets would be billed on a metered link.
			return (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", addr)
		},
	}
}

// A Node is one relay.
type Node struct {
	*delivery.Engine

	env      Env
	log      *slog.Logger
	role     config.Role
	started  time.Time
	loop     *loop.Loop
	metrics  *metrics.Metrics
	dir      *storage.Dir
	intake   *intake.Intake
	redis    io.Closer // dedupe's client, if any
	closers  []io.Closer
	link     transport.Handler
	producer listener
	admin    listener
	sources  sources
	inbound  atomic.Pointer[webhooks]

	mu     iolock.Mutex // one reload at a time
	config *config.Config

	// Writers hold mu too. A stop cannot wait for mu, since a reload may be waiting on a frozen Redis.
	destinationsMu sync.Mutex
	destinations   []*destination
}

// Open locks the data directory, recovers it, and binds both ports. The caller must then call Run.
func Open(cfg *config.Config, env Env) (*Node, error) {
	n := &Node{env: env, role: cfg.Role, config: cfg, metrics: metrics.New(), started: time.Now()}
	n.log = cmp.Or(env.Logger, slog.New(slog.DiscardHandler))
	n.loop = loop.New(loop.Options{Logger: n.log, WatchEvery: cfg.Loop.WatchEvery, StallAfter: cfg.Loop.StallAfter})
	err := n.openEngine(cfg)
	if err == nil {
		err = n.openListeners(cfg)
	}
	if err != nil {
		n.closeClients()
		_ = n.close()
		return nil, err
	}
	return n, nil
}

func (n *Node) openEngine(cfg *config.Config) (err error) {
	n.dir, err = storage.Open(storage.Options{
		FS: n.env.FS, Path: cfg.DataDir, IndexDir: n.env.IndexDir, Limits: storageLimits(cfg), Logger: n.log,
		OnCommit: func() { n.Committed() }, OnSync: n.metrics.Synced,
	})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, n.dir)
	if err := migrate.Dir(n.dir); err != nil {
		return fmt.Errorf("cannot upgrade data directory %s: %w", cfg.DataDir, err)
	}
	self := identity(n.dir.Messages, cfg.Name)
	claims, err := n.openDedupe(cfg.Dedupe, self.ID)
	if err != nil {
		return err
	}
	name := self.Name
	group := cmp.Or(cfg.Dedupe.Group, self.Name)
	self.Group = xxhash.Sum64String(self.ID) | 1
	if claims.Traits().Shared {
		self.Group = xxhash.Sum64String(group) | 1
	}
	nodeDeduper := deduper.New(claims, group, n.dir.Messages, n.dir.Receipts)
	n.intake = intake.New(n.dir, self, intake.Hooks{
		Abandon:  claims.Abandon,
		FindSite: func(name string) error { return n.FindSite(name) },
		Preview:  nodeDeduper.Preview,
	})
	n.producer.invites = secure.NewInvites(n.env.FS, invitesFile(cfg), n.log)
	n.Engine, err = delivery.New(delivery.Options{
		Name: name, Loop: n.loop, Dir: n.dir, Intake: n.intake, Invites: n.producer.invites,
		Dedupe: claims, Deduper: nodeDeduper, Events: n.metrics, Logger: n.log, TidyEvery: n.env.TidyEvery,
	})
	return err
}

func (n *Node) openDedupe(cfg config.Dedupe, directory string) (dedupe.Store, error) {
	if cfg.Redis == "" {
		return dedupe.NewEmbedded(claimlog.NewNoted(n.dir.Claims, n.dir.Messages), cfg.TTL, int64(cfg.MaxMemory)), nil
	}
	client, err := n.redisClient(cfg.Redis, n.env.Dial, cfg.TLS)
	if err != nil {
		return nil, fmt.Errorf("%w: dedupe.redis: %w", ErrConfig, err)
	}
	n.redis = client
	return dedupe.NewRedis(client, cfg.TTL, dedupe.WithDirectory(directory)), nil
}

func storageLimits(cfg *config.Config) storage.Limits {
	s := cfg.Storage
	return storage.Limits{MaxBytes: int64(s.MaxBytes), MinFree: int64(s.MinFree), Retain: s.Retain, History: s.History}
}

// leaveDamageBehind begins a new segment after a start that has met damage. Call it once every part of the node has
// noted what it doubts. The next start then does not read the damage, and so does not doubt newer messages too.
func (n *Node) leaveDamageBehind() {
	if n.dir.Messages.RecoveredPastDamage() {
		_ = n.dir.Messages.Roll() // the journal reports a failure, and its next write tries again
	}
}

// Run serves until ctx ends, and then closes the node.
func (n *Node) Run(ctx context.Context) error {
	loopCtx, stopLoop := context.WithCancel(context.WithoutCancel(ctx))
	var wg sync.WaitGroup
	wg.Go(func() { _ = n.loop.Run(loopCtx) })

	n.mu.Lock()
	cfg := n.config
	err := n.configure(loopCtx, cfg)
	n.mu.Unlock()
	if err == nil {
		n.leaveDamageBehind()
		n.dir.CheckAtStart(ctx)
		n.log.Info(
			"relay is running",
			"role",
			n.role,
			"name",
			n.Name(),
			"listen",
			n.Addr().String(),
			"admin",
			n.AdminAddr().String(),
			"data_dir",
			cfg.DataDir,
		)
		err = n.serve(ctx)
	}

	n.sources.stop()
	stopLoop()
	n.closeClients() // which ends any call that a frozen Redis holds
	wg.Wait()
	return errors.Join(err, n.close())
}

func (n *Node) serve(ctx context.Context) (err error) {
	failed := make(chan error, 2)
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, l := range []*listener{&n.producer, &n.admin} {
		wg.Go(func() { failed <- l.server.Serve(l.socket) })
	}
	select {
	case <-ctx.Done():
	case err = <-failed:
	}

	n.log.Info("stopping")
	n.intake.StopWaiting()
	requests, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestGrace)
	defer cancel()
	calls, cancel := context.WithTimeout(context.WithoutCancel(ctx), callGrace)
	defer cancel()
	var stopping sync.WaitGroup
	stopping.Go(n.sources.stop)
	stopping.Go(func() { n.producer.shutdown(requests) })
	stopping.Go(func() { n.admin.shutdown(requests) })
	_ = n.Stop(calls) // what is still under way is sent again at the next start
	stopping.Wait()
	return err
}

func (n *Node) closeClients() {
	if n.redis != nil {
		_ = n.redis.Close()
	}
	n.destinationsMu.Lock()
	defer n.destinationsMu.Unlock()
	for _, d := range n.destinations {
		d.closeClients()
	}
}

func (n *Node) close() (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, d := range n.destinations {
		d.closeClients() // of any that a reload added during the stop
		d.close()
	}
	for _, c := range slices.Backward(n.closers) {
		if closeErr := c.Close(); !errors.Is(closeErr, net.ErrClosed) {
			err = errors.Join(err, closeErr)
		}
	}
	return err
}

// Status describes the node.
func (n *Node) Status(ctx context.Context) (api.Status, error) {
	s, err := n.Engine.Status(ctx)
	n.noteClosedInboxes(&s)
	s.Sources = n.sources.status()
	s.Role = string(n.role)
	s.Version = n.env.Version
	s.UptimeSeconds = time.Since(n.started).Round(time.Millisecond).Seconds()
	return s, err
}
