package dedupe

import (
	"context"
	"fmt"
	"hash/maphash"
	"time"
)

// Embedded is a Store for one node: a table in memory, backed by a Log.
//
// The store ages claims by a clock of its own, which never goes back. That clock follows the monotonic clock while
// the process runs, and uses the wall clock only for the gap between two runs.
type Embedded struct {
	log       Log
	ttl       time.Duration
	maxMemory int64
	started   time.Time
	losses    losses

	turn   chan struct{} // the lock for the fields below; a channel, so that a context can end the wait
	table  table
	offset time.Duration // the time on the store's clock at started
	loaded bool
	unread uint64 // until the table is loaded: the position of the log's next record
	last   stamp  // the stamp of the last record that was loaded
	buffer []byte
}

// NewEmbedded returns a store whose claims last for ttl, or less if they outgrow maxMemory bytes.
// The first call to Claim reads the log.
func NewEmbedded(log Log, ttl time.Duration, maxMemory int64) *Embedded {
	return &Embedded{
		log:       log,
		ttl:       ttl,
		maxMemory: maxMemory,
		started:   time.Now(),
		turn:      make(chan struct{}, 1),
		table:     table{seed: maphash.MakeSeed(), grain: min(ttl/100, time.Second)},
	}
}

func (e *Embedded) unlock() { <-e.turn }

func (e *Embedded) now() stamp { return stamp{time.Now(), e.offset + time.Since(e.started)} }

// Claim implements Store. No other node shares the store, so a token that is not the caller's has
// no live owner, and is taken over.
func (e *Embedded) Claim(ctx context.Context, claims []Claim, mine func(Token) bool) (verdicts []Verdict, err error) {
	err = e.write(ctx, func(now stamp) {
		verdicts = e.claim(claims, now, func(c *Claim, holder Token) Verdict { return c.against(holder, mine) })
	})
	if err != nil {
		return nil, err
	}
	return verdicts, nil
}

// Put implements Store.
func (e *Embedded) Put(ctx context.Context, claims []Claim) error {
	return e.write(ctx, func(now stamp) { e.claim(claims, now, func(*Claim, Token) Verdict { return Contested }) })
}

// Lookup implements Store.
func (e *Embedded) Lookup(ctx context.Context, keys []Key) ([]Token, error) {
	tokens := make([]Token, len(keys))
	return tokens, e.write(ctx, func(stamp) {
		for i := range keys {
			if at := e.table.find(&keys[i]); at.slot != nil {
				tokens[i] = e.table.token(*at.slot)
			}
		}
	})
}

// write locks the store, loads the table if necessary, drops the expired claims, and calls use. It then appends to
// the log the rows that use has added.
func (e *Embedded) write(ctx context.Context, use func(now stamp)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case e.turn <- struct{}{}:
		defer e.unlock()
	case <-ctx.Done():
		return ctx.Err()
	}
	if !e.loaded {
		if err := e.load(ctx); err != nil {
			return fmt.Errorf("read the claims: %w", err)
		}
	}
	now := e.now()
	e.expire(now.clock)
	end := e.table.end
	use(now)
	if e.table.end > end {
		if err := e.log.Append(e.buffer); err != nil {
			e.table.truncate(end)
			return fmt.Errorf("write the claims: %w", err)
		}
	}
	e.losses.add(e.evict())
	return nil
}

// claim takes each key that is free, or for which against says Contested. It puts those claims in the table, and
// leaves their log record in e.buffer.
func (e *Embedded) claim(claims []Claim, now stamp, against func(*Claim, Token) Verdict) []Verdict {
	verdicts := make([]Verdict, len(claims))
	record := e.log.End()
	e.buffer = now.appendTo(e.buffer[:0])
	var previous Token
	for i := range claims {
		if i%warmClaims == 0 {
			e.table.warm(claims[i:min(i+warmClaims, len(claims))])
		}
		c := &claims[i]
		at := e.table.find(&c.Key)
		if at.slot != nil {
			if verdict := against(c, e.table.token(*at.slot)); verdict != Contested {
				verdicts[i] = verdict
				continue
			}
		}
		e.table.put(at, c, now.clock, record)
		e.buffer = appendClaim(e.buffer, c, previous)
		previous = c.Token
	}
	return verdicts
}

func (e *Embedded) expire(now time.Duration) {
	e.table.dropWhile(func(r *run) bool { return now-r.newest >= e.ttl })
}

// evict drops the oldest claims until the table fits in maxMemory, and returns how many it dropped.
func (e *Embedded) evict() uint64 {
	return e.table.dropWhile(func(*run) bool { return e.table.over(e.maxMemory) })
}

// load reads the log, from where an earlier call stopped.
func (e *Embedded) load(ctx context.Context) error {
	var claims []Claim
	for record, err := range e.log.Records(e.unread) {
		if err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		claims = e.restore(record, claims[:0])
		e.unread = record.Position + 1
	}
	e.resumeClock()
	e.loaded = true
	return nil
}

// restore puts a record's claims in the table. It returns scratch for the next call.
func (e *Embedded) restore(record Record, scratch []Claim) []Claim {
	at, claims, ok := record.decode(scratch)
	if !ok {
		e.losses.happened()
		return claims
	}
	e.last = at
	e.expire(at.clock)
	for i := range claims {
		e.table.put(e.table.find(&claims[i].Key), &claims[i], at.clock, record.Position)
	}
	if e.evict() > 0 {
		e.losses.happened() // the run that first evicted the claims has counted them
	}
	return claims
}

// resumeClock sets the store's clock to the last record's, plus the time that has passed since.
func (e *Embedded) resumeClock() {
	gap := e.started.Sub(e.last.wall)
	e.offset = e.last.clock + min(max(gap, 0), e.ttl)
	if gap < 0 {
		// The wall clock went back. Without a stamp by the new clock, the next start would again find
		// that no time has passed. If this write fails, the next start tries again.
		_ = e.log.Append(e.now().appendTo(nil))
	}
}

// Publish implements Store. It does nothing, because no other node shares the store.
func (e *Embedded) Publish(context.Context, []Progress) error { return nil }

// Abandon implements Store. It does nothing, because no copy ever waits on another directory's claim.
func (e *Embedded) Abandon(string) {}

// Stats implements Store.
func (e *Embedded) Stats() Stats { return e.losses.stats(e.ttl) }

// Traits implements Store.
func (e *Embedded) Traits() Traits {
	return Traits{Name: "embedded", ClaimBytes: int64(fixedBytes + 2)}
}

// Expire implements Store. It waits for a call in progress, and for the disk.
func (e *Embedded) Expire() {
	e.turn <- struct{}{}
	defer e.unlock()
	if e.loaded {
		e.expire(e.now().clock)
	} else if time.Since(e.started) < e.ttl {
		return // any record may still be live
	}
	keep := e.log.End()
	if e.loaded && !e.table.empty() {
		keep = e.table.runs[0].record
	}
	_ = e.log.Trim(keep) // the next call tries again
}

// Shed implements Store.
func (e *Embedded) Shed() bool {
	e.turn <- struct{}{}
	defer e.unlock()
	first, ok := e.log.Shed()
	if !ok {
		return false
	}
	if e.loaded {
		e.expire(e.now().clock)
	}
	e.losses.count.Add(e.table.dropWhile(func(r *run) bool { return r.record < first }))
	e.losses.happened()
	return true
}
