// Package receipts is the receiving end of receipts: it knows what has become of each message that
// another relay has sent here, by that relay's lane and position.
//
// It notes only what is not delivered. A position before a lane's mark is delivered unless some
// destination still owes it, or it has had another end.
//
// Invariants:
//   - A position is owed no later than the commit that stores its record and moves the lane's mark.
//   - It stops being owed only on word of its end, which comes before the record can be freed.
//   - A record that has gone without such a word is reported lost, and never delivered.
//
// Changes are notes that reach the disk with the journal's next commit. A Tracker is safe for
// concurrent use, and never blocks.
package receipts

import (
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// The keys of notes. Each is followed by a lane in hex.
const (
	owedPrefix    = "owed/"    // then a slash and a party: a positions.Map of what is held
	endsPrefix    = "ends/"    // a positions.Map of the ends other than delivery
	doubtedPrefix = "doubted/" // the position before which damage may have taken these notes
)

// A Tracker follows the messages of all lanes that end in one journal.
type Tracker struct {
	journal *journal.Journal

	mu      sync.Mutex
	lanes   map[uint64]*lane
	unnoted map[uint64]bool    // the lanes with changes that are not yet in the notes
	aliases map[string][]Alias // by party
	owing   map[string]uint64  // how many records each party owes

	unaudited bool // see Audited

	expiredAt time.Time // Expire's
}

// A lane is what is known of one sender's positions.
type lane struct {
	// owed has what each party has yet to settle. A party is a destination, or Duplicates of one.
	owed     map[string]*positions.Map
	ends     *positions.Map
	watchers map[*Watcher]bool
	sender   senderView
	// Before doubted, a position with no note counts as lost, so a delivery is noted too.
	doubted uint64
}

func hex(n uint64) string { return strconv.FormatUint(n, 16) }

func parseHex(s string) uint64 {
	n, _ := strconv.ParseUint(s, 16, 64)
	return n
}

// Open returns the tracker of a journal.
func Open(j *journal.Journal) *Tracker {
	t := &Tracker{
		journal: j,
		lanes:   map[uint64]*lane{},
		unnoted: map[uint64]bool{},
		aliases: loadAliases(j),
		owing:   map[string]uint64{},
	}
	for name, m := range positions.LoadMaps(j, endsPrefix) {
		t.lane(parseHex(name)).ends = m
	}
	notes := journal.Notes{}
	for name, m := range positions.LoadMaps(j, owedPrefix) {
		text, party, _ := strings.Cut(name, "/")
		id := parseHex(text)
		t.lane(id).owed[party] = m
		m.Set(t.beyond(id), envelope.Unsaid) // a crash undid their commit
		t.owing[party] += m.Count(nil)
		t.flush(notes, id)
	}
	if j.RecoveredPastDamage() {
		for id, mark := range t.marks() {
			notes[doubtedPrefix+hex(id)] = wire.Uints(nil, mark.Position)
		}
	}
	j.SetNotes(notes)
	for name, note := range j.Notes(doubtedPrefix) {
		t.lane(parseHex(name)).doubted = new(wire.Reader{Rest: note}).Uint()
		t.unaudited = j.Damaged() > 0
	}
	if j.RecoveredPastDamage() {
		t.loseUntied()
	}
	return t
}

func (t *Tracker) lane(id uint64) *lane {
	if t.lanes[id] == nil {
		t.lanes[id] = &lane{owed: map[string]*positions.Map{}, ends: &positions.Map{}}
	}
	return t.lanes[id]
}

func (t *Tracker) flush(notes journal.Notes, id uint64) {
	l := t.lanes[id]
	l.ends.Flush(notes, t.journal, endsPrefix+hex(id)+"/")
	for party, m := range l.owed {
		m.Flush(notes, t.journal, owedPrefix+hex(id)+"/"+party+"/")
		if m.Empty() && routing.Owner(party) != party { // a site's, of which there are many
			delete(l.owed, party)
		}
	}
}

// change calls edit for each lane of some sources, and notes what it has done.
func (t *Tracker) change(sources routing.Sources, edit func(*lane, envelope.Run)) {
	if len(sources) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, runs := range sources {
		for _, r := range runs {
			edit(t.lane(id), r)
		}
		t.unnoted[id] = true
	}
	t.note()
}

// Note notes what Finish has changed.
func (t *Tracker) Note() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.note()
}

