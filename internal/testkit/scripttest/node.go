package scripttest

import (
	"cmp"
	"log/slog"
	"maps"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/claimlog"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/testkit/memfs"
)

// A Node is the packages under delivery, on a filesystem in memory. It has no event loop, so nothing
// happens but what a script asks for.
type Node struct {
	*Script
	FS       *memfs.FS
	Dir      *storage.Dir
	Intake   *intake.Intake
	Deduper  *deduper.Deduper
	Queues   *queue.Set
	Operator *operate.Operator

	limits       storage.Limits
	destinations []Line
	store        dedupe.Store
	deduped      deduper.Cursor
	random       *rand.ChaCha8
	batches      int    // that accept has repeated
	asOf         string // of the last dry run
}

// NewNode returns a node that a script has yet to start.
func NewNode(s *Script) *Node {
	n := &Node{Script: s, FS: memfs.New(), random: rand.NewChaCha8([32]byte{})}
	s.Cleanup(n.stop)
	return n
}

// Commands returns the commands that all scripts about a node have, and a package's own.
func (n *Node) Commands(own Commands) Commands {
	all := Commands{
		"start": n.start, "reload": n.reload, "restart": n.restart, "crash": n.crash, "disk": n.disk, "tidy": n.tidy,
		"accept": n.accept, "dedupe": n.dedupe, "deliver": n.deliver,
		"counts": n.counts, "parked": n.parked, "journal": n.journal,
	}
	maps.Copy(all, n.operatorCommands())
	maps.Copy(all, own)
	return all
}

// start [max=SIZE] [min_free=SIZE] [retain=DURATION] [history=DURATION] opens the data directory.
// Its input is that of reload.
func (n *Node) start(l Line) {
	n.limits = storage.Limits{
		MaxBytes: int64(cmp.Or(l.Int("max"), 1<<30)),
		MinFree:  int64(l.Int("min_free")),
		Retain:   l.Duration("retain"),
		History:  l.Duration("history"),
	}
	n.destinations = l.Input
	n.open()
}

func (n *Node) open() {
	var err error
	n.Dir, err = storage.Open(
		storage.Options{
			FS:       n.FS,
			Path:     "/data",
			Limits:   n.limits,
			IndexDir: n.TempDir(),
			Logger:   slog.New(slog.DiscardHandler),
		},
	)
	n.Must(err)
	n.store = dedupe.NewEmbedded(claimlog.NewNoted(n.Dir.Claims, n.Dir.Messages), 24*time.Hour, 1<<20)
	n.Intake = intake.New(n.Dir, intake.Identity{Name: "shop", ID: "1", Abandon: n.store.Abandon})
	n.Deduper = deduper.New(n.store, "group", n.Dir.Messages)
	n.Queues, err = queue.Open(n.Dir, n.Deduper, n.Intake, noEvents{})
	n.Must(err)
	n.Operator = operate.New(n.Dir, n.Queues, n.Deduper, n.Intake)
	n.deduped = n.Deduper.Cursor()
	n.reload(Line{Input: n.destinations})
}

type noEvents struct{}

func (noEvents) DeadLetter(string, string, int) {}

// reload has a line of input for each destination: NAME sink|link|sites=(A,B) [topics=(A,B)] [max_pending=SIZE].
func (n *Node) reload(l Line) {
	n.destinations = l.Input
	var routes intake.Routes
	holders := map[string]storage.Holder{routing.Unrouted: n.Queues.Queue(routing.Unrouted)}
	for _, d := range l.Input {
		q := n.Queues.Queue(d.Name)
		rule := routing.Rule{Destination: d.Name, Topics: []string{"*"}, Sink: d.Has("sink")}
		if d.Has("topics") {
			rule.Topics = d.List("topics")
		}
		holders[d.Name] = q
		if d.Has("sites") {
			f := n.Queues.Fleet(d.Name)
			for _, site := range d.List("sites") {
				f.Join(site, n.Dir.Messages.Head())
			}
			rule.Sites = f
			holders[d.Name] = f
		}
		routes.Table = append(routes.Table, rule)
		if d.Has("max_pending") {
			routes.Limits = append(
				routes.Limits,
				&intake.Limit{
					Destination: d.Name,
					MaxBytes:    uint64(d.Int("max_pending")),
					Held: func() (uint64, uint64) {
						c := q.Counts()
						return c.Pending().Bytes, c.Parked.DeadBytes
					},
				},
			)
		}
	}
	n.Dir.SetUsers(storage.Users{Holders: holders, ShedClaims: n.store.Shed})
	n.Must(n.Intake.Reroute(routes, func() error { return nil }))
	n.follow()
}

func (n *Node) stop() {
	if n.Dir != nil {
		_ = n.Dir.Close() // it fails after a power cut
	}
}

// restart stops the node cleanly, and starts it again.
func (n *Node) restart(Line) {
	n.Must(n.Dir.Close())
	n.open()
}

// crash cuts the power, which loses all that was not synced, and starts the node again.
func (n *Node) crash(Line) {
	n.FS = n.FS.Crash(memfs.KeepNone)
	n.stop()
	n.open()
}

// disk [free=SIZE] [fails=FOLDER] sets how much room the volume has, and where every write fails.
func (n *Node) disk(l Line) {
	n.FS.SetCapacity(1 << 40)
	if l.Has("free") {
		n.FS.SetCapacity(n.FS.Used() + int64(l.Int("free")))
	}
	n.FS.SetHook(func(c memfs.Call) error {
		if l.Has("fails") && c.Op == memfs.OpWrite && strings.HasPrefix(c.Path, "/data/"+l.Text("fails")) {
			return memfs.ErrNoSpace
		}
		return nil
	})
}

// tidy does the upkeep that a running node does every second.
func (n *Node) tidy(Line) {
	for _, name := range append(n.names(), routing.Unrouted) {
		n.Queues.Queue(name).CatchUp()
		n.Queues.Queue(name).Save(journal.Notes{})
	}
	if n.OK(n.Queues.Tidy(n.Context())) {
		n.OK(n.Dir.CompactParked(n.Context()))
	}
}

func (n *Node) names() (names []string) {
	for _, d := range n.destinations {
		names = append(names, d.Name)
	}
	return names
}
