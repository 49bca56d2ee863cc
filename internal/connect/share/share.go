// Package share merges the invites of a group's members through their Redis.
//
// Redis holds the records of all members as one text, and the text's digest. A member reads the digest. If its own
// records have another digest, it adds Redis's records to its file, and writes back the union. Redis is only a meeting
// place: each member has every record on its disk, so any member can refill a Redis that has lost them.
package share

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/relay/relay/internal/connect/invite"
	"github.com/relay/relay/internal/connect/secure"
)

const (
	// every is how often a member looks for changes.
	every = time.Second
	// A merge may take the time patience. If a request waits for the merge, it may take only the time haste.
	patience = 10 * time.Second
	haste    = 2 * time.Second
	// maxRounds is how many times one merge tries to write, if other members keep writing first.
	maxRounds = 4
)

// replaceScript stores the records ARGV[3] and their digest ARGV[2], and returns 1. If the stored digest is no longer
// ARGV[1], another member has written first. The script then changes nothing, and returns 0.
const replaceScript = `
local digest = redis.call('GET', KEYS[1])
if digest and digest ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[2], ARGV[3])
redis.call('SET', KEYS[1], ARGV[2])
return 1`

// A Member is one node's part in sharing. It is safe for concurrent use.
type Member struct {
	client  redis.UniversalClient
	keys    []string // of the digest, and of the records
	name    string
	invites *secure.Invites
	log     *slog.Logger
	failure atomic.Pointer[error] // why the last merge failed; nil if it worked

	turn   chan struct{} // is full during a merge, and guards the fields below
	book   *invite.Book  // the last book whose digest was worked out
	digest string
}

// NewMember returns the member of a group that has a name and these invites. The caller closes the client.
func NewMember(client redis.UniversalClient, group, name string, invites *secure.Invites, log *slog.Logger) *Member {
	// The braces put both keys in the same slot of a Redis Cluster.
	prefix := "relay:{" + digestOf(group)[:32] + "}:invites"
	return &Member{
		client:  client,
		keys:    []string{prefix + ":digest", prefix},
		name:    name,
		invites: invites,
		log:     log,
		turn:    make(chan struct{}, 1),
	}
}

func digestOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// Run merges every second, until ctx ends. To end a call that waits for Redis, close the client.
func (m *Member) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(every):
			m.mergeWithin(ctx, patience)
		}
	}
}

// MergeNow merges for a caller that cannot wait long. It does nothing while merges fail, and leaves the work to Run.
func (m *Member) MergeNow(ctx context.Context) {
	if m.Err() == nil {
		m.mergeWithin(ctx, haste)
	}
}

// Err returns why the last merge failed, or nil.
func (m *Member) Err() error {
	if err := m.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (m *Member) mergeWithin(parent context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(parent, limit)
	defer cancel()
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return
	}

	switch err := m.merge(ctx); {
	case parent.Err() != nil:
	case err != nil:
		if m.Err() == nil {
			m.log.Warn("cannot share invites with the group", "error", err)
		}
		m.failure.Store(&err)
	case m.Err() != nil:
		m.log.Info("invites are shared with the group again")
		m.failure.Store(nil)
	}
}

func (m *Member) merge(ctx context.Context) error {
	theirs, err := m.client.Get(ctx, m.keys[0]).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	book, err := m.invites.Book()
	if err == nil && book.Knows(m.name) && m.digestOf(book) == theirs {
		return nil
	}
	for range maxRounds {
		done, err := m.exchange(ctx)
		if done || err != nil {
			return err
		}
	}
	return nil // other members keep writing, so the next merge brings them this member's records
}

// exchange adds Redis's records to the member's, and the member's to Redis's. done is false if another member wrote to
// Redis meanwhile.
func (m *Member) exchange(ctx context.Context) (done bool, err error) {
	values, err := m.client.MGet(ctx, m.keys...).Result()
	if err != nil {
		return false, err
	}
	if len(values) != len(m.keys) {
		return false, fmt.Errorf("redis answered an MGET of 2 keys with %d values", len(values))
	}
	theirs, _ := values[0].(string)
	records, _ := values[1].(string)
	// Records that do not fit their digest are damaged, or one of the keys was evicted. They count as lost.
	whole := digestOf(records) == theirs
	if !whole {
		records = ""
	}

	var union string
	err = m.invites.Merge(ctx, func(book *invite.Book) error {
		if err := book.Merge(records); err != nil {
			return fmt.Errorf("the invites in Redis: %w", err)
		}
		// A site must not enrol under this member's name at another member.
		book.Reserve(m.name, time.Now())
		union = book.Export()
		return nil
	})
	if err != nil || (whole && union == records) {
		return true, err
	}
	return m.client.Eval(ctx, replaceScript, m.keys, theirs, digestOf(union), union).Bool()
}

func (m *Member) digestOf(book *invite.Book) string {
	if book != m.book {
		m.book = book
		m.digest = digestOf(book.Export())
	}
	return m.digest
}
