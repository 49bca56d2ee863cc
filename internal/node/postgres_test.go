package node_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/testkit/pgtest"
)

func TestPostgresFromTableToTable(t *testing.T) {
	db := newOutbox(t)
	db.Exec(postgres.Inbox.Create(postgres.Table{"inbox"}) +
		"ALTER TABLE inbox ADD CONSTRAINT picky CHECK (id <> 'refused')")
	insert := func(values string) { db.Exec("INSERT INTO outbox (id, topic, data) VALUES " + values) }
	holds := func(ids ...string) {
		t.Helper()
		var got []string
		eventually(t, func() string { return fmt.Sprint(ids, ", and not ", got) }, func() bool {
			got = db.Texts("SELECT id FROM inbox ORDER BY seq")
			return slices.Equal(got, ids)
		})
	}
	const toTable = quick + "name: shop\ndestinations: [{sink: '%[1]s&table=inbox', topics: [t, relay.invalid]}]\n"
	const both = toTable + "sources: [{name: orders, postgres: '%[1]s&table=outbox'}]\n"

	r := start(t, toTable, db.URL)
	insert(`('a', 't', ''), ('refused', 't', ''), ('bad', 'no * here', ''),
		('lost', 'other', ''), ('a', 't', ''), ('b', 't', '')`)
	require.NoError(t, r.reload(both, db.URL))
	holds("a", "b")
	s := r.awaitDead(3)
	assert.Equal(t, map[string]string{"refused": api.Refused, "bad": api.Refused, "lost": api.Unrouted}, r.reasons())
	assert.Contains(t, r.search(api.Filter{ID: "refused"})[0].LastError, "picky")
	assert.Contains(t, r.search(api.Filter{ID: "bad"})[0].LastError, `topic "no * here"`)
	assert.Equal(t, "postgres", s.Destinations[0].Kind)
	assert.NotContains(t, s.Destinations[0].Target+s.Sources[0].Target, pgtest.Password)

	db.Exec("CREATE TABLE old_marks AS TABLE relay_marks; ALTER TABLE inbox DROP CONSTRAINT picky")
	assert.Equal(t, 1, r.run(r.ReplayDead, api.Filter{ID: "refused"}))
	assert.Equal(t, 1, r.run(r.ReplayDead, api.Filter{ID: "bad"}))
	db.restart(r)
	insert("('c', 't', '')")
	holds("a", "b", "refused", "bad", "c")
	r.await("the count", func(s api.Status) bool { return len(s.Sources) == 1 && s.Sources[0].Accepted == 7 })

	// Simulate a restore from a backup, which takes back both the rows and the mark. Relay must send the missing rows
	// again.
	db.Exec(`DELETE FROM inbox WHERE id NOT IN ('a', 'b');
		DELETE FROM relay_marks;
		INSERT INTO relay_marks TABLE old_marks`)
	holds("a", "b", "refused", "bad", "c")

	require.NoError(t, r.reload(toTable, db.URL))
	assert.Empty(t, r.status().Sources)
	db.awaitUnlocked()
}
