package scripttest

import (
	"bytes"
	"cmp"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/deliver/reconcile"
	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/store/claimlog"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/testkit/memfs"
)

// A Node is a partial relay node for test scripts, on a filesystem in memory. It connects the packages that package
// delivery uses, such as storage, queues and dedupe. It has no event loop, so only a script's commands make anything
// happen.
type Node struct {
	*Script
	FS         *memfs.FS
	Dir        *storage.Dir
	Intake     *intake.Intake
	Deduper    *deduper.Deduper
	Queues     *queue.Set
	Ledgers    *forward.Set
	Roster     *sites.Roster
	Reconciler *reconcile.Reconciler
	Operator   *operate.Operator

	limits       storage.Limits
	destinations []Line
	invited      invites
	store        dedupe.Store
	deduped      deduper.Cursor
	random       *rand.ChaCha8
	batches      int    // how many batches "accept repeat=N" has stored; appended to ids to make them unique
	asOf         string // the token of the last dry run, which limits the real command to what it counted
}

// NewNode returns a node that is not running yet. The script starts it with the command "start".
func NewNode(s *Script) *Node {
	n := &Node{Script: s, FS: memfs.New(), random: rand.NewChaCha8([32]byte{})}
	s.T.Cleanup(n.stop)
	return n
}

// Commands returns the commands that every script about a node can use, plus the caller's own commands.
func (n *Node) Commands(own Commands) Commands {
	all := Commands{
		"start": n.start, "reload": n.reload, "restart": n.restart, "crash": n.crash, "disk": n.disk, "tidy": n.tidy,
		"accept": n.accept, "dedupe": n.dedupe, "deliver": n.deliver,
		"counts": n.counts, "parked": n.parked, "journal": n.journal, "notes": n.notes, "damage": n.damage,
	}
	maps.Copy(all, n.operatorCommands())
	maps.Copy(all, own)
	return all
}

// start is the script command "start [max=SIZE] [min_free=SIZE] [retain=DURATION] [history=DURATION]". It opens the
// data directory. Its input lines list the destinations, one on each line.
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
	options := storage.Options{
		FS:       n.FS,
		Path:     "/data",
		Limits:   n.limits,
		IndexDir: n.T.TempDir(),
		Logger:   slog.New(slog.DiscardHandler),
	}
	n.Dir, err = storage.Open(options)
	n.Must(err)
	n.store = dedupe.NewEmbedded(claimlog.NewNoted(n.Dir.Claims, n.Dir.Messages), 24*time.Hour, 1<<20)
	n.Intake = intake.New(n.Dir, intake.Identity{Name: "shop", ID: "1"}, intake.Hooks{Abandon: n.store.Abandon})
	n.Deduper = deduper.New(n.store, "group", n.Dir.Messages, n.Dir.Receipts)
	n.Queues = queue.NewSet(n.Dir, n.Deduper, n.Intake, noEvents{})
	n.Ledgers = forward.NewSet(n.Dir, n.Queues)
	n.Roster = sites.Open(n.Dir, n.Queues, n.Ledgers, &n.invited)
	n.Reconciler = reconcile.New(n.Dir, n.Ledgers, n.Deduper, slog.New(slog.DiscardHandler))
	doubted, err := n.Ledgers.Recover(n.Context())
	n.Must(err)
	if doubted > 0 {
		n.Say("in doubt: %d", doubted)
	}
	n.Operator = operate.New(n.Dir, n.Queues, n.Ledgers, n.Deduper, n.Intake)
	n.deduped = n.Deduper.Cursor()
	n.reload(Line{Input: n.destinations})
}

type noEvents struct{}

func (noEvents) DeadLetter(string, string, int) {}

