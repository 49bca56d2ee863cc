package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/node"
	"github.com/relay/relay/internal/testkit/memfs"
)

const (
	dataDir     = "/data"
	sinkFile    = "/out/inbox.ndjson"
	invitesFile = "/etc/invites"
	roomy       = 1 << 40 // a disk capacity that no test fills

	alarmsFile    = "/out/alarms.ndjson"
	convertedFile = "/out/converted.ndjson" // the file of a link that a config reload has turned into a file sink

	maxRotations = 4
)

// sinkFiles returns the names of a file sink's file and of its rotated files, oldest first.
func sinkFiles() (names []string) {
	for i := range maxRotations {
		names = append(names, fmt.Sprint(sinkFile, ".", i+1))
	}
	return append(names, sinkFile)
}

// A host is a simulated machine that runs one node, and starts the node again whenever it stops.
type host struct {
	world    *world
	name, ip string
	origin   string // the node's name, which a clone of the node has too
	role     config.Role
	token    string // the token that the node's producers need, if any
	table    *table // the outbox table that the node reads instead of taking producers' requests, or nil

	hasSiblings bool // set if other relays stand in for this one, so the model tracks what it stores

	// These say whether an injected disk fault has made a filesystem call fail.
	failedSinceStart atomic.Bool // since the node last started
	failedSinceNote  atomic.Bool // since the last call to topology.noteRisks

	shedUpTo     atomic.Int64 // the newest message's sequence number when dedupe last dropped claims to make room
	diskReplaced atomic.Bool  // set if the host has been wiped or restored, or is a clone
	hasWithdrawn atomic.Bool  // set if an operator has turned pending messages into dead letters on this host

	trap       atomic.Pointer[memfs.Hook] // makes filesystem calls fail; nil until the first disk fault
	wasDamaged atomic.Bool
	retired    atomic.Bool  // set if the node never starts again
	losses     atomic.Int32 // how many times the machine has lost its disk
	rotations  int

	goneBeforeLoss atomic.Uint64 // how many messages the node had logged as lost when it last lost its disk

	lacksInvites atomic.Bool // set for a head office that has lost or forgotten a site's invite

	mu          sync.Mutex
	disk        *memfs.FS
	edits       []func(*config.Config) // changes to the config that the test's settings give
	incarnation *incarnation           // the node's running process; nil while the node is down
	downtime    time.Duration          // how long the node stays down before its next start
}

// An incarnation is one simulated process of a node, from its start until it stops.
type incarnation struct {
	*process
	node *node.Node // nil until the node has opened its data directory
	stop context.CancelFunc
}

// An ending is a way for a simulated node to stop, such as a kill or a power cut. It says what the next process finds
// on the disk.
type ending struct {
	name   string
	silent bool
	disk   func(*memfs.FS) *memfs.FS
}

func killed() ending { return ending{"is killed", false, (*memfs.FS).Kill} }

func powerCut(keep memfs.Keep) ending {
	kept := map[memfs.Keep]string{memfs.KeepNone: "none", memfs.KeepAll: "all"}[keep]
	if kept == "" {
		kept = "some"
	}
	return ending{"loses power, keeping " + kept, true, func(disk *memfs.FS) *memfs.FS { return disk.Crash(keep) }}
}

// restoredFrom returns a way to stop a node after which its data directory is replaced by a backup. The invites and the
// sink's files stay as they are.
func restoredFrom(backup *memfs.FS) ending {
	return ending{"is restored from its backup", false, func(disk *memfs.FS) *memfs.FS {
		restored := backup.Clone()
		old := disk.Kill()
		restored.SetCapacity(roomy)
		for _, name := range append(sinkFiles(), invitesFile) {
			_ = restored.Remove(name)
			if lines, err := old.ReadFile(name); err == nil {
				_ = restored.WriteFile(name, lines)
			}
		}
		return restored
	}}
}

