// Package receipts is the receiving end of receipts. It knows what has become of each message that another
// relay has sent here. Such a message is named by its source: the sender's lane, and its position on that lane.
//
// The [Tracker] stores a state only for messages that are not delivered. A position before its lane's mark counts as
// delivered, unless it is unsettled at some destination or has another end. An end is a final state, such as discarded
// or lost. Destinations report to the tracker through a [Reporter]. No other package changes the tracker, and only this
// package decides whether a report comes before or after the commit that it describes.
//
// Invariants:
//   - A message is unsettled no later than the commit that stores its record and moves the lane's mark.
//   - It stays unsettled until its end is reported. That happens before the record can be freed.
//   - A record that has gone with no such report is called lost, and never delivered.
//   - A record is never called lost because a commit is under way.
//
// Changes are stored as notes (see journal.Notes), which reach the disk with the journal's next commit. Everything is
// safe for concurrent use.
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

// A Tracker keeps the state of each message that other relays have sent to this node, for all lanes.
type Tracker struct {
	journal *journal.Journal

	// moving is locked while messages move from the parked store to the journal. Lock moving before mu.
	moving iolock.Mutex

	mu       sync.Mutex
	lanes    map[uint64]*lane
	unnoted  map[uint64]bool       // the lanes with changes that have not been given to the journal yet
	counts   map[string]uint64     // the number of unsettled messages in each account
	aliases  map[string]aliasIndex // an index of the stored aliases of each account
	searches map[*search]bool      // the running searches for lost records and for first copies of duplicates
	// unreconciled is set if damage to the journal may have destroyed stored states, and the queues have not been
	// searched for lost records since.
	unreconciled bool

	expiredAt time.Time // when Expire last ran; only Expire uses it
}

// A lane holds the states of the messages that have arrived on one lane of a sender.
type lane struct {
	// unsettled has the states of the unsettled messages, by account. An account is a named list of unsettled messages.
	// Each queue has an account with the queue's name. Each sink has a second account, for its duplicates.
	unsettled map[string]*positions.Map
	ends      *positions.Map
	watchers  map[*Watcher]bool
	sender    senderView
	// doubted is a position before which damage to the journal may have destroyed stored states. An earlier position
	// counts as lost if it has no stored state. So for these positions, the state Delivered is stored too.
	doubted uint64
}

func hex(n uint64) string { return strconv.FormatUint(n, 16) }

func parseHex(s string) uint64 {
	n, _ := strconv.ParseUint(s, 16, 64)
	return n
}

// Open returns a tracker with the states that are stored in a journal.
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
		states.Set(t.beyondMark(id), envelope.Unsaid) // Forget messages past the mark: a crash undid their commit.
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
		t.unreconciled = j.Damaged() > 0
	}
	return t
}

// Accept marks new messages as unsettled at their destinations, and then calls commit, which must store their records.
// If commit fails, the tracker forgets the messages again.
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

// Freed records that the sender of lane id has freed its messages before the given position, and will not ask about
// them again. The tracker forgets their final states. It keeps the state Lost, because a sender that crashes may still
// ask.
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

// add gives some messages the state Pending in an account (see lane.unsettled).
func (t *Tracker) add(account string, sources routing.Sources) {
	t.change(sources, func(id uint64, run envelope.Run) { t.addRun(id, account, run) })
}

// update gives a new state to each of the given messages that is unsettled in an account, and returns how many messages
// changed. A final state removes the messages from the account. So does envelope.Unsaid, which records no result.
func (t *Tracker) update(account string, sources routing.Sources, state envelope.State) (changed uint64) {
	t.change(sources, func(id uint64, run envelope.Run) {
		changed += t.updateRun(id, account, run, state)
	})
	return changed
}

// change calls edit, with t.mu locked, for each range of positions in sources. It then gives the changes to the
// journal, to be stored with the next commit.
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

// count returns how many messages are unsettled in an account (see lane.unsettled).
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

// beyondMark returns the range of all positions at or after a lane's mark. No message there has been committed yet.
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

// note gives the unsaved changes of all lanes to the journal, which stores them with its next commit.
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

// flush adds one lane's unsaved changes to notes, the keys and values that the journal will store.
func (t *Tracker) flush(notes journal.Notes, id uint64) {
	l := t.lanes[id]
	l.ends.Flush(notes, t.journal, notekey.Ends+hex(id)+"/")
	for account, states := range l.unsettled {
		states.Flush(notes, t.journal, notekey.Unsettled+hex(id)+"/"+account+"/")
		// Delete an empty map only if it is a site's, because there can be very many sites. A destination's empty map
		// is kept, because the destination will soon need it again.
		if states.Empty() && routing.Owner(account) != account {
			delete(l.unsettled, account)
		}
	}
}
