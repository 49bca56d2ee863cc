package routing

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
)

var table = Table{
	{Destination: "file", Topics: []string{"order.*", "alarm"}, Sink: true},
	{Destination: "link", Topics: []string{"alarm"}},
}

// messages returns one message for each topic. The ids are "a", "b" and so on, and each payload has ten bytes. A topic
// that ends in "+" gives a message with a delay.
func messages(topics ...string) (all []envelope.Envelope) {
	for i, topic := range topics {
		m := envelope.Envelope{ID: string(rune('a' + i)), Origin: "shop", Data: []byte("0123456789")}
		var delayed bool
		m.Topic, delayed = strings.CutSuffix(topic, "+")
		if delayed {
			m.Delay = time.Hour
		}
		all = append(all, m)
	}
	return all
}

func unpack(t *testing.T, e *journal.Entry) []envelope.Envelope {
	all, err := envelope.Block(e.Body).Unpack(nil)
	require.NoError(t, err)
	require.Len(t, all, e.Count)
	return all
}

// describe returns an entry's routes to destinations, each with its messages and its count.
func describe(t *testing.T, e *journal.Entry) string {
	var routes []string
	for _, r := range e.Routes {
		ids := ""
		for i, m := range unpack(t, e) {
			if r.Has(i) {
				ids += m.ID
			}
		}
		if _, delayed := DelayedFor(r.Destination); delayed {
			routes = append(routes, fmt.Sprintf("%s=%d", r.Destination, r.Tally.Count))
		} else if IsDestination(r.Destination) {
			require.Equal(t, 10*r.Tally.Count, r.Tally.Bytes)
			routes = append(routes, fmt.Sprintf("%s:%s=%d", r.Destination, ids, r.Tally.Count))
		}
	}
	return strings.Join(routes, " ")
}

func TestEachMessageGoesToEveryDestinationThatTakesItsTopic(t *testing.T) {
	for topics, want := range map[string]string{
		"order.new order.paid":   "file:ab=2",
		"alarm order.new alarm":  "file:abc=3 link:ac=2",
		"other alarm order":      "file:b=1 link:b=1 (unrouted):ac=2",
		"alarm+ alarm other+":    "file:ab=2 (delayed)file=1 link:ab=2 (unrouted):c=1", // only a sink serves a delay
		"x x x x x x x x alarm ": "file:i=1 link:i=1 (unrouted):abcdefgh=8",
	} {
		entries := table.Pack(nil, messages(strings.Fields(topics)...))
		require.Len(t, entries, 1)
		assert.Equal(t, want, describe(t, &entries[0]), topics)
		assert.EqualValues(t, entries[0].Count, entries[0].Route(Accepted).Tally.Count)
	}
}

func TestAnEntrySaysWhetherItsBlockMayCrossUnopened(t *testing.T) {
	all := messages("alarm", "alarm")
	e := table.Pack(nil, all)[0]
	assert.Empty(t, e.Route("link").Mask)
	assert.Equal(t, table[1].ID(), e.Route("link").Rule)
	assert.NotEqual(t, table[0].ID(), table[1].ID())
	assert.False(t, MetaOf(&e).Has(Expiring))

	all[1].ExpiresIn = time.Minute
	assert.True(t, MetaOf(&table.Pack(nil, all)[0]).Has(Expiring))
}

func TestThinningKeepsPositionsAndRunningTotals(t *testing.T) {
	wants := map[string]string{"b": "file:b=1", "cd": "file:cd=2 link:c=1", "abcd": "file:abcd=4 link:ac=2"}
	for keep, want := range wants {
		e := &table.Pack(nil, messages("alarm", "order.new", "alarm", "order.paid"))[0]
		e.Route("file").Before = journal.Tally{Count: 100, Bytes: 1000}
		kept := func(i int) bool { return strings.ContainsRune(keep, rune('a'+i)) }
		thin := Thin(e, unpack(t, e), kept)

		assert.Equal(t, want, describe(t, thin))
		assert.Equal(
			t,
			journal.Tally{Count: 104, Bytes: 1040},
			thin.Route("file").Before.Plus(thin.Route("file").Tally),
		)
		for i, m := range unpack(t, thin) {
			if kept(i) {
				assert.Equal(t, unpack(t, e)[i], m)
			} else {
				assert.Empty(t, m.Data)
			}
		}
	}
}

