package deduper

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
)

const (
	// maxPreviewed bounds the claims that wait for Read. They take 56 bytes each.
	maxPreviewed = 1 << 16
	// previewLife is how long those claims are kept. A limit is needed because their block may never be stored.
	previewLife = 10 * time.Second
)

// previews are the claims of blocks that Read has yet to reach, without their epoch and position.
type previews struct {
	seed maphash.Seed

	mu      sync.Mutex
	byBlock map[uint64][]dedupe.Claim
	count   int
	since   time.Time // when byBlock was last empty
}

// Preview computes the claims of a block that is about to be stored, while intake has the block unpacked. Read then
// need not unpack the block again.
func (d *Deduper) Preview(block envelope.Block, envelopes []envelope.Envelope) {
	if block.Size() < envelope.TightBytes || !d.previews.haveRoom() { // small blocks are cheap to unpack again
		return
	}
	claims := make([]dedupe.Claim, len(envelopes))
	d.claimsOf(claims, envelopes)
	d.previews.put(block, claims)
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

// Expire drops the previews if Read has not taken them all for a while. Call it every few seconds.
func (d *Deduper) Expire() {
	p := &d.previews
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Since(p.since) >= previewLife {
		p.byBlock = nil
		p.count = 0
	}
}