// damaged returns a way to stop a node: kill it, then flip one bit in one of a journal's files. choice is a random
// number, which picks the file and the bit.
func damaged(journal string, choice uint64) ending {
	return ending{"is killed, and a bit flips in " + journal, false, func(old *memfs.FS) *memfs.FS {
		disk := old.Kill().Clone()
		if files := segmentsIn(disk, journal); len(files) > 0 {
			name := dataDir + "/" + journal + "/" + files[choice%uint64(len(files))].Name()
			if data, _ := disk.ReadFile(name); len(data) > 0 {
				data[spot(data, choice>>8)] ^= 1
				disk.SetCapacity(roomy)
				_ = disk.WriteFile(name, data)
			}
		}
		return disk
	}}
}

// spot picks the byte of a segment to damage. Half the time it picks any byte. Otherwise it picks a frame first,
// because the frames of notes are small and would seldom be hit.
func spot(segment []byte, choice uint64) int {
	const magic = "\xf7rly"
	if frames := bytes.Split(segment, []byte(magic)); choice%2 == 0 && len(frames) > 1 {
		return len(bytes.Join(frames[:1+choice/2%uint64(len(frames)-1)], []byte(magic)))
	}
	return int(choice / 2 % uint64(len(segment)))
}

func (h *host) logf(format string, args ...any) { h.world.logf(h.name+" "+format, args...) }

// address returns the address at which producers and other relays reach the node.
func (h *host) address() string {
	if h.role == config.Primary {
		return h.ip + ":7070"
	}
	return h.ip + ":7080"
}

func (h *host) supervise(ctx context.Context) {
	for ctx.Err() == nil && !h.retired.Load() {
		h.live(ctx)
		h.mu.Lock()
		downtime := max(h.downtime, 100*time.Millisecond)
		h.incarnation = nil
		h.downtime = 0
		h.mu.Unlock()
		sleep(ctx, downtime)
	}
}

func (h *host) live(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	l := &incarnation{process: h.world.network.spawn(h.ip), stop: stop}
	defer l.end(false)
	h.mu.Lock()
	disk := h.disk
	h.incarnation = l
	h.mu.Unlock()
	disk.SetHook(func(c memfs.Call) error { return h.onCall(l.process, c) })
	// Remove the disk faults when the node stops, because an operator may write a file while it is down.
	defer disk.SetHook(nil)

	h.failedSinceStart.Store(false)
	cfg, _ := h.config()
	n, err := node.Open(cfg, node.Env{
		FS: disk, Dial: l.dial, Listen: l.listen, Load: h.config, TidyEvery: time.Duration(h.world.tidyEvery.Load()),
		Logger: h.world.logger(h.name), IndexDir: filepath.Join(h.world.indexDir, h.name),
		OpenSource: func(config.SourceEntry) source.Source { return h.table.connect(h, l.process) },
	})
	if err == nil {
		h.mu.Lock()
		l.node = n
		h.mu.Unlock()
		err = n.Run(ctx)
	}
	if err != nil && !l.isOver() {
		h.logf("exits: %v", err)
		if !h.failedSinceStart.Load() && !errors.Is(err, memfs.ErrNoSpace) && !errors.Is(err, memfs.ErrIO) {
			h.world.problem("EXITS", "%s, with no fault to excuse it: %v", h.name, err)
		}
	}
}

func (h *host) onCall(p *process, c memfs.Call) error {
	if c.Op == memfs.OpSync || c.Op == memfs.OpSyncDir {
		h.world.awaitSync(p)
		// This process has ended, so its call must not trigger a fault that is meant for the next process.
		if p.isOver() {
			return errDown
		}
	}
	if c.Op == memfs.OpRemove && strings.Contains(c.Path, "claims") {
		h.shedUpTo.Store(int64(h.world.model.newest()))
	}
	if (c.Op == memfs.OpRemove || c.Op == memfs.OpRename) && strings.HasPrefix(c.Path, dataDir+"/messages/") {
		h.noteCopies()
	}
	trap := h.trap.Load()
	if trap == nil {
		return nil
	}
	err := (*trap)(c)
	if err != nil {
		h.failedSinceStart.Store(true)
		h.failedSinceNote.Store(true)
	}
	return err
}

func (h *host) setTrap(hook memfs.Hook) { h.trap.Store(&hook) }

func (h *host) disarm() {
	if h.trap.Load() != nil {
		h.setTrap(func(memfs.Call) error { return nil })
	}
}

