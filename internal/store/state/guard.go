package state

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

// A Guard keeps a site from taking a value after a newer one. It remembers the newest value of each key that has come
// down from any head office. It compares the times that the head offices give, and not the times of arrival.
type Guard struct {
	messages *journal.Journal
	openLog  func() (*journal.Journal, error)
	log      atomic.Pointer[journal.Journal] // nil until there are too many rows for a note; see guard_log.go

	// checking is held from Begin until Check.End, so that batches from two head offices are checked one after the
	// other. It guards logged and compacted. Lock it before mu.
	checking  iolock.Mutex
	logged    int // how many rows the log has
	compacted int // how many keys the guard had when the log was last rewritten or loaded

	mu     sync.Mutex
	newest table[taken]  // changed only while both locks are held
	skew   time.Duration // how far the site's clock was ahead of head office's, at the last batch
}

// A taken describes the newest value of a key that the site has stored.
type taken struct {
	stamp
	id    uint32 // a hash of the message's origin and id
	lane  uint16 // a hash of the lane on which the value came
	until uint16 // the day, counted from 1970, from which the key may be forgotten; zero means never
}

func idOf(m *envelope.Envelope) uint32 {
	var buffer [256]byte
	return uint32(xxhash.Sum64(m.AppendName(buffer[:0])))
}

func dayOf(t time.Time) uint16 { return uint16(min(max(t.Unix()/(24*60*60), 0), math.MaxUint16-1)) }

// A Check is the guard's work on one batch from a head office. Only one goroutine may use it.
type Check struct {
	guard   *Guard
	sender  uint64
	lane    uint16
	now     time.Time // the later of the site's clock and the sender's; a value that is dated after it has a wrong time
	changed map[key]taken
}

// Begin starts to check a batch, and waits while another batch is checked. Unless it fails, the caller must call End.
func (g *Guard) Begin(b *envelope.Batch) (*Check, error) {
	g.checking.Lock()
	if err := g.moveNote(); err != nil {
		g.checking.Unlock()
		return nil, err
	}
	g.mu.Lock()
	g.skew = b.Skew
	g.mu.Unlock()
	return &Check{
		guard:   g,
		sender:  b.Node,
		lane:    shortHash(b.To.Lane),
		now:     time.Now().Add(max(-b.Skew, 0)),
		changed: map[key]taken{},
	}, nil
}

// Outdated reports whether a message is a value that is older than one that the site has taken. Otherwise a value
// becomes the newest of its key. Pass the message as it came, before its time is corrected for the site's clock.
// A repeat of the newest value is left to dedupe.
func (c *Check) Outdated(m *envelope.Envelope) bool {
	if !IsValue(m) {
		return false
	}
	k := keyOf(m)
	v := taken{stamp: stampOf(m, m.Born(), c.sender), id: idOf(m), lane: c.lane}
	old, known := c.changed[k]
	if !known {
		old, known = c.guard.newest.get(k)
	}
	if known && !c.follows(m, v, old) {
		return v.id != old.id
	}
	// A key that is deleted or has expired is remembered for KeepDeletes longer, in case a head office has missed that.
	if len(m.Data) == 0 || m.ExpiresIn > 0 {
		v.until = dayOf(time.Now().Add(m.ExpiresIn+KeepDeletes)) + 1
	}
	c.changed[k] = v
	return false
}

// follows reports whether v, which describes m, is newer than old.
//
// Two values with the same time are in the order of their head office's journal. If they come from two head offices,
// that order is not known, and the first to arrive stays.
func (c *Check) follows(m *envelope.Envelope, v, old taken) bool {
	if !v.samePath(old.stamp) {
		return v.lead(old.stamp, c.now.Add(longestTransit)) > 0
	}
	lead := v.lead(old.stamp, c.now)
	if mayBeOvertaken(m) {
		return lead > 0
	}
	// On one lane, head office has already put the values in order, even if its clock was set back between them. But it
	// does not compare a value with one that has expired.
	return lead >= 0 || (v.lane == old.lane && old.until == 0)
}

// Note returns the note that must be committed together with the batch's messages. ok is false if none is needed.
func (c *Check) Note() (key string, note []byte, ok bool) {
	if len(c.changed) == 0 {
		return "", nil, false
	}
	old := c.guard.messages.Note(notekey.Newest)
	note = append(make([]byte, 0, len(old)+len(c.changed)*rowBytes), old...)
	for k, v := range c.changed {
		note = appendRow(note, k, v)
	}
	return notekey.Newest, note, true
}

// End finishes the check. Set stored if the batch's messages were committed, together with the note.
func (c *Check) End(stored bool) {
	g := c.guard
	defer g.checking.Unlock()
	if !stored {
		return
	}
	g.mu.Lock()
	for k, v := range c.changed {
		g.newest.put(k, v)
	}
	g.mu.Unlock()
	_ = g.moveNote() // After an error the rows stay in the note, and Begin tries again.
}

// Freeze keeps the site from taking values until thaw is called. The answers of Replaced stay true until then.
func (g *Guard) Freeze() (thaw func()) {
	g.checking.Lock()
	return g.checking.Unlock
}

// Replaced reports whether the site has taken a newer value since it stored m, which came from another relay. It never
// blocks.
func (g *Guard) Replaced(m *envelope.Envelope) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.newest.count == 0 || !IsValue(m) {
		return false
	}
	newest, known := g.newest.get(keyOf(m))
	if !known || newest.id == idOf(m) {
		return false
	}
	// A message with a delay or an expiry was stored with a time by the site's clock. The guard has head office's
	// times.
	asSent := *m
	if m.Delay > 0 || m.ExpiresIn > 0 {
		asSent.Trail.Skew -= max(g.skew, 0)
	}
	// A message that is later than the newest value is no value: its head office no longer has `keep: state`.
	return stampOf(&asSent, time.Now(), 0).lead(newest.stamp, time.UnixMilli(newest.at)) <= 0
}
