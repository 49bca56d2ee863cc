// Package node builds a running relay from a config. A primary and a secondary are the same Node, with different
// defaults.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/admin/metrics"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/enrol"
	"github.com/relay/relay/internal/connect/share"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/delivery"
	"github.com/relay/relay/internal/deliver/sitehealth"
	"github.com/relay/relay/internal/node/migrate"
	"github.com/relay/relay/internal/store/claimlog"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/transport"
)

// ErrConfig marks a failure that the operator can fix by changing the config. Such errors from Open and Run wrap it.
var ErrConfig = errors.New("bad config")

// Env is what a node uses from outside itself: the filesystem, the network and the log. Tests replace these.
type Env struct {
	FS     vfs.FS
	Dial   transport.DialFunc
	Listen func(addr string) (net.Listener, error)
	Stdout io.Writer

	Logger  *slog.Logger
	Level   *slog.LevelVar                 // optional; a reload sets it to the config's log level
	Version string                         // relay's version, which status and the metrics show
	Load    func() (*config.Config, error) // reads the config again, for a reload

	// IndexDir is the directory for the index of parked messages. The index is always on the real filesystem, even if
	// FS is a fake. By default the index is in the data directory.
	IndexDir string
	// TidyEvery is how often the node frees the disk space that it no longer needs. The default is every second.
	TidyEvery time.Duration
	// OpenSource is optional. If it is set, the node calls it to open each outbox, and does not connect to Postgres.
	// Tests use it to supply a fake table.
	OpenSource func(config.SourceEntry) source.Source
}

// System returns the real filesystem, network and stdout.
func System() Env {
	return Env{
		FS: vfs.OS{}, Dial: new(net.Dialer).DialContext, Stdout: os.Stdout,
		Listen: func(addr string) (net.Listener, error) {
			// TCP keep-alive is off, because its packets cost money on a metered link.
			// The server closes idle connections itself.
			return (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp", addr)
		},
	}
}

// A Node is one running relay: a data directory, a delivery engine, sources, and two ports. It implements
// admin.Backend, so the admin API can show and control it. Some of those methods come from the embedded
// delivery.Engine.
type Node struct {
	*delivery.Engine

	env      Env
	log      *slog.Logger
	role     config.Role
	started  time.Time
	running  chan struct{} // closed once Run has applied the config
	loop     *loop.Loop
	metrics  *metrics.Metrics
	dir      *storage.Dir
	intake   *intake.Intake
	redis    redis.UniversalClient // the Redis client of dedupe; nil if claims are kept on the node's disk
	closers  []io.Closer           // closed in reverse order when the node stops
	link     transport.Handler
	entrance entrance
	producer listener
	admin    listener
	sources  sources
	inbound  atomic.Pointer[webhooks]
	keyring  *enrol.Keyring // the tokens that this node has made as a site
	member   *share.Member  // shares the invites with the group; nil without auth.share_invites

	board         *sitehealth.Board      // the health of this node's sites
	forHeadOffice http.Handler           // answers the admin requests of head office, if this node is a site
	remote        atomic.Pointer[string] // the setting admin.remote

	mu     iolock.Mutex // guards config, and allows only one reload at a time
	config *config.Config

	// To change the field destinations, lock both mu and destinationsMu. To read the field, either lock is enough. The
	// code that stops the node uses destinationsMu, because a reload may hold mu while it waits for a Redis that does
	// not answer.
	destinationsMu sync.Mutex
	destinations   []*destination
}

// Open locks the data directory, recovers the node's state from it, and binds the port for messages and the admin port.
// The caller must then call Run.
func Open(cfg *config.Config, env Env) (*Node, error) {
	n := &Node{env: env, role: cfg.Role, config: cfg, metrics: metrics.New(), started: time.Now()}
	n.running = make(chan struct{})
	n.log = cmp.Or(env.Logger, slog.New(slog.DiscardHandler))
	n.remote.Store(&cfg.Admin.Remote)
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

// openEngine opens the data directory and upgrades its format. It then builds dedupe, the intake (which stores incoming
// messages) and the delivery engine.
func (n *Node) openEngine(cfg *config.Config) (err error) {
	n.dir, err = storage.Open(storage.Options{
		FS:       n.env.FS,
		Path:     cfg.DataDir,
		IndexDir: n.env.IndexDir,
		Limits:   storageLimits(cfg),
		Logger:   n.log,
		OnCommit: func() { n.Committed() }, // a closure, because n.Engine is not set yet
		OnSync:   n.metrics.Synced,

		UpgradeParked: migrate.ParkedLog,
	})
	if err != nil {
		return err
	}
	n.closers = append(n.closers, n.dir)
	err = migrate.Dir(n.dir)
	if err == nil {
		err = migrate.Kinds(n.dir, cfg.Dedupe.Redis == "")
	}
	if err != nil {
		return fmt.Errorf("cannot upgrade data directory %s: %w", cfg.DataDir, err)
	}

	if err := checkLastingName(n.dir.Messages, cfg); err != nil {
		return err
	}
	self := identity(n.dir.Messages, cfg.Name)
	claims, err := n.openDedupe(cfg.Dedupe, self.ID)
	if err != nil {
		return err
	}
	group := cmp.Or(cfg.Dedupe.Group, self.Name)
	// self.Group is the number by which this node tells senders which group it is in. Two nodes have the same number
	// only if they share a dedupe store and a group name. "| 1" keeps the number from being zero, which means "this
	// node has no sink".
	self.Group = xxhash.Sum64String(self.ID) | 1
	if claims.Traits().Shared {
		self.Group = xxhash.Sum64String(group) | 1
	}
	n.openInvites(cfg, self.Name)
	nodeDeduper := deduper.New(claims, group, n.dir.Messages, n.dir.Receipts)
	n.intake = intake.New(n.dir, self, intake.Hooks{
		Abandon: claims.Abandon,
		// FindSite is a closure and not a method value, because n.Engine is not set yet.
		FindSite: func(name string) error { return n.FindSite(name) },
		Permit:   n.producer.invites.Permit,
		Preview:  nodeDeduper.Preview,
	})

	n.board = sitehealth.NewBoard(n.dir.Messages, n.env.Version)
	n.Engine, err = delivery.New(delivery.Options{
		Name:      self.Name,
		Loop:      n.loop,
		Dir:       n.dir,
		Intake:    n.intake,
		Invites:   n.producer.invites,
		Dedupe:    claims,
		Deduper:   nodeDeduper,
		Events:    n.metrics,
		Logger:    n.log,
		TidyEvery: n.env.TidyEvery,
	})
	return err
}

// openDedupe opens the store of dedupe claims. directory is the id of the data directory.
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

// Status returns the engine's status, and adds what only the node knows: its sources, role, version and uptime.
func (n *Node) Status(ctx context.Context) (api.Status, error) {
	s, err := n.Engine.Status(ctx)
	n.noteClosedInboxes(&s)
	n.noteUnwrittenAudit(&s)
	n.noteInvites(&s)
	n.noteInbound(&s)
	if n.entrance.closed.Load() {
		s.Warnings = append(s.Warnings, notAcceptingWarning)
	}
	s.Sources = n.sources.status()
	for _, source := range s.Sources {
		if source.Warning != "" {
			s.Warnings = append(s.Warnings, "source "+source.Name+": "+source.Warning)
		}
	}
	s.Transfers = n.transfers()
	s.SiteHealth = n.siteHealth()
	s.Role = string(n.role)
	s.Version = n.env.Version
	s.UptimeSeconds = time.Since(n.started).Round(time.Millisecond).Seconds()
	return s, err
}
