package deduper

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/claimlog"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

func TestARequeuedRecordGetsItsVerdictsWhereItLiesNow(t *testing.T) {
	dir := openDir(t)
	defer dir.Close()
	store := dedupe.NewEmbedded(claimlog.New(dir.Claims), time.Hour, 1<<20)
	d := New(store, "group", dir.Messages, receipts.Open(dir.Messages))

	// Store two messages at positions 0 and 1. Then requeue them, which writes them again at positions 2 and 3.
	messages := []envelope.Envelope{{ID: "kept"}, {ID: "taken"}}
	table := routing.Table{{Destination: "app", Topics: []string{"*"}, Sink: true}}
	require.NoError(t, dir.Messages.Append(journal.Commit{Entries: table.Pack(nil, messages)}))
	var requeue routing.Requeue
	var records []Record
	for e := range dir.Messages.Scan(journal.Place{}, 2) {
		lineages := routing.LineagesOf(e)
		for i := range messages {
			records = append(records, Record{Envelope: &messages[i], Lineage: lineages.At(i, true)})
			requeue.Add(&messages[i], records[i].Lineage, routing.Meta{}, "app")
		}
	}
	require.NoError(t, dir.Messages.Append(journal.Commit{Entries: requeue.Entries()}))
	const otherEpoch = 7
	require.NoError(t, store.Put(t.Context(), []dedupe.Claim{
		dedupe.NewClaim("group", &messages[0], records[0].Epoch, 0),
		dedupe.NewClaim("group", &messages[1], otherEpoch, 0),
	}))

	require.NoError(t, d.ContestRequeued(t.Context(), "app", journal.Place{Position: 2}))
	assert.Equal(t, dedupe.Deliver, d.Verdicts("app").Of(2))
	assert.Equal(t, dedupe.Contested, d.Verdicts("app").Of(3))

	// Ask dedupe again about the contested record. The embedded store never waits for another node, so it lets this
	// node's record take the claim back.
	_, err := d.Redecide(t.Context(), "app", records[1:], []uint64{3})
	require.NoError(t, err)
	assert.Equal(t, dedupe.Deliver, d.Verdicts("app").Of(3))
}
