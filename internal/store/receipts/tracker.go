// Package receipts is the receiving end of receipts. It knows what has become of each message that another
// relay has sent here. Such a message is named by its source: the sender's lane, and its position on that lane.
//
// The [Tracker] notes only what is not delivered. A position before its lane's mark is delivered, unless it is
// unsettled at some destination or has had another end. Destinations report to the tracker through a [Reporter].
// No other package changes the tracker, and this package alone decides the order of a report and its commit.
//
// Invariants:
//   - A message is unsettled no later than the commit that stores its record and moves the lane's mark.
//   - It stays unsettled until its end is reported. That happens before the record can be freed.
//   - A record that has gone with no such report is called lost, and never delivered.
//   - A record is never called lost because a commit is under way.
//
// Changes are notes, which reach the disk with the journal's next commit. Everything is safe for concurrent use.
package receipts

import (
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// A Tracker follows the messages of all lanes that end in one journal.
type Tracker struct {
	journal *journal.Journal

	// moving is held while messages move from the parked store to the journal. It is taken before mu.
	moving iolock.Mutex

	mu        sync.Mutex
	lanes     map[uint64]*lane
	unnoted   map[uint64]bool       // the lanes with changes that are not yet in the notes
	counts    map[string]uint64     // how many messages are unsettled, by account
	aliases   map[string]aliasIndex // by account
	searches  map[*search]bool      // the audits, and the searches for first copies, that are under way
	unaudited bool                  // damage may have taken notes, and Audited has not been called

	expiredAt time.Time // when Expire last ran; only Expire uses it
}

// A lane is what is known of one sender's positions.
type lane struct {
	// unsettled has the states of the unsettled messages, by account. Each queue has an account under its own
	// name. Each sink has a second account, for its duplicates.
	unsettled map[string]*positions.Map
	ends      *positions.Map
	watchers  map[*Watcher]bool
	sender    senderView
	// Damage may have taken the notes of the positions before doubted. Such a position counts as lost
	// unless a note says otherwise, so its delivery is noted too.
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
		journal:  j,
		lanes:    map[uint64]*lane{},
		unnoted:  map[uint64]bool{},
		counts:   map[string]uint64{},
		aliases:  loadAliases(j),
		searches: map[*search]bool{},
	}
	for name, ends := range positions.LoadMaps(j, notekey.Ends) {
		t.lane(parseHex(name)).ends = ends
	}

	notes := journal.Notes{}
	for name, states := range positions.LoadMaps(j, notekey.Unsettled) {
		text, account, _ := strings.Cut(name, "/")
		id := parseHex(text)
		t.lane(id).unsettled[account] = states
		states.Set(t.beyondMark(id), envelope.Unsaid) // A crash undid the commit of these messages.
		t.counts[account] += states.Count(nil)
		t.flush(notes, id)
	}
	if j.RecoveredPastDamage() {
		for id, mark := range t.marks() {
			notes[notekey.Doubted+hex(id)] = wire.Uints(nil, mark.Position)
		}
	}
	j.SetNotes(notes)
	for account := range t.aliases {
		t.forgetAliases(account)
	}

	for name, note := range j.Notes(notekey.Doubted) {
		t.lane(parseHex(name)).doubted = new(wire.Reader{Rest: note}).Uint()
		t.unaudited = j.Damaged() > 0
	}
	return t
}

// Accept calls commit, which stores new records. Their messages are unsettled from just before that, at the
// destinations that are given. If commit fails, they are forgotten again.
func (t *Tracker) Accept(byDestination map[string]routing.Sources, commit func() error) error {
	for destination, sources := range byDestination {
		t.add(destination, sources)
	}
	err := commit()
	if err != nil {
		for destination, sources := range byDestination {
			t.update(destination, sources, envelope.Unsaid)
		}
	}
	return err
}