// reload replaces the node's destinations. Each line of input is one destination:
//
//	NAME sink|link|sites=(A,B) [topics=(A,B)] [max_pending=SIZE]
func (n *Node) reload(l Line) {
	n.destinations = l.Input
	n.invited = nil
	var routes intake.Routes
	var fleets []sites.Rule
	backlogs := map[string]storage.Backlog{routing.Unrouted: n.Ledgers.Ledger(routing.Unrouted)}
	for _, d := range l.Input {
		ledger := n.Ledgers.Ledger(d.Name)
		backlogs[d.Name] = ledger
		rule := routing.Rule{Destination: d.Name, Topics: []string{"*"}, Sink: d.Has("sink")}
		if d.Has("topics") {
			rule.Topics = d.List("topics")
		}
		if d.Has("sites") {
			rule.Sites = n.Roster.Fleet(d.Name)
			backlogs[d.Name] = n.Roster.Fleet(d.Name)
			fleets = append(fleets, sites.Rule{Destination: d.Name, Patterns: d.List("sites")})
			n.invited = append(n.invited, d.List("sites")...)
		}
		routes.Table = append(routes.Table, rule)
		if rule.Sink {
			n.Must(n.Ledgers.SetSink(n.Context(), d.Name))
		} else {
			n.Ledgers.SetLink(d.Name)
		}

		if d.Has("max_pending") {
			limit := &intake.Limit{Destination: d.Name, MaxBytes: uint64(d.Int("max_pending"))}
			limit.PayloadBytes = func() (pending, dead uint64) {
				c := ledger.Counts()
				return c.Pending().Bytes, c.Parked.DeadBytes
			}
			routes.Limits = append(routes.Limits, limit)
		}
	}
	n.Must(n.Roster.Configure(n.Context(), fleets))
	n.Dir.SetUsers(storage.Users{Backlogs: backlogs, ShedClaims: n.store.Shed})
	n.Must(n.Intake.Reroute(routes, func() error { return nil }))
	n.follow()
}

func (n *Node) stop() {
	if n.Dir != nil {
		_ = n.Dir.Close() // ignore the error, because Close always fails after a simulated power cut
	}
}

// restart stops the node cleanly, and starts it again.
func (n *Node) restart(Line) {
	n.Must(n.Dir.Close())
	n.open()
}

// crash simulates a power cut, which loses every write that was not synced, and starts the node again.
func (n *Node) crash(Line) {
	n.FS = n.FS.Crash(memfs.KeepNone)
	n.stop()
	n.open()
}

// damage is the script command "damage text=TEXT". It stops the node, flips a bit in the first occurrence of TEXT in
// the journal of messages, and starts the node again.
func (n *Node) damage(l Line) {
	n.Must(n.Dir.Close())
	files, err := n.FS.ReadDir("/data/messages")
	n.Must(err)
	name := "/data/messages/" + files[0].Name()
	data, err := n.FS.ReadFile(name)
	n.Must(err)
	data[bytes.Index(data, []byte(l.Text("text")))] ^= 1
	n.Must(n.FS.WriteFile(name, data))
	n.open()
}

// notes is the script command "notes TEXT". It lists the keys of the journals' notes, and the names of the routes for
// which the journal keeps a running total. It lists only the keys and names that contain TEXT.
func (n *Node) notes(l Line) {
	keys := slices.Collect(maps.Keys(n.Dir.Messages.Notes("")))
	keys = slices.AppendSeq(keys, maps.Keys(n.Dir.ParkedLog.Notes("")))
	for route := range n.Dir.Messages.Head().Totals.All() {
		keys = append(keys, "route("+route+")")
	}
	slices.Sort(keys)
	n.Say("%s", List(slices.DeleteFunc(keys, func(key string) bool { return !strings.Contains(key, l.Word()) })))
}

// disk is the script command "disk [free=SIZE] [fails=FOLDER]". It sets the volume's free space, and makes every write
// in FOLDER fail.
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

// tidy does the maintenance that a running node does every second, such as saving each queue's progress and freeing
// disk space.
func (n *Node) tidy(Line) {
	for _, name := range append(n.names(), routing.Unrouted) {
		n.Queues.Queue(name).CatchUp()
		n.Ledgers.Ledger(name).Save(journal.Notes{})
	}
	n.Must(n.Roster.Refresh())
	n.OK(n.Roster.Purge())
	if n.OK(n.Ledgers.Tidy(n.Context(), n.Roster.Freed)) {
		n.OK(n.Dir.CompactParked(n.Context()))
	}
}

func (n *Node) names() (names []string) {
	for _, d := range n.destinations {
		names = append(names, d.Name)
	}
	return names
}
