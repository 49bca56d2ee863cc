// Package dedupe decides which copy of a message is delivered.
//
// A node first syncs a record, and then claims the message's key for it. The claim names the record. So if the node
// claims again, after a crash or a lost reply, it finds its own claim and does not take the record for a duplicate.
//
// A claim is not a delivery. A copy that meets another node's claim is a duplicate only once that node has published
// that it delivered its own copy.
//
// A store that forgets a claim causes a repeat, never a loss.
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

// A Key names a message within a group.
type Key [16]byte

// A Token names a record and its content. A journal's epochs are random, so an epoch also identifies a node.
type Token struct{ Epoch, Position, Fingerprint uint64 }

// A Claim asks for one record to be the delivered copy of its message.
type Claim struct {
	Key   Key
	Token Token
	// Home is the record's position before it was requeued, plus one. It is zero if the record was not requeued. A
	// claim that names that earlier position belongs to this record.
	Home uint64

	// asSent is the fingerprint of the payload's exact bytes, which the first release of relay put in its claims.
	// It differs from Token.Fingerprint only for JSON with line breaks or with space around it.
	asSent uint64
}

// NewClaim returns the claim of the record that holds e. The fingerprint leaves out what may differ when a producer
// sends the same message again: the time, the trace headers, and the line breaks and surrounding space that JSON
// loses in a sink's line.
func NewClaim(group string, e *envelope.Envelope, epoch, position uint64) Claim {
	var short [192]byte
	buf := short[:0]
	if len(group)+len(e.Origin)+len(e.Topic)+len(e.ID) > len(short)-8 {
		var long [4 * (envelope.MaxName + 2)]byte // a second array, so that short names need not clear a large one
		buf = long[:0]
	}
	buf = binary.AppendUvarint(buf, uint64(len(group)))
	buf = append(buf, group...)
	name := sha256.Sum256(e.AppendName(buf))
	data := e.LineData()
	sum := fingerprint(e, data)
	c := Claim{Key: Key(name[:]), Token: Token{epoch, position, sum}, asSent: sum}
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

// The verdicts. Only Contested can change later.
const (
	Deliver   Verdict = iota
	Duplicate         // another copy is delivered in its place
	Conflict          // the record's id was claimed for other content
	Contested         // another live node has claimed the message and not yet delivered it: ask again later
)

// Progress says that an epoch's node is alive, and has delivered its records before Position,
// except those in Except. Except is sorted.
type Progress struct {
	Epoch, Position uint64
	Except          []uint64
}

// Stats say whether a store has had to forget claims early.
type Stats struct {
	Evicted   uint64 // keys lost since the store was made
	Shortened bool   // some keys were lost within the last TTL
}

// Traits describe a kind of store. They never change.
type Traits struct {
	Name       string // the name that the status shows
	Shared     bool   // other nodes may use the store, so they need this node's progress
	ClaimBytes int64  // the space that one claim takes in the data directory
}

// A Store remembers claims for a TTL. It is safe for concurrent use.
type Store interface {
	// Claim takes the keys that are free, and returns a verdict for each claim. The claims are of synced records, in
	// journal order, and may share keys. mine reports whether a token names a record of the caller's journal.
	// A call is safe to repeat, whether it failed or not.
	Claim(ctx context.Context, claims []Claim, mine func(Token) bool) ([]Verdict, error)
	// Publish tells the other nodes of this node's progress. A position never goes back.
	Publish(ctx context.Context, progress []Progress) error
	// Lookup returns the token that holds each key, or the zero token.
	Lookup(ctx context.Context, keys []Key) ([]Token, error)
	// Put sets each key to its token for a TTL, even if the key is already claimed.
	Put(ctx context.Context, claims []Claim) error
	// Abandon says that a data directory is gone, so that its undelivered claims are taken over at
	// once. It never blocks.
	Abandon(directory string)
	// Expire frees the memory and disk space of expired claims. Call it every few seconds.
	Expire()
	// Shed drops the oldest claims to free space in the data directory, and reports whether it freed any.
	Shed() bool
	// Stats and Traits never block.
	Stats() Stats
	Traits() Traits
}

// against returns the verdict on a claim, given the token that holds its key. It answers Contested
// for another node's claim to the same content. The store must then find out what that node has done.
func (c *Claim) against(holder Token, mine func(Token) bool) Verdict {
	t := c.Token
	if holder.Fingerprint == c.asSent {
		t.Fingerprint = c.asSent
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
		return Deliver // only the later of two records is a duplicate; otherwise both could be dropped
	}
}

// losses are the keys that a store forgot early.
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
