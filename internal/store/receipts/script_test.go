package receipts_test

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/internal/testkit/scripttest"
)

// A driver runs a test script's commands on one Tracker, in place of intake and the queues. Each command accepts
// "lane=N", which is 1 by default. An ACCOUNT in a command names a list of unsettled messages, such as a queue's.
type driver struct {
	script  *scripttest.Script
	fs      *memfs.FS
	journal *journal.Journal
	tracker *receipts.Tracker
	watcher *receipts.Watcher
}

func (d *driver) open() {
	var err error
	d.journal, err = journal.Open(journal.Options{FS: d.fs, Dir: "/j"})
	d.script.Must(err)
	d.tracker = receipts.Open(d.journal)
	d.watcher = d.tracker.NewWatcher(func() {})
}

func lane(l scripttest.Line) uint64 { return uint64(cmp.Or(l.Int("lane"), 1)) }

func sources(l scripttest.Line) routing.Sources { return routing.Sources{lane(l): {l.Run("at")}} }

// take runs the script command "take at=RUN [by=(ACCOUNTS)] [sender=N] [lanes=N] [uncommitted]". It receives a batch
// from a sender. With "lanes=N", it receives the batch on N consecutive lanes.
func (d *driver) take(l scripttest.Line) {
	notes := journal.Notes{}
	for i := range uint64(max(l.Int("lanes"), 1)) {
		for _, account := range l.List("by") {
			d.tracker.Add(account, routing.Sources{lane(l) + i: {l.Run("at")}})
		}
		mark := receipts.Mark{
			Mark:   envelope.Mark{Lane: lane(l) + i, Position: l.Run("at").End},
			Sender: uint64(l.Int("sender")),
			Moved:  time.Now(),
		}
		key, value := mark.Note()
		if !l.Has("uncommitted") {
			notes[key] = value
		}
	}
	d.script.Must(d.journal.Append(journal.Commit{Notes: notes}))
}

// update runs the script command "update ACCOUNT at=RUN is=STATE". It gives some received messages a new state.
func (d *driver) update(l scripttest.Line) {
	d.script.Say("changed %d", d.tracker.Update(l.Word(), sources(l), d.script.State(l.Text("is"))))
}

// ask runs the script command "ask at=RUN [spans=N]", and prints the receipt for that query. Input lines of the form
// "STATE at=RUN" give the states that the sender believes.
func (d *driver) ask(l scripttest.Line) {
	var digest positions.Digest
	for _, belief := range l.Input {
		digest.Add(belief.Run("at"), d.script.State(belief.Name))
	}
	query := envelope.Query{Lane: lane(l), Run: l.Run("at"), Digest: uint64(digest)}
	receipt := d.tracker.Answer(query, cmp.Or(l.Int("spans"), envelope.MaxSpans))
	d.script.Say("%s", scripttest.Spans(&receipt))
}

// alias runs the script command "alias ACCOUNT at=RUN to=POSITION". The received messages in RUN then get their states
// from this node's records, from POSITION on.
func (d *driver) alias(l scripttest.Line) {
	var aliases []receipts.Alias
	for p := range (envelope.Runs{l.Run("at")}).All() {
		source := routing.Source{Lane: lane(l), Position: p}
		aliases = append(aliases, receipts.Alias{Source: source, Position: uint64(l.Int("to")) + p - l.Run("at").First})
	}
	d.tracker.ImportAliases(l.Word(), aliases)
}

// follow runs the script command "follow ACCOUNT local=RUN is=STATE". It gives some of this node's records a new state,
// and so also the received messages that have an Alias to those records.
func (d *driver) follow(l scripttest.Line) {
	states := &positions.Map{}
	states.Set(l.Run("local"), d.script.State(l.Text("is")))
	changed, left := d.tracker.FollowAliases(l.Word(), states)
	d.script.Say("changed %d, notes of aliases left: %d", changed, left)
}

// damage runs the script command "damage [under=PREFIX]". It flips a bit in the first journal note whose key has that
// prefix, and restarts the tracker. By default, it damages a note that lists unsettled messages.
func (d *driver) damage(l scripttest.Line) {
	d.script.Must(d.journal.Close())
	files, err := d.fs.ReadDir("/j")
	d.script.Must(err)
	name := "/j/" + files[0].Name()
	data, err := d.fs.ReadFile(name)
	d.script.Must(err)
	data[bytes.Index(data, []byte(cmp.Or(l.Text("under"), "owed/")))] ^= 1
	d.script.Must(d.fs.WriteFile(name, data))
	d.open()
	d.tracker.LoseUnaliasedDuplicates()
}

// reconcile runs the script command "reconcile [ACCOUNT at=RUN]". It completes the search for lost records that follows
// a start. With "at=RUN", the search finds those records in ACCOUNT's queue.
func (d *driver) reconcile(l scripttest.Line) {
	if l.Has("at") {
		_, err := d.tracker.Reporter(l.Word()).Reconcile(func(a *receipts.Reconciliation) error {
			a.FoundOwn(sources(l))
			return nil
		})
		d.script.Must(err)
	}
	d.tracker.Reconciled()
}

func TestScripts(t *testing.T) {
	scripttest.Run(t, func(s *scripttest.Script) scripttest.Commands {
		d := &driver{script: s, fs: memfs.New()}
		d.open()
		return scripttest.Commands{
			"take":      d.take,
			"update":    d.update,
			"ask":       d.ask,
			"alias":     d.alias,
			"follow":    d.follow,
			"damage":    d.damage,
			"reconcile": d.reconcile,
			"finish": func(l scripttest.Line) {
				d.tracker.Reporter(l.Word()).DeliveredOne(routing.Source{Lane: lane(l), Position: l.Run("at").First})
			},
			"sync": func(scripttest.Line) { s.Must(d.journal.Sync()) },
			"crash": func(scripttest.Line) {
				d.fs = d.fs.Crash(memfs.KeepNone)
				d.open()
			},
			"freed": func(l scripttest.Line) { d.tracker.Freed(lane(l), uint64(l.Int("before"))) },
			"owed": func(l scripttest.Line) {
				reporter := d.tracker.Reporter(l.Word())
				s.Say("%d, of which stored: %d", reporter.Unsettled(), reporter.Stored())
			},
			"watch": func(l scripttest.Line) { d.watcher.Watch(uint64(l.Int("lane"))) },
			"push": func(l scripttest.Line) {
				receipt := d.watcher.Take(uint64(l.Int("before")))
				s.Say("%s", scripttest.Spans(&receipt))
			},
			"expire": func(scripttest.Line) {
				d.tracker.Expire()
				s.Say("lanes: %d", len(d.journal.Notes("mark/")))
			},
			"notes": func(l scripttest.Line) {
				s.Say("%s", scripttest.List(slices.Sorted(maps.Keys(d.journal.Notes(l.Text("under"))))))
			},
		}
	})
}
