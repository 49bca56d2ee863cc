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

// An Alias says that a received message (Source) gets its state from the record at Position in this node's journal. It
// is used where no record has that Source. There are two cases. A duplicate gets the state of its first copy. A
// forwarded message whose copy was dropped to make room gets the state of the position that the copy had.
type Alias struct {
	Source   routing.Source
	Position uint64
}

// aliasesPerNote is how many consecutive positions of a lane have their Alias values stored together, under one key of
// the journal's notes.
const aliasesPerNote = 1024

// An aliasChunk identifies aliasesPerNote consecutive positions of a lane. Their Alias values are stored together, in
// one note of the journal.
type aliasChunk struct{ lane, number uint64 }

// An aliasIndex lists the stored chunks of aliases of one account. For each chunk, it has a range of journal positions
// that contains every record that the chunk's aliases point to.
type aliasIndex map[aliasChunk]envelope.Run

func (c aliasChunk) key(account string) string {
	return notekey.Aliases + account + "/" + hex(c.lane) + "." + hex(c.number)
}

// sources returns the range of the lane's positions that belong to the chunk.
func (c aliasChunk) sources() envelope.Run {
	return envelope.Run{First: c.number * aliasesPerNote, End: (c.number + 1) * aliasesPerNote}
}

// encode returns the bytes that store a chunk's aliases. bySource maps each alias's position on the lane to its
// position in this node's journal.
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

// decode yields the aliases that are stored in note, which is a result of encode.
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

// followed returns the smallest range of journal positions that contains every record that a stored chunk of aliases
// points to.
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

// ImportAliases adds aliases that were read from an older format of the data directory. account is the name under which
// that format stored them.
func (t *Tracker) ImportAliases(account string, aliases []Alias) { t.addAliases(account, aliases, nil) }

// addAliases stores aliases for the messages of an account (see lane.unsettled). It then adds the messages in pending
// to the account, with the state Pending. A new Alias replaces any earlier Alias with the same Source.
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

// unsettledAliases yields the aliases of the unsettled messages in an account (see lane.unsettled). Aliases are stored
// in chunks. pick gets the range of journal positions that a chunk's aliases point to, and returns whether to read that
// chunk. If pick is nil, every chunk is read. t.mu is not held while the caller's loop body runs.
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

// readAliases returns the aliases that are stored in one chunk, leaving out the aliases of settled messages.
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

// followAliases gives each message of an account that has an alias the state of the record that the alias points to.
// states has the records' states by position. It returns how many messages changed.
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

	// Delete the aliases of settled messages, even if this call changed no state. A message with an alias can also be
	// settled through its own record, if that record is not freed yet.
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.aliases[account]) > 0 {
		t.forgetAliases(account)
	}
	return changed
}

// forgetAliases deletes each stored chunk of an account's aliases in which every message is settled. The caller holds
// t.mu.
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