// atCall injects a fault into the n'th filesystem call from now. It counts only the kinds of call for which counts
// returns true.
func (h *host) atCall(n int, counts func(memfs.Op) bool, fault memfs.Hook) {
	var seen atomic.Int64
	h.setTrap(func(c memfs.Call) error {
		if !counts(c.Op) || seen.Add(1) != int64(n) {
			return nil
		}
		h.logf("meets a fault at %s %s", c.Op, c.Path)
		return fault(c)
	})
}

func anyCall(memfs.Op) bool    { return true }
func isWrite(op memfs.Op) bool { return op == memfs.OpWrite }

// changesDisk reports whether a kind of filesystem call can need disk space.
func changesDisk(op memfs.Op) bool {
	switch op {
	case memfs.OpStat, memfs.OpReadDir, memfs.OpFree, memfs.OpRead, memfs.OpClose:
		return false
	}
	return true
}

// crash stops the node at once, if it is running. It may be called in the middle of one of the node's filesystem calls.
func (h *host) crash(e ending, downtime time.Duration) {
	h.logf("%s, for %s", e.name, downtime)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.incarnation != nil {
		h.incarnation.end(e.silent)
		defer h.incarnation.stop()
	}
	h.disk.SetHook(nil)
	old := h.disk
	losses := h.losses.Load()
	h.disk = e.disk(old)
	h.noteCopiesOn(old, losses)
	h.downtime = downtime
}

// crashing returns a disk fault that crashes the node in the middle of a filesystem call.
func (h *host) crashing(e ending, downtime time.Duration) memfs.Hook {
	return func(memfs.Call) error {
		h.crash(e, downtime)
		return memfs.ErrPowerCut
	}
}

// restart stops the node as SIGTERM does.
func (h *host) restart(downtime time.Duration) {
	h.logf("is stopped, for %s", downtime)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.downtime = downtime
	if h.incarnation != nil {
		h.incarnation.stop()
	}
}

func (h *host) volume() *memfs.FS {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.disk
}

// peek returns a copy of the node's disk, on which no fault is injected.
func (h *host) peek() *memfs.FS { return h.volume().Clone() }

// mustRead panics if reading a copy of a disk has failed, since such a copy has no faults. A missing file is not an
// error.
func mustRead(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		panic(err)
	}
}

func segmentsIn(disk *memfs.FS, journal string) []fs.DirEntry {
	files, err := disk.ReadDir(dataDir + "/" + journal)
	mustRead(err)
	return slices.DeleteFunc(files, fs.DirEntry.IsDir)
}

func bytesIn(disk *memfs.FS, journal string) (size int64) {
	for _, file := range segmentsIn(disk, journal) {
		info, err := file.Info()
		mustRead(err)
		size += info.Size()
	}
	return size
}

var errDown = errors.New("the node is down")

// serving returns the machine's node, or nil if the node is not serving requests.
func (h *host) serving() *node.Node {
	h.mu.Lock()
	defer h.mu.Unlock()
	if l := h.incarnation; l != nil && l.serving.Load() && !l.isOver() {
		return l.node
	}
	return nil
}

// operate runs an operator's command on the node. It returns an error if the node is down.
func (h *host) operate(command func(context.Context, *node.Node) error) error {
	n := h.serving()
	if n == nil {
		return errDown
	}
	return command(h.world.t.Context(), n)
}

func (h *host) status() (s api.Status, err error) {
	err = h.operate(func(ctx context.Context, n *node.Node) error {
		s, err = n.Status(ctx)
		return err
	})
	return s, err
}

func (h *host) setPaused(paused bool) error {
	return h.operate(func(ctx context.Context, n *node.Node) error { return n.SetPaused(ctx, "", paused) })
}

// edit changes the config for the next start or reload.
func (h *host) edit(change func(*config.Config)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.edits = append(h.edits, change)
}

func (h *host) reload(change func(*config.Config)) error {
	h.edit(change)
	return h.operate(func(ctx context.Context, n *node.Node) error { return n.Reload(ctx) })
}

func (h *host) config() (*config.Config, error) {
	c, err := h.world.plan.config(h)
	if err != nil {
		panic(fmt.Sprintf("the plan makes a bad config: %v", err))
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, change := range h.edits {
		change(c)
	}
	return c, nil
}