func (t *Tracker) note() {
	notes := journal.Notes{}
	for id := range t.unnoted {
		if t.lanes[id] != nil {
			t.flush(notes, id)
		}
	}
	clear(t.unnoted)
	t.journal.SetNotes(notes)
}

// Owe says that a party is about to be given some records.
func (t *Tracker) Owe(party string, sources routing.Sources) {
	t.change(sources, func(l *lane, r envelope.Run) {
		if l.owed[party] == nil {
			l.owed[party] = &positions.Map{}
		}
		t.set(l, party, r, envelope.Pending)
	})
}

// Update gives the records that a party owes a new state. Unless they are held in that one, the party
// no longer owes them. envelope.Unsaid takes an Owe back. It returns how many records it changed.
func (t *Tracker) Update(party string, sources routing.Sources, s envelope.State) (changed uint64) {
	t.change(sources, func(l *lane, r envelope.Run) { changed += t.update(l, party, r, s) })
	return changed
}

// Finish is Update for one delivered record. It leaves the notes, which cost more than the rest, to Note.
func (t *Tracker) Finish(party string, s routing.Source) {
	if s.Lane == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.update(t.lane(s.Lane), party, envelope.Run{First: s.Position, End: s.Position + 1}, envelope.Delivered)
	t.unnoted[s.Lane] = true
}

func (t *Tracker) update(l *lane, party string, r envelope.Run, s envelope.State) (changed uint64) {
	for _, r := range l.owed[party].Changes(r, s) {
		changed += r.Len()
		l.changing(r)
		if s.Held() {
			t.set(l, party, r, s)
		} else {
			t.set(l, party, r, envelope.Unsaid)
			if s > envelope.Delivered || (s == envelope.Delivered && r.First < l.doubted) {
				l.end(r, s)
			}
		}
		for w := range l.watchers {
			w.changed(r)
		}
	}
	return changed
}

func (t *Tracker) set(l *lane, party string, r envelope.Run, s envelope.State) {
	owed := l.owed[party]
	t.owing[party] -= owed.Count(nil)
	owed.Set(r, s)
	t.owing[party] += owed.Count(nil)
}

// end notes an end, but keeps any higher one.
func (l *lane) end(r envelope.Run, s envelope.State) {
	higher := &positions.Map{}
	for run, state := range positions.Spans(r, l.ends) {
		higher.Set(run, max(state, s))
	}
	l.ends.Set(r, s)
	for run, state := range positions.Spans(r, higher) {
		l.ends.Set(run, state)
	}
}

// Freed says that a lane's sender will not ask about the positions before one. What was lost stays
// noted, since a sender that crashes may ask after all.
func (t *Tracker) Freed(id, before uint64) {
	t.change(routing.Sources{id: {{End: before}}}, func(l *lane, r envelope.Run) {
		var settled envelope.Runs
		if l.ends.Count(envelope.State.Settled) > 0 {
			for run, state := range positions.Spans(r, l.ends) {
				if state.Settled() {
					settled = append(settled, run)
				}
			}
		}
		for _, run := range settled {
			l.ends.Set(run, envelope.Unsaid)
		}
	})
}

// Owed returns how many records a party owes.
func (t *Tracker) Owed(party string) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.owing[party]
}

// Stored is Owed without the records whose commit is under way.
func (t *Tracker) Stored(party string) (n uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.owing[party] == 0 {
		return 0
	}
	for id, l := range t.lanes {
		if owed := l.owed[party]; !owed.Empty() {
			n += owed.Count(nil)
			for r := range positions.Spans(t.beyond(id), owed) {
				n -= r.Len()
			}
		}
	}
	return n
}

// beyond returns the positions that a lane's mark has not reached.
func (t *Tracker) beyond(id uint64) envelope.Run {
	return envelope.Run{First: t.Mark(id).Position, End: envelope.MaxPosition}
}

// Snapshot returns, by lane, the records that a party owes and whose commit is over.
func (t *Tracker) Snapshot(party string) map[uint64]*positions.Map {
	t.mu.Lock()
	defer t.mu.Unlock()
	owed := map[uint64]*positions.Map{}
	for id, l := range t.lanes {
		if !l.owed[party].Empty() {
			owed[id] = l.owed[party].Clone()
			owed[id].Set(t.beyond(id), envelope.Unsaid)
		}
	}
	return owed
}
