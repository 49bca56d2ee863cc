package parked

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/memfs"
)

const (
	hook       = "hook"
	journalDir = "/parked"
)

// A rig is a Store for tests. Its journal segments and its cache are so small that a few messages fill them.
type rig struct {
	*Store
	t        require.TestingT
	fs       *memfs.FS
	indexDir string
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, fs: memfs.New(), indexDir: filepath.Join(t.TempDir(), "index")}
	r.open()
	t.Cleanup(r.stop)
	return r
}

func (r *rig) start() {
	j, err := journal.Open(journal.Options{FS: r.fs, Dir: journalDir, SegmentBytes: 2 << 10})
	require.NoError(r.t, err)
	r.Store, err = Open(Options{Journal: j, IndexDir: r.indexDir, cacheBytes: 32 << 10})
	require.NoError(r.t, err)
}

// open starts the store and lets it finish its work in the background.
func (r *rig) open() {
	r.start()
	r.background.Wait()
}

// stop closes the store and its journal. It ignores errors, because both fail after a
// power cut.
func (r *rig) stop() {
	_ = r.Close()
	_ = r.journal.Close()
}

func (r *rig) restart() {
	require.NoError(r.t, r.Close())
	require.NoError(r.t, r.journal.Close())
	r.open()
}

// crash cuts the power, and gives the store no chance to save its index.
func (r *rig) crash(keep memfs.Keep) {
	r.fs = r.fs.Crash(keep)
	r.close = func() error { return nil }
	r.index.file.Close()
}

func (r *rig) apply(c Change)          { require.NoError(r.t, r.Apply(c)) }
func (r *rig) add(messages ...Message) { r.apply(Change{Add: messages}) }
func (r *rig) compact()                { require.NoError(r.t, r.Compact(context.Background(), calm)) }

func calm() bool   { return false }
func urgent() bool { return true }

// all returns the messages in order of Ref.
func (r *rig) all() (messages []Message) {
	for m, err := range r.Scan(context.Background(), Cursor{}, nil) {
		require.NoError(r.t, err)
		messages = append(messages, m)
	}
	byRef := func(a, b Message) int { return cmp.Compare(a.Ref, b.Ref) }
	inScanOrder := func(a, b Message) int { return cmp.Or(cmp.Compare(a.Home, b.Home), byRef(a, b)) }
	require.True(r.t, slices.IsSortedFunc(messages, inScanOrder))
	slices.SortFunc(messages, byRef)
	return messages
}

func (r *rig) ripe() []string {
	messages, err := r.Ripe(hook, Limit{})
	require.NoError(r.t, err)
	return ids(messages)
}

func (r *rig) ready(limit Limit, skip func(uint64) bool) (found []string) {
	for _, state := range []State{Retrying, Behind} {
		messages, err := r.Ready(hook, state, limit, skip)
		require.NoError(r.t, err)
		found = append(found, ids(messages)...)
	}
	return found
}

func (r *rig) holds(key string) bool {
	held, err := r.BlocksKeys(hook, []Key{{"shop", key}})
	require.NoError(r.t, err)
	return held[0]
}

// message returns a test message. If key is not empty, the message has Keyed set, so it keeps its key's order.
func message(id, key string, state State, wait time.Duration) Message {
	return Message{
		Destination: hook, State: state, Keyed: key != "", Wait: wait,
		Envelope: envelope.Envelope{ID: id, Topic: "sales", Origin: "shop", Key: key, Data: []byte("body of " + id)},
	}
}

// letters returns n dead letters, each with a different key, whose later messages it would hold up.
func letters(from, n int) (messages []Message) {
	for i := from; i < from+n; i++ {
		messages = append(messages, message(fmt.Sprint("m", i), fmt.Sprint("k", i), Dead, 0))
	}
	return messages
}

func each[T any](messages []Message, field func(*Message) T) (values []T) {
	for i := range messages {
		values = append(values, field(&messages[i]))
	}
	return values
}

func ids(messages []Message) []string { return each(messages, func(m *Message) string { return m.ID }) }
func refs(messages []Message) []uint64 {
	return each(messages, func(m *Message) uint64 { return m.Ref })
}

// facts returns, as text, the fields of each message that must survive a restart.
// Times are left out.
func facts(messages []Message) []string {
	return each(messages, func(m *Message) string {
		return fmt.Sprintln(m.Ref, m.Destination, m.ID, m.Origin, m.Key, string(m.Data), m.Replay,
			m.State, m.Reason, m.Error, m.Attempts, m.Keyed, m.Lineage)
	})
}
