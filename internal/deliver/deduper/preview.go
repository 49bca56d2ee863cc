package deduper

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
)

const (
	// maxPreviewed bounds the claims that were computed while their messages were being stored, and that dedupe has not
	// yet used. They take 64 bytes each.
	maxPreviewed = 1 << 16
	// previewLife is how long claims that were computed in advance are kept. A limit is needed because their block of
	// messages may never be stored, and then dedupe never uses them.
	previewLife = 10 * time.Second
)

// previews caches the claims that were computed in advance, for blocks of messages that dedupe has not reached yet. The
// claims do not yet have their records' epochs and positions.
type previews struct {
	seed maphash.Seed

	mu      sync.Mutex
	byBlock map[uint64][]dedupe.Claim
	count   int
	since   time.Time // when the cache of claims was last empty
}

// Preview computes the claims of a block that is about to be stored, while intake has the block unpacked. Read then
// need not unpack the block again.
func (d *Deduper) Preview(block envelope.Block, envelopes []envelope.Envelope) {
	if !worthPreviewing(block) || !d.previews.haveRoom() {
		return
	}
	claims := make([]dedupe.Claim, len(envelopes))
	d.claimsOf(claims, envelopes)
	d.previews.put(block, claims)
}

// worthPreviewing reports whether unpacking a block again costs more than recognising it. That is not so for a small
// block, or for one that is not compressed.
func worthPreviewing(block envelope.Block) bool {
	return block.Size() >= envelope.TightBytes && len(block) < block.Size()
}

// bypassesDedupe reports whether a message is an operator's replay, or replaces a copy that was lost to damage.
func bypassesDedupe(e *envelope.Envelope) bool { return e.Replay || e.Trail.Lost }

// claimsOf fills in the claim of each message. The claim stays zero if the message bypasses dedupe.
func (d *Deduper) claimsOf(claims []dedupe.Claim, envelopes []envelope.Envelope) {
	for i := range envelopes {
		if e := &envelopes[i]; !bypassesDedupe(e) {
			claims[i] = dedupe.NewClaim(d.group, e, 0, 0)
		}
	}
}

func (p *previews) haveRoom() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.count < maxPreviewed
}

func (p *previews) put(block envelope.Block, claims []dedupe.Claim) {
	key := maphash.Bytes(p.seed, block)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.count == 0 {
		p.byBlock = map[uint64][]dedupe.Claim{}
		p.since = time.Now()
	}
	p.count = p.count + len(claims) - len(p.byBlock[key])
	p.byBlock[key] = claims
}

// take removes a block's claims and returns them, or returns nil.
func (p *previews) take(block envelope.Block) []dedupe.Claim {
	if !worthPreviewing(block) {
		return nil
	}
	key := maphash.Bytes(p.seed, block)
	p.mu.Lock()
	defer p.mu.Unlock()
	claims := p.byBlock[key]
	if claims != nil {
		delete(p.byBlock, key)
		p.count -= len(claims)
	}
	return claims
}

// Expire empties the cache of claims that were computed in advance, if the cache has not been empty for a while. Call
// it every few seconds.
func (d *Deduper) Expire() {
	p := &d.previews
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.since) >= previewLife {
		p.byBlock = nil
		p.count = 0
	}
}