// Freed says that a lane's sender will not ask about the positions before one. What was lost stays
// noted, since a sender that crashes may ask after all.
func (t *Tracker) Freed(id, before uint64) {
	t.change(routing.Sources{id: {{End: before}}}, func(id uint64, freed envelope.Run) {
		l := t.lane(id)
		if l.ends.Count(envelope.State.Settled) == 0 {
			return
		}
		var settled envelope.Runs
		for run, state := range positions.Spans(freed, l.ends) {
			if state.Settled() {
				settled = append(settled, run)
			}
		}
		for _, run := range settled {
			l.ends.Set(run, envelope.Unsaid)
		}
	})
}

// add makes some messages pending in an account.
func (t *Tracker) add(account string, sources routing.Sources) {
	t.change(sources, func(id uint64, run envelope.Run) { t.addRun(id, account, run) })
}

// update gives a new state to those of some messages that are unsettled in an account, and returns how many
// changed. Unless the new state is a held one, they leave the account. envelope.Unsaid undoes add.
func (t *Tracker) update(account string, sources routing.Sources, state envelope.State) (changed uint64) {
	t.change(sources, func(id uint64, run envelope.Run) {
		changed += t.updateRun(id, account, run, state)
	})
	return changed
}

// change calls edit, under t.mu, for each run of some sources. It then notes what edit has done.
func (t *Tracker) change(sources routing.Sources, edit func(lane uint64, run envelope.Run)) {
	if len(sources) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, runs := range sources {
		for _, run := range runs {
			edit(id, run)
		}
		t.unnoted[id] = true
	}
	t.note()
}

// count returns how many messages are unsettled in an account.
func (t *Tracker) count(account string) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.counts[account]
}

// The caller of each method below holds t.mu.

func (t *Tracker) lane(id uint64) *lane {
	if t.lanes[id] == nil {
		t.lanes[id] = &lane{unsettled: map[string]*positions.Map{}, ends: &positions.Map{}}
	}
	return t.lanes[id]
}

// beyondMark returns the positions that a lane's mark has not reached.
func (t *Tracker) beyondMark(id uint64) envelope.Run {
	return envelope.Run{First: t.Mark(id).Position, End: envelope.MaxPosition}
}

func (t *Tracker) addRun(id uint64, account string, run envelope.Run) {
	l := t.lane(id)
	if l.unsettled[account] == nil {
		l.unsettled[account] = &positions.Map{}
	}
	t.set(l, account, run, envelope.Pending)
	t.unnoted[id] = true
	for s := range t.searches {
		s.sawMessages(account, id, run)
	}
}

func (t *Tracker) updateRun(id uint64, account string, within envelope.Run, state envelope.State) (changed uint64) {
	l := t.lane(id)
	t.unnoted[id] = true
	for _, run := range l.unsettled[account].Changes(within, state) {
		changed += run.Len()
		l.changing(run)
		if state.Held() {
			t.set(l, account, run, state)
		} else {
			t.set(l, account, run, envelope.Unsaid)
			if state > envelope.Delivered || (state == envelope.Delivered && run.First < l.doubted) {
				l.ends.Raise(run, state)
			}
		}
		for w := range l.watchers {
			w.changed(run)
		}
	}
	return changed
}

func (t *Tracker) set(l *lane, account string, run envelope.Run, state envelope.State) {
	states := l.unsettled[account]
	t.counts[account] -= states.Count(nil)
	states.Set(run, state)
	t.counts[account] += states.Count(nil)
	if t.counts[account] == 0 {
		delete(t.counts, account)
	}
}

// note gives the journal the changes of all lanes.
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

// flush puts one lane's changes in notes.
func (t *Tracker) flush(notes journal.Notes, id uint64) {
	l := t.lanes[id]
	l.ends.Flush(notes, t.journal, notekey.Ends+hex(id)+"/")
	for account, states := range l.unsettled {
		states.Flush(notes, t.journal, notekey.Unsettled+hex(id)+"/"+account+"/")
		// A destination soon needs its empty map again. Sites are too many to keep one for each.
		if states.Empty() && routing.Owner(account) != account {
			delete(l.unsettled, account)
		}
	}
}