func TestARequeueSharesEntriesButKeepsEachDestinationsOrder(t *testing.T) {
	type add struct {
		to    string
		flags Flag
	}
	for name, c := range map[string]struct {
		adds []add
		want []string
	}{
		"two destinations in turn": {[]add{{"x", 0}, {"y", 0}, {"x", 0}}, []string{"x:ac=2", "y:b=1"}},
		"other flags between":      {[]add{{"x", 0}, {"x", Served}, {"x", 0}}, []string{"x:a=1", "x:b=1", "x:c=1"}},
		"one for both between": {
			[]add{{"x", 0}, {"x y", 0}, {"x", 0}},
			[]string{"x:a=1", "x:b=1 y:b=1", "x:c=1"},
		},
		"finished ones are not queued": {
			[]add{{"x", Delivered}, {"x", 0}, {"x", Delivered}},
			[]string{"x:ac=0", "x:b=1"},
		},
	} {
		var q Requeue
		for i, m := range messages("t", "t", "t") {
			q.Add(&m, Lineage{}, Meta{Flags: c.adds[i].flags}, strings.Fields(c.adds[i].to)...)
		}
		var got []string
		for _, e := range q.Entries() {
			got = append(got, describe(t, &e))
			assert.Nil(t, e.Route(Accepted), "it was counted when it was new")
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestARecordKeepsItsHomeAndItsClaim(t *testing.T) {
	// In every case, the entry is at position 50 of epoch 2. A requeued record was first stored at position 7 of epoch
	// 1.
	claimed := Lineage{Home: 8, Epoch: 1, Claim: 8, Routed: "link"}
	unclaimed := Lineage{Home: 8, Epoch: 1, Routed: "link"}
	requeued := func(l Lineage, flags Flag) journal.Entry {
		var q Requeue
		q.Add(&messages("alarm")[0], l, Meta{Flags: flags}, "file")
		return q.Entries()[0]
	}
	for name, c := range map[string]struct {
		entry         journal.Entry
		before, after Lineage // the record's lineage before and after dedupe has checked it
	}{
		"new": {
			table.Pack(nil, messages("alarm"))[0],
			Lineage{Home: 51, Epoch: 2, Routed: "file,link"},
			Lineage{Home: 51, Epoch: 2, Claim: 51, Routed: "file,link"},
		},
		"requeued": {requeued(claimed, Served), claimed, claimed},
		"requeued and new to dedupe": {
			requeued(unclaimed, Unclaimed),
			unclaimed,
			Lineage{Home: 8, Epoch: 2, Claim: 51, Routed: "link"},
		},
		"a replay's copy": {requeued(Lineage{}, Copied), Lineage{Home: 51}, Lineage{Home: 51}},
	} {
		c.entry.Place.Position = 50
		c.entry.Epoch = 2
		if c.entry.Meta != nil {
			c.entry.Meta = wire.Bytes(wire.Uints(c.entry.Meta, 99), "a field of a later format")
		}
		ls := LineagesOf(&c.entry)
		assert.Equal(t, c.before, ls.At(0, false), name)
		assert.Equal(t, c.after, ls.At(0, true), name)
		assert.Equal(t, c.before.Home, ls.Home(0), name)
	}
}

func TestLineagesSurviveInAnyOrderAndAcrossBlocks(t *testing.T) {
	var q Requeue
	var want, got []Lineage
	for i := range uint64(envelope.BlockCount + 5) {
		want = append(want, Lineage{
			Home:   LocationOf(i * 7919 % 1000),
			Epoch:  -i,
			Claim:  Location(i % 3 * 900),
			Routed: "file",
		})
		q.Add(&messages("alarm")[0], want[i], Meta{}, "file")
	}
	for _, e := range q.Entries() {
		ls := LineagesOf(&e)
		for i := range e.Count {
			got = append(got, ls.At(i, true))
		}
	}
	assert.Equal(t, want, got)
}
