package lease

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/dispatch"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/routing"
)

// When an inbox closes, as at a clean stop, it saves its leases as journal notes (small key-value pairs). The notes are
// deleted once an inbox of that name has restored the leases, or once the destination is no longer an inbox.
//
// A note has up to perNote messages, in these uvarints:
//
//	when it was written, in Unix milliseconds
//	for each message:
//	  flags, attempts
//	  home*, and ref* if it is parked or else position*
//	  if it is leased: id*, and the milliseconds* from the writing to the lease's end
//
// A number with a star is stored as a signed varint: the difference from the same field of the previous message. So a
// lease usually takes six bytes.
const perNote = 4096

// These flags are stored with each saved lease. flagParked means that the message came from the parked store. The other
// flags match the fields of dispatch.Saved.
const (
	flagParked = 1 << iota
	flagSampled
	flagAlone
	flagLeased
	flagInBatch
)

func notePrefix(destination string) string { return notekey.Leases + destination + "/" }

// ForgetOthers deletes from the journal the saved leases of every destination that is not an inbox in specs.
func ForgetOthers(j *journal.Journal, specs []*driver.Spec) {
	deleted := journal.Notes{}
	for rest := range j.Notes(notekey.Leases) {
		name, _, _ := strings.Cut(rest, "/")
		if !slices.ContainsFunc(specs, func(s *driver.Spec) bool { return s.Name == name && s.Traits().Fetched }) {
			deleted[notekey.Leases+rest] = nil
		}
	}
	j.SetNotes(deleted)
}

func (in *inboxDriver) writeNotes() {
	in.deleteNotes()
	notes := journal.Notes{}
	for chunk := range slices.Chunk(in.core.Save(), perNote) {
		notes[notePrefix(in.dest.Name)+strconv.Itoa(len(notes))] = encodeNote(chunk, time.Now())
	}
	in.dest.Node.Dir.Messages.SetNotes(notes)
	in.noted = len(notes) > 0
}

func (in *inboxDriver) deleteNotes() {
	if !in.noted {
		return
	}
	j := in.dest.Node.Dir.Messages
	prefix := notePrefix(in.dest.Name)
	deleted := journal.Notes{}
	for number := range j.Notes(prefix) {
		deleted[prefix+number] = nil
	}
	j.SetNotes(deleted)
	in.noted = false
}

// readNotes returns the leases that an inbox saved in the journal when it closed, sorted by the positions of their
// messages.
func readNotes(j *journal.Journal, destination string) (all []dispatch.Saved) {
	for _, note := range j.Notes(notePrefix(destination)) {
		all = append(all, decodeNote(note, time.Now())...)
	}
	slices.SortFunc(all, func(a, b dispatch.Saved) int { return cmp.Compare(a.Position, b.Position) })
	return all
}

// A series encodes or decodes a sequence of numbers. Each number is stored as its difference from the previous number.
type series struct{ last uint64 }

func (s *series) append(b []byte, n uint64) []byte {
	distance := int64(n - s.last)
	s.last = n
	return binary.AppendVarint(b, distance)
}

func (s *series) read(r *wire.Reader) uint64 {
	s.last += uint64(r.Int())
	return s.last
}

func flagIf(set bool, flag uint64) uint64 {
	if set {
		return flag
	}
	return 0
}

func encodeNote(all []dispatch.Saved, now time.Time) []byte {
	var homes, places, ids, ends series
	b := wire.Uints(nil, uint64(now.UnixMilli()))
	for _, s := range all {
		flags := flagIf(s.Ref != 0, flagParked) | flagIf(s.Sampled, flagSampled) | flagIf(s.Alone, flagAlone)
		flags |= flagIf(s.Leased, flagLeased) | flagIf(s.InBatch, flagInBatch)
		b = wire.Uints(b, flags, uint64(s.Attempts))
		b = homes.append(b, uint64(s.Home))
		b = places.append(b, cmp.Or(s.Ref, s.Position))
		if s.Leased {
			b = ids.append(b, s.LeaseID)
			b = ends.append(b, uint64(max(s.Ends.Sub(now).Milliseconds(), 0)))
		}
	}
	return b
}

// decodeNote decodes the leases that an inbox saved in one note of the journal. A clock that has gone back since then
// makes no lease longer.
func decodeNote(note []byte, now time.Time) (all []dispatch.Saved) {
	var homes, places, ids, ends series
	r := &wire.Reader{Rest: note}
	elapsed := max(now.Sub(time.UnixMilli(int64(r.Uint()))), 0)
	for r.More() {
		flags := r.Uint()
		s := dispatch.Saved{
			Sampled: flags&flagSampled != 0,
			Alone:   flags&flagAlone != 0,
			Leased:  flags&flagLeased != 0,
			InBatch: flags&flagInBatch != 0,
		}
		s.Attempts = int(r.Uint())
		s.Home = routing.Location(homes.read(r))
		if flags&flagParked != 0 {
			s.Ref = places.read(r)
		} else {
			s.Position = places.read(r)
		}
		if s.Leased {
			s.LeaseID = ids.read(r)
			left := time.Duration(ends.read(r)) * time.Millisecond
			s.Ends = now.Add(left - elapsed)
		}
		if !r.Bad {
			all = append(all, s)
		}
	}
	return all
}
