package state

import (
	"cmp"
	"context"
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

// A Set is the state of one destination at head office: the newest value of each key. A value is current until it ends.
// It ends as envelope.Superseded when a newer value replaces it, and as envelope.Discarded when it expires.
//
// Only the ends are saved. After a start, the first call to Advance reads the values to find the current ones. Methods
// never block, unless they take a context.
type Set struct {
	journal     *journal.Journal
	destination string
	since       uint64 // the destination has had `keep: state` from this position on

	advancing iolock.Mutex // held by Advance, and guards newest; lock it before mu
	newest    table[value]

	mu       sync.Mutex
	at       journal.Place // the set has seen the records before this place
	current  *positions.Bitmap
	ended    *positions.Map // the values that have ended, until their records are freed
	ends     uint64         // how many values have ended since the start
	summary  Summary
	expiries expiries
	closed   bool // set by Delete; the notes must not be written again
}

// A value is the current value of one key.
type value struct {
	stamp
	position uint64
	bytes    uint32 // the size of the payload; zero for a delete
}

// A Summary counts the current values of a Set.
type Summary struct {
	Keys    uint64 // the keys that have a value, without the deleted keys
	Deleted uint64 // the keys whose delete is still kept
	Bytes   uint64 // the size of the values' payloads
}

// Tally returns the count and the bytes of the values' records.
func (s Summary) Tally() journal.Tally {
	return journal.Tally{Count: s.Keys + s.Deleted, Bytes: s.Bytes}
}

// Open returns a destination's saved set, or nil if the destination has none.
func Open(j *journal.Journal, destination string) *Set {
	note := j.Note(notekey.State + destination)
	if len(note) == 0 {
		return nil
	}
	head := j.Head().Position
	s := &Set{
		journal:     j,
		destination: destination,
		since:       min(new(wire.Reader{Rest: note}).Uint(), head),
		current:     &positions.Bitmap{},
	}
	s.at.Position = s.since
	s.ended = positions.LoadMap(j, s.endedPrefix())
	// If damage has cut the journal's end, new records will take these positions.
	s.ended.Set(envelope.Run{First: head, End: envelope.MaxPosition}, envelope.Unsaid)
	s.save()
	return s
}

// Create saves a new set for a destination, and returns it. Its values are the ones that are stored from now on.
func Create(j *journal.Journal, destination string) *Set {
	j.SetNote(notekey.State+destination, wire.Uints(nil, j.Head().Position))
	return Open(j, destination)
}

// Delete deletes what is saved of the set.
func (s *Set) Delete() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	notes := journal.Notes{notekey.State + s.destination: nil}
	s.journal.DeleteAll(notes, s.endedPrefix())
	s.journal.SetNotes(notes)
}

func (s *Set) endedPrefix() string { return notekey.EndedValues + s.destination + "/" }

// save gives the new ends to the journal, for its next commit. The caller holds s.mu.
func (s *Set) save() {
	notes := journal.Notes{}
	s.ended.Flush(notes, s.journal, s.endedPrefix())
	if len(notes) > 0 && !s.closed {
		s.journal.SetNotes(notes)
	}
}

// Advance reads the records that were stored since the last call, and ends the values that are replaced or have
// expired. After an error, the next call goes on where this one stopped.
func (s *Set) Advance(ctx context.Context) error {
	s.advancing.Lock()
	defer s.advancing.Unlock()
	s.mu.Lock()
	from := s.at
	s.mu.Unlock()

	head := s.journal.Head().Position
	err := s.read(ctx, from, head, func(e *journal.Entry, envelopes []envelope.Envelope) {
		s.addEntry(e, envelopes)
		s.at = e.End()
	})
	if err != nil {
		return err
	}
	s.mu.Lock()
	if s.at.Position < head {
		s.at = journal.Place{Position: head}
	}
	s.mu.Unlock()
	return s.expire(ctx)
}

// read calls visit, with s.mu locked, for each journal entry in [from, to) that has a broadcast of the destination. It
// saves the ends that visit adds before it unlocks s.mu.
func (s *Set) read(
	ctx context.Context, from journal.Place, to uint64, visit func(*journal.Entry, []envelope.Envelope),
) error {
	if from.Position >= to {
		return nil
	}
	var unpacker envelope.Unpacker
	for e, err := range s.journal.ScanRoutes(from, to, s.destination) {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if e.Route(s.destination) == nil {
			continue
		}
		envelopes, err := unpacker.Unpack(e.Body)
		if err != nil {
			return err
		}
		s.mu.Lock()
		visit(e, envelopes)
		s.save()
		s.mu.Unlock()
	}
	return nil
}

// addEntry adds the values of one journal entry. The caller holds both locks.
func (s *Set) addEntry(e *journal.Entry, envelopes []envelope.Envelope) {
	route := e.Route(s.destination)
	lineages := routing.LineagesOf(e)
	for i := range envelopes {
		m := &envelopes[i]
		position := e.Place.Position + uint64(i)
		if !route.Has(i) || !IsValue(m) || s.ended.At(position) != envelope.Unsaid {
			continue
		}
		path := lineages.Source(i).Lane
		if mayBeOvertaken(m) || m.Trail.Hops() > 1 {
			path = 0
		}
		v := value{stamp: stampOf(m, e.Time, path), position: position, bytes: uint32(len(m.Data))}
		if s.add(keyOf(m), v, e.Time) {
			s.expiries.note(position, expiryOf(m, e.Time))
		}
	}
}

// add makes v the current value of its key, unless the key has a newer value. It reports whether v became current. Of
// two values with the same time, the later record wins. The caller holds both locks.
func (s *Set) add(k key, v value, arrived time.Time) bool {
	old, known := s.newest.get(k)
	if known && v.lead(old.stamp, arrived) < 0 {
		s.noteEnd(v.position, envelope.Superseded)
		return false
	}
	if known {
		s.end(old, envelope.Superseded)
	}
	s.newest.put(k, v)
	s.current.Add(v.position)
	s.summary.Bytes += uint64(v.bytes)
	*s.summary.counterOf(v)++
	return true
}

// end ends a current value. The caller holds both locks, and must replace or remove the value in s.newest.
func (s *Set) end(v value, as envelope.State) {
	s.current.RemoveRun(envelope.Run{First: v.position, End: v.position + 1})
	s.summary.Bytes -= uint64(v.bytes)
	*s.summary.counterOf(v)--
	s.noteEnd(v.position, as)
}

func (s *Set) noteEnd(position uint64, as envelope.State) {
	s.ended.Set(envelope.Run{First: position, End: position + 1}, as)
	s.ends++
}

func (s *Summary) counterOf(v value) *uint64 {
	if v.bytes == 0 {
		return &s.Deleted
	}
	return &s.Keys
}

// Forget deletes what the set has noted about the records in a range, which have been freed, except for the records in
// kept. kept may be nil.
func (s *Set) Forget(freed envelope.Run, kept *positions.Bitmap) {
	s.mu.Lock()
	defer s.mu.Unlock()
	gone := &positions.Bitmap{}
	for run := range positions.Spans(freed, s.ended) {
		gone.AddRun(run)
	}
	if kept != nil {
		gone.RemoveAll(kept)
	}
	for run := range positions.Spans(freed, positions.MapOf(gone, envelope.Pending)) {
		s.ended.Set(run, envelope.Unsaid)
	}
	s.save()
}
