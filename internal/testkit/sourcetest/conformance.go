package sourcetest

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/source"
)

// A Fixture gives the conformance tests the application's side of one empty source, such as an outbox table. Every
// method fails the test if it cannot do its work.
type Fixture interface {
	// Connect returns a new connection to the source, as a relay would have.
	Connect() source.Source
	// Write starts to add an item with the topic "orders", and returns the item's sequence number. The item appears
	// when commit is called.
	Write(data string) (seq int64, commit func())
	// Replace gives an item's sequence number to a new item with another payload, as a restore from a backup can.
	Replace(seq int64, data string)
	// LockItem makes the application change an item, until unlock is called. The item then is as it was before.
	LockItem(seq int64) (unlock func())
	// BreakLock takes the source's lock from the relay that is reading it, without telling that relay.
	BreakLock()
}

// patience is how long a conformance test waits for something that another program does a little later, such as freeing
// a lock.
const patience = time.Minute

// Conform checks every rule of source.Source. newFixture must return a new, empty source for each rule.
func Conform(t *testing.T, newFixture func(*testing.T) Fixture) {
	rules := map[string]func(*trial){
		"one relay at a time has the lock":          oneReader,
		"a relay learns that it has lost the lock":  lostLock,
		"a listing keeps to its ranges and limit":   listing,
		"a late item is announced by its writer":    lateItem,
		"every relay makes the same message":        sameMessage,
		"a read keeps to its size":                  boundedRead,
		"an item stays until it is deleted":         staysUntilDeleted,
		"an item that has changed is not deleted":   changedItem,
		"a locked item holds up no other":           lockedItem,
		"a relay without the lock can still delete": deleteOnStandby,
	}
	for name, rule := range rules {
		t.Run(name, func(t *testing.T) {
			tr := &trial{t: t, fixture: newFixture(t)}
			tr.reader = tr.connect()
			require.NoError(t, tr.reader.Lock(t.Context()))
			rule(tr)
		})
	}
}

// A trial checks one rule that every source must obey. It starts with an empty source, and a connection that has the
// source's lock.
type trial struct {
	t       *testing.T
	fixture Fixture
	reader  source.Source
}

func (tr *trial) connect() source.Source {
	s := tr.fixture.Connect()
	tr.t.Cleanup(s.Close)
	return s
}

// add adds an item to the source for each payload, and returns the items' sequence numbers.
func (tr *trial) add(payloads ...string) (seqs []int64) {
	for _, data := range payloads {
		seq, commit := tr.fixture.Write(data)
		commit()
		seqs = append(seqs, seq)
	}
	return seqs
}

// list lists up to limit items in the given ranges of sequence numbers, with a hash of each item.
func (tr *trial) list(limit int, ranges ...source.Range) source.Listing {
	listing, err := tr.reader.List(tr.t.Context(), source.Query{Ranges: ranges, Limit: limit, Sums: true})
	require.NoError(tr.t, err)
	return listing
}

// all returns the sequence number and the hash of every item in the source.
func (tr *trial) all() (refs []source.Ref) {
	for _, head := range tr.list(1000, source.Everything).Heads {
		refs = append(refs, head.Ref)
	}
	return refs
}

func (tr *trial) read(seqs ...int64) []source.Item {
	items, done, err := tr.reader.Read(tr.t.Context(), seqs, 1<<20)
	require.NoError(tr.t, err)
	require.Equal(tr.t, len(seqs), done)
	return items
}

func (tr *trial) delete(s source.Source, refs ...source.Ref) (busy []source.Ref) {
	busy, err := s.Delete(tr.t.Context(), refs)
	require.NoError(tr.t, err)
	return busy
}

// await calls the given function until it returns true, and fails the test after a minute.
func (tr *trial) await(what string, done func() bool) {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		require.True(tr.t, time.Now().Before(deadline), "still waiting until %s", what)
	}
}

// takeOver waits until the given connection has the source's lock, and uses that connection from then on.
func (tr *trial) takeOver(s source.Source) {
	tr.await("the lock is free", func() bool {
		err := s.Lock(tr.t.Context())
		if errors.Is(err, source.ErrStandby) {
			s.Unlock()
			return false
		}
		require.NoError(tr.t, err)
		return true
	})
	tr.reader = s
}

func seqsIn(listing source.Listing) (seqs []int64) {
	for _, head := range listing.Heads {
		seqs = append(seqs, head.Seq)
	}
	return seqs
}

func oneReader(tr *trial) {
	first := tr.reader
	second := tr.connect()
	require.ErrorIs(tr.t, second.Lock(tr.t.Context()), source.ErrStandby)
	second.Unlock()

	first.Unlock()
	tr.takeOver(second)
	require.ErrorIs(tr.t, first.Lock(tr.t.Context()), source.ErrStandby)
}

func lostLock(tr *trial) {
	seqs := tr.add("a")
	first := tr.reader
	second := tr.connect()
	tr.fixture.BreakLock()
	tr.takeOver(second)
	_, err := first.List(tr.t.Context(), source.Query{Ranges: []source.Range{source.Everything}, Limit: 1})
	require.Error(tr.t, err)
	first.Unlock()

	tr.fixture.BreakLock()
	tr.takeOver(first)
	_, _, err = second.Read(tr.t.Context(), seqs, 1<<20)
	require.Error(tr.t, err)
}

