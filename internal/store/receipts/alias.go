package receipts

import (
	"encoding/binary"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// An Alias makes a message follow the record at a position of this node's journal. It serves where no record
// names the message as its source: a duplicate follows its first copy, and a forwarded message follows the
// position of a copy that was dropped for room.
type Alias struct {
	Source   routing.Source
	Position uint64
}

// aliasesPerNote is how many positions of a lane share one note of aliases.
const aliasesPerNote = 1024

// An aliasChunk names one note of aliases.
type aliasChunk struct{ lane, number uint64 }

// An aliasIndex has, for each of an account's notes of aliases, a run that covers the positions that they follow.
type aliasIndex map[aliasChunk]envelope.Run

func (c aliasChunk) key(account string) string {
	return notekey.Aliases + account + "/" + hex(c.lane) + "." + hex(c.number)
}

// sources returns the positions on the lane that a chunk covers.
func (c aliasChunk) sources() envelope.Run {
	return envelope.Run{First: c.number * aliasesPerNote, End: (c.number + 1) * aliasesPerNote}
}

// encode returns the note of a chunk, given the position that each of its sources follows.
//
// The aliases are written in the order of their sources, as steps from the alias before. The first step is from the
// start of the chunk, and from position 0. Equal steps are written once:
//
//	count          uvarint
//	source step    uvarint
//	position step  varint
//
// So the aliases 1→100, 3→102, 5→104 and 7→106 are (1, 1, 100) and (3, 2, 2).
func (c aliasChunk) encode(bySource map[uint64]uint64) (note []byte) {
	type step struct{ source, position uint64 }
	var repeated step
	var count uint64
	write := func() {
		if count > 0 {
			note = binary.AppendVarint(wire.Uints(note, count, repeated.source), int64(repeated.position))
		}
	}

	last := step{source: c.sources().First}
	for _, source := range slices.Sorted(maps.Keys(bySource)) {
		next := step{source - last.source, bySource[source] - last.position}
		if next != repeated {
			write()
			repeated = next
			count = 0
		}
		count++
		last = step{source, bySource[source]}
	}
	write()
	return note
}

// decode yields the aliases in a chunk's note.
func (c aliasChunk) decode(note []byte) iter.Seq[Alias] {
	return func(yield func(Alias) bool) {
		a := Alias{Source: routing.Source{Lane: c.lane, Position: c.sources().First}}
		for r := (wire.Reader{Rest: note}); r.More(); {
			count := min(r.Uint(), aliasesPerNote)
			sourceStep := r.Uint()
			positionStep := uint64(r.Int())
			for range count {
				a.Source.Position += sourceStep
				a.Position += positionStep
				if !yield(a) {
					return
				}
			}
		}
	}
}

// followed returns a run that covers the positions that a note's aliases follow.
func (c aliasChunk) followed(note []byte) envelope.Run {
	run := envelope.Run{First: envelope.MaxPosition}
	for a := range c.decode(note) {
		run.First = min(run.First, a.Position)
		run.End = max(run.End, a.Position+1)
	}
	return run
}

func loadAliases(j *journal.Journal) map[string]aliasIndex {
	indexes := map[string]aliasIndex{}
	for key, note := range j.Notes(notekey.Aliases) {
		account, name, _ := strings.Cut(key, "/")
		lane, number, _ := strings.Cut(name, ".")
		if indexes[account] == nil {
			indexes[account] = aliasIndex{}
		}
		chunk := aliasChunk{parseHex(lane), parseHex(number)}
		indexes[account][chunk] = chunk.followed(note)
	}
	return indexes
}

// ImportAliases adds aliases that an older format stored in another way, to an account as that format named it.
func (t *Tracker) ImportAliases(account string, aliases []Alias) { t.addAliases(account, aliases, nil) }

// addAliases notes aliases for an account's messages, and then adds some messages to the account as pending. Each
// alias replaces any earlier alias of its source.
func (t *Tracker) addAliases(account string, aliases []Alias, pending routing.Sources) {
	t.mu.Lock()
	defer t.mu.Unlock()
	chunks := map[aliasChunk]map[uint64]uint64{}
	for _, a := range aliases {
		if a.Source.Lane == 0 {
			continue
		}
		chunk := aliasChunk{a.Source.Lane, a.Source.Position / aliasesPerNote}
		if chunks[chunk] == nil {
			chunks[chunk] = map[uint64]uint64{}
			for old := range chunk.decode(t.journal.Note(chunk.key(account))) {
				chunks[chunk][old.Source.Position] = old.Position
			}
		}
		chunks[chunk][a.Source.Position] = a.Position
	}

	notes := journal.Notes{}
	for chunk, bySource := range chunks {
		if t.aliases[account] == nil {
			t.aliases[account] = aliasIndex{}
		}
		note := chunk.encode(bySource)
		notes[chunk.key(account)] = note
		t.aliases[account][chunk] = chunk.followed(note)
	}
	t.journal.SetNotes(notes)

	for id, runs := range pending {
		for _, run := range runs {
			t.addRun(id, account, run)
		}
	}
	t.note()
}

// unsettledAliases yields the aliases of an account's unsettled messages. It reads only the notes whose followed
// positions pick takes, or all if pick is nil. The loop runs without t.mu.
func (t *Tracker) unsettledAliases(account string, pick func(followed envelope.Run) bool) iter.Seq[Alias] {
	return func(yield func(Alias) bool) {
		t.mu.Lock()
		index := maps.Clone(t.aliases[account])
		t.mu.Unlock()

		for chunk, followed := range index {
			if pick != nil && !pick(followed) {
				continue
			}
			for _, a := range t.readAliases(account, chunk) {
				if !yield(a) {
					return
				}
			}
		}
	}
}

// readAliases returns the aliases in one note whose messages are unsettled.
func (t *Tracker) readAliases(account string, chunk aliasChunk) (aliases []Alias) {
	t.mu.Lock()
	defer t.mu.Unlock()
	unsettled := t.lane(chunk.lane).unsettled[account]
	for a := range chunk.decode(t.journal.Note(chunk.key(account))) {
		if unsettled.At(a.Source.Position) != envelope.Unsaid {
			aliases = append(aliases, a)
		}
	}
	return aliases
}

// followAliases gives each message with an alias the state that a map has for the position that it follows. It
// returns how many messages changed.
func (t *Tracker) followAliases(account string, states *positions.Map) (changed uint64) {
	if states.Empty() {
		return 0
	}
	var report Report
	for a := range t.unsettledAliases(account, states.Any) {
		if state := states.At(a.Position); state != envelope.Unsaid {
			report.addSource(a.Source, state)
		}
	}
	for state, sources := range report.states {
		changed += t.update(account, sources, state)
	}

	// A message may also have been settled through its own record, if that was not yet freed.
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.aliases[account]) > 0 {
		t.forgetAliases(account)
	}
	return changed
}

// forgetAliases deletes an account's notes of aliases in which every message is settled. The caller holds t.mu.
func (t *Tracker) forgetAliases(account string) {
	notes := journal.Notes{}
	for chunk := range t.aliases[account] {
		if l := t.lanes[chunk.lane]; l == nil || !l.unsettled[account].Any(chunk.sources()) {
			notes[chunk.key(account)] = nil
			delete(t.aliases[account], chunk)
		}
	}
	if len(t.aliases[account]) == 0 {
		delete(t.aliases, account)
	}
	t.journal.SetNotes(notes)
}
