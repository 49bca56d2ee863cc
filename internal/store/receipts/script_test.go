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

// A driver plays the intake and the queues around a tracker. Each command takes lane=N, which is 1 by default.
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

// take at=RUN [by=(ACCOUNTS)] [sender=N] [lanes=N] [uncommitted] stores a batch. With lanes=N, it stores the batch on N
// consecutive lanes.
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

// update ACCOUNT at=RUN is=STATE reports a new state for some of the sender's messages.
func (d *driver) update(l scripttest.Line) {
	d.script.Say("changed %d", d.tracker.Update(l.Word(), sources(l), d.script.State(l.Text("is"))))
}

// ask at=RUN [spans=N] answers a query. Its input, lines of STATE at=RUN, is what the sender believes.
func (d *driver) ask(l scripttest.Line) {
	var digest positions.Digest
	for _, belief := range l.Input {
		digest.Add(belief.Run("at"), d.script.State(belief.Name))
	}
	query := envelope.Query{Lane: lane(l), Run: l.Run("at"), Digest: uint64(digest)}
	receipt := d.tracker.Answer(query, cmp.Or(l.Int("spans"), envelope.MaxSpans))
	d.script.Say("%s", scripttest.Spans(&receipt))
}

// alias ACCOUNT at=RUN to=POSITION makes some messages aliases of this node's records from POSITION on.
func (d *driver) alias(l scripttest.Line) {
	var aliases []receipts.Alias
	for p := range (envelope.Runs{l.Run("at")}).All() {
		source := routing.Source{Lane: lane(l), Position: p}
		aliases = append(aliases, receipts.Alias{Source: source, Position: uint64(l.Int("to")) + p - l.Run("at").First})
	}
	d.tracker.ImportAliases(l.Word(), aliases)
}

// follow ACCOUNT local=RUN is=STATE reports a new state for this node's records, and so for their aliases.
func (d *driver) follow(l scripttest.Line) {
	states := &positions.Map{}
	states.Set(l.Run("local"), d.script.State(l.Text("is")))
	changed, left := d.tracker.FollowAliases(l.Word(), states)
	d.script.Say("changed %d, notes of aliases left: %d", changed, left)
}

// damage [under=PREFIX] flips a bit in the first note with that prefix, and restarts. By default, it damages a note of
// unsettled messages.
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

// audit [ACCOUNT at=RUN] ends the audit that follows a start. With at=RUN, the audit finds those records in ACCOUNT's
// queue.
func (d *driver) audit(l scripttest.Line) {
	if l.Has("at") {
		_, err := d.tracker.Reporter(l.Word()).Audit(func(a *receipts.Audit) error {
			a.FoundOwn(sources(l))
			return nil
		})
		d.script.Must(err)
	}
	d.tracker.Audited()
}

func TestScripts(t *testing.T) {
	scripttest.Run(t, func(s *scripttest.Script) scripttest.Commands {
		d := &driver{script: s, fs: memfs.New()}
		d.open()
		return scripttest.Commands{
			"take":   d.take,
			"update": d.update,
			"ask":    d.ask,
			"alias":  d.alias,
			"follow": d.follow,
			"damage": d.damage,
			"audit":  d.audit,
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
