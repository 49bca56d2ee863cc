// Package dedupe decides which copy of a message is delivered.
//
// A node first syncs a record to disk, and then claims the message's Key for that record. The claim names the record.
// So if the node claims again, after a crash or a lost reply, it recognises its own claim and does not treat the record
// as a duplicate.
//
// A claim does not prove a delivery. If another node holds the claim, this node's copy is a duplicate only after the
// other node has published that it delivered its own copy.
//
// If a store forgets a claim, a message may be delivered twice, but is never lost.
package dedupe

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
)

// A Key identifies a message in a dedupe store. It is a hash of the group's name and the message's origin, topic and
// id.
type Key [16]byte

// A Token identifies the record that holds a claim. Epoch and Position locate the record, and Fingerprint is a hash of
// its content. An epoch is the random id of a range of records that one process wrote to its journal, so it also
// identifies a node.
type Token struct{ Epoch, Position, Fingerprint uint64 }

// A Claim asks that one record (Token) be the copy of a message (Key) that is delivered. Other copies are then
// duplicates.
type Claim struct {
	Key   Key
	Token Token
	// Home is set if the record was requeued, which means copied to a new position in the journal. It is the record's
	// original position plus one, or zero if the record was not requeued. A stored claim that names the original
	// position counts as this record's own claim.
	Home uint64
	// Seizes is set if this node must not wait for another node that has claimed the message and not delivered it. The
	// claim is then taken over at once, as if that node were dead. Both nodes may deliver the message.
	Seizes bool

	// anyContent is set if the message repeats any earlier message with its id, whatever their contents.
	anyContent bool
	// asSent is the content hash computed from the payload's exact bytes. The first release of relay stored that hash
	// in its claims, so it must still match. It differs from Token.Fingerprint only for JSON with line breaks, or with
	// leading or trailing white space.
	asSent uint64
}

// NewClaim returns the claim for the record that holds e. epoch and position locate that record (see Token). The
// claim's fingerprint, a hash of the content, ignores what may differ when a producer sends the same message again.
// That is the time, the trace headers, and the white space that a sink removes from a JSON payload (see
// Envelope.LineData).
func NewClaim(group string, e *envelope.Envelope, epoch, position uint64) Claim {
	var short [192]byte
	buf := short[:0]
	if len(group)+len(e.Origin)+len(e.Topic)+len(e.ID) > len(short)-8 {
		// Only very long names need this larger buffer. It is declared inside the branch, so that other calls do not
		// spend time on zeroing it.
		var long [4 * (envelope.MaxName + 2)]byte
		buf = long[:0]
	}
	buf = binary.AppendUvarint(buf, uint64(len(group)))
	buf = append(buf, group...)
	name := sha256.Sum256(e.AppendName(buf))
	data := e.LineData()
	sum := fingerprint(e, data)
	c := Claim{Key: Key(name[:]), Token: Token{epoch, position, sum}, asSent: sum}
	c.anyContent = e.HasProviderID()
	if len(data) != len(e.Data) {
		c.asSent = fingerprint(e, e.Data)
	}
	return c
}

// fingerprint returns a hash of a message's content: its payload, ordering key, method and path.
func fingerprint(e *envelope.Envelope, data []byte) uint64 {
	payload := xxhash.Sum64(data)
	if e.Key == "" && e.Method == "" && e.Path == "" {
		return payload
	}
	sums := [...]uint64{payload, xxhash.Sum64String(e.Key), xxhash.Sum64String(e.Method), xxhash.Sum64String(e.Path)}
	var parts [32]byte
	for i, part := range sums {
		binary.BigEndian.PutUint64(parts[8*i:], part)
	}
	return xxhash.Sum64(parts[:])
}

// A Verdict says what to do with a record.
type Verdict uint8

// The values of Verdict. Contested is temporary: asking again may give another verdict. The other verdicts are final.
const (
	Deliver   Verdict = iota
	Duplicate         // drop the record, because another copy of the message is delivered instead
	Conflict          // a message with the same id but different content already holds the claim
	Contested         // another live node has claimed the message and not yet delivered it: ask again later
)

// Progress says that a node is alive, and how far it has delivered the records of one epoch (see Token). The node has
// delivered every record before Position, except for the positions listed in Except. Except is sorted.
type Progress struct {
	Epoch, Position uint64
	Except          []uint64
}

// Stats say whether a store has had to forget claims early.
type Stats struct {
	Evicted   uint64 // how many keys the store has dropped before they expired, since it was made
	Shortened bool   // if set, the store has dropped keys early within the last TTL (a claim's lifetime)
}

// Traits describe a kind of store. They never change.
type Traits struct {
	Name       string // the store's name in the node's status report
	Shared     bool   // if set, other nodes may use the store too, so this node must call Store.Publish
	ClaimBytes int64  // the space that one claim takes in the data directory
}

// A Store remembers each claim for a fixed time, the TTL. It is safe for concurrent use.
type Store interface {
	// Claim stores each claim whose key is not yet claimed, and returns a verdict for every claim. The claims must be
	// for records that are synced to disk, in journal order. Several claims may have the same key. mine reports whether
	// a token names a record of the caller's journal. A call is safe to repeat, whether it failed or not.
	Claim(ctx context.Context, claims []Claim, mine func(Token) bool) ([]Verdict, error)
	// Publish tells the other nodes how far this node has delivered. A position lower than one already published is
	// ignored.
	Publish(ctx context.Context, progress []Progress) error
	// Lookup returns, for each key, the Token of the record that has claimed it. The Token is zero if the key is not
	// claimed.
	Lookup(ctx context.Context, keys []Key) ([]Token, error)
	// Put stores each claim for a full TTL, and replaces any existing claim to the same key.
	Put(ctx context.Context, claims []Claim) error
	// Abandon tells the store that the data directory with this id is gone. Claims that the directory made and did not
	// deliver can then be taken over at once, without waiting for a timeout. Abandon never blocks.
	Abandon(directory string)
	// Expire frees the memory and disk space of expired claims. Call it every few seconds.
	Expire()
	// Shed drops the oldest claims to free space in the data directory, and reports whether it freed any.
	Shed() bool
	// Stats and Traits never block.
	Stats() Stats
	Traits() Traits
}

// against returns the verdict on c, given holder, the token that is already stored under c's key. It returns Contested
// if holder is another node's claim to the same content. The store must then find out whether that node has delivered
// its copy, and whether it is still alive.
func (c *Claim) against(holder Token, mine func(Token) bool) Verdict {
	t := c.Token
	if holder.Fingerprint == c.asSent || c.anyContent {
		t.Fingerprint = holder.Fingerprint
	}
	switch {
	case holder == t:
		return Deliver
	case holder.Fingerprint != t.Fingerprint:
		return Conflict
	case !mine(holder):
		return Contested
	case holder.Position < t.Position && holder.Position+1 != c.Home:
		return Duplicate
	default:
		// The stored claim names this record at its position before a requeue, or a later record of this journal. Only
		// the later of two records can be a duplicate, or else both could be dropped.
		return Deliver
	}
}

// losses counts the claims that a store dropped before they expired, and records when that last happened.
type losses struct {
	count atomic.Uint64
	last  atomic.Pointer[time.Time]
}

func (l *losses) add(n uint64) {
	if n > 0 {
		l.count.Add(n)
		l.happened()
	}
}

func (l *losses) happened() { l.last.Store(new(time.Now())) }

func (l *losses) stats(ttl time.Duration) Stats {
	last := l.last.Load()
	return Stats{Evicted: l.count.Load(), Shortened: last != nil && time.Since(*last) < ttl}
}
