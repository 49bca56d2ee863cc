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

	// turn is the lock for the fields below. It is a channel, so that waiting for the lock can end with a context.
	turn   chan struct{}
	table  table
	offset time.Duration // what the store's own clock showed at the moment e.started
	loaded bool
	unread uint64 // while the table is being loaded: the position of the next log record to read
	last   stamp  // when the last log record that was loaded had been written
	buffer []byte
}

// NewEmbedded returns a store whose claims last for ttl. If the claims need more than maxMemory bytes, the oldest are
// dropped early. The log is not read until the store is first used.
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

// Claim stores the new claims and returns a verdict for each claim (see Store.Claim). No other node shares this store.
// So if a key is held by a record that is not in the caller's journal, no node will deliver that record, and the new
// claim replaces the old one.
func (e *Embedded) Claim(ctx context.Context, claims []Claim, mine func(Token) bool) (verdicts []Verdict, err error) {
	err = e.write(ctx, func(now stamp) {
		verdicts = e.claim(claims, now, func(c *Claim, holder Token) Verdict { return c.against(holder, mine) })
	})
	if err != nil {
		return nil, err
	}
	return verdicts, nil
}

// Put stores each claim, and replaces any existing claim to the same key.
func (e *Embedded) Put(ctx context.Context, claims []Claim) error {
	return e.write(ctx, func(now stamp) { e.claim(claims, now, func(*Claim, Token) Verdict { return Contested }) })
}

// Lookup returns, for each key, the Token of the record that has claimed it, or the zero Token.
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

// write locks the store, loads the table if necessary, drops the expired claims, and calls the function use. If that
// function added claims to the table, write then appends those claims to the log.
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

// claim stores each claim whose key is free, and returns a verdict for every claim. If a key is already held, the
// function against gives the verdict, and Contested means that the new claim replaces the old one. The stored claims go
// into the table, and are encoded in e.buffer for the caller to append to the log.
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

// load fills the table with the claims in the log. If an earlier call failed, load continues where that call stopped.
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

// restore puts the claims of one log record in the table. It decodes them into the slice scratch, and returns that
// slice for the next call to reuse.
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
		// Record that claims were dropped early, but do not count them: the process that first dropped them did.
		e.losses.happened()
	}
	return claims
}

// resumeClock sets the store's own clock after a restart. The new value is the clock's value in the last log record,
// plus the wall-clock time that has passed since that record.
func (e *Embedded) resumeClock() {
	gap := e.started.Sub(e.last.wall)
	e.offset = e.last.clock + min(max(gap, 0), e.ttl)
	if gap < 0 {
		// The wall clock went back. Log a record that holds only the current time. Without that record, the next start
		// would again find that no time has passed. If this write fails, the next start tries again.
		_ = e.log.Append(e.now().appendTo(nil))
	}
}

// Publish implements Store. It does nothing, because no other node shares the store.
func (e *Embedded) Publish(context.Context, []Progress) error { return nil }

// Abandon implements Store. It does nothing, because this store always replaces another data directory's claim at once.
func (e *Embedded) Abandon(string) {}

// Stats reports whether the store has dropped claims before they expired, and how many.
func (e *Embedded) Stats() Stats { return e.losses.stats(e.ttl) }

// Traits returns the store's name, and the disk space that one claim takes.
func (e *Embedded) Traits() Traits {
	return Traits{Name: "embedded", ClaimBytes: int64(fixedBytes + 2)}
}

// Expire frees the memory and disk space of expired claims. It may block, because it takes the store's lock and trims
// the log on disk.
func (e *Embedded) Expire() {
	e.turn <- struct{}{}
	defer e.unlock()
	if e.loaded {
		e.expire(e.now().clock)
	} else if time.Since(e.started) < e.ttl {
		return // the log has not been read yet, and any of its claims may be unexpired
	}
	keep := e.log.End()
	if e.loaded && !e.table.empty() {
		keep = e.table.runs[0].record
	}
	// If the log cannot be trimmed now, the next call of Expire tries again.
	_ = e.log.Trim(keep)
}

// Shed drops the oldest claims to free disk space, and reports whether it freed any.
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