func listing(tr *trial) {
	require.Empty(tr.t, tr.all())
	seqs := tr.add("a", "b", "c", "d", "e", "f")
	whole := tr.list(100, source.Everything)
	require.Equal(tr.t, seqs, seqsIn(whole))
	require.Equal(tr.t, "orders", whole.Heads[0].Topic)

	ranges := []source.Range{
		{First: math.MinInt64, Last: seqs[0]},
		{First: seqs[2], Last: seqs[2]},
		{First: seqs[4], Last: math.MaxInt64},
	}
	require.Equal(tr.t, []int64{seqs[0], seqs[2], seqs[4], seqs[5]}, seqsIn(tr.list(100, ranges...)))
	require.Equal(tr.t, []int64{seqs[0], seqs[2], seqs[4]}, seqsIn(tr.list(3, ranges...)))
	require.Empty(tr.t, tr.list(100, source.Range{First: math.MaxInt64, Last: math.MaxInt64}).Heads)
	require.Empty(tr.t, tr.list(100).Heads)
}

func lateItem(tr *trial) {
	late, commit := tr.fixture.Write("late")
	early := tr.add("early")
	before := tr.list(100, source.Everything)
	require.Equal(tr.t, early, seqsIn(before))
	require.Less(tr.t, tr.list(100, source.Everything).OldestWriter, before.NextWriter, "a writer has not ended")

	commit()
	tr.await("every writer has ended", func() bool { return tr.list(100).OldestWriter >= before.NextWriter })
	require.Equal(tr.t, []int64{late, early[0]}, seqsIn(tr.list(100, source.Everything)))
}

func sameMessage(tr *trial) {
	seqs := tr.add("same", "same")
	items := tr.read(seqs...)
	require.Equal(tr.t, tr.all(), []source.Ref{items[0].Ref, items[1].Ref})
	require.NotEqual(tr.t, items[0].Message.ID, items[1].Message.ID)

	message := items[0].Message
	require.Nil(tr.t, items[0].Fault)
	require.Equal(tr.t, "orders", message.Topic)
	require.Equal(tr.t, "same", string(message.Data))
	message.Origin = "shop"
	message.Time = envelope.Now()
	require.NoError(tr.t, message.Validate())

	tr.reader.Unlock()
	tr.takeOver(tr.connect())
	require.Equal(tr.t, items, tr.read(seqs...))
}

func boundedRead(tr *trial) {
	large := strings.Repeat("x", 1000)
	seqs := tr.add(large, large, large, large, large, large)
	for _, maxBytes := range []int{1, 2500} {
		items, done, err := tr.reader.Read(tr.t.Context(), seqs, maxBytes)
		require.NoError(tr.t, err)
		require.Len(tr.t, items, done)
		require.GreaterOrEqual(tr.t, done, 1)
		require.LessOrEqual(tr.t, done, maxBytes/len(large)+1)
	}
}

func staysUntilDeleted(tr *trial) {
	seqs := tr.add("a", "b", "c")
	refs := tr.all()
	tr.read(seqs...)
	require.Equal(tr.t, refs, tr.all())

	require.Empty(tr.t, tr.delete(tr.reader, refs[2], refs[0], refs[0]))
	require.Equal(tr.t, refs[1:2], tr.all())
	require.Empty(tr.t, tr.delete(tr.reader, refs[0]), "the item is gone already")
	left := tr.read(seqs...)
	require.Len(tr.t, left, 1)
	require.Equal(tr.t, refs[1], left[0].Ref)
}

func changedItem(tr *trial) {
	seqs := tr.add("old", "kept")
	before := tr.read(seqs...)
	tr.fixture.Replace(seqs[0], "new")
	require.Empty(tr.t, tr.delete(tr.reader, before[0].Ref, before[1].Ref))

	after := tr.read(seqs...)
	require.Len(tr.t, after, 1)
	require.Equal(tr.t, "new", string(after[0].Message.Data))
	require.NotEqual(tr.t, before[0].Sum, after[0].Sum)
	require.NotEqual(tr.t, before[0].Message.ID, after[0].Message.ID)
}

func lockedItem(tr *trial) {
	seqs := tr.add("a", "b", "c")
	unlock := tr.fixture.LockItem(seqs[1])
	refs := tr.all()
	require.Len(tr.t, tr.read(seqs...), 3)
	require.Equal(tr.t, refs[1:2], tr.delete(tr.reader, refs...))
	require.Equal(tr.t, refs[1:2], tr.all())

	unlock()
	require.Empty(tr.t, tr.delete(tr.reader, refs[1]))
	require.Empty(tr.t, tr.all())
}

func deleteOnStandby(tr *trial) {
	tr.add("a")
	require.Empty(tr.t, tr.delete(tr.connect(), tr.all()...))
	require.Empty(tr.t, tr.all())
}
