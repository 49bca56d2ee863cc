package table

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/testkit/pgtest"
)

// withPayloads returns a batch with one message for each payload.
func withPayloads(payloads ...string) *envelope.Batch {
	b := batch(0, len(payloads))
	for i, payload := range payloads {
		b.Records[i].Data = []byte(payload)
	}
	return b
}

func TestAPayloadThatDoesNotFitItsColumnIsRejected(t *testing.T) {
	t.Parallel()
	const object = `{"path": "C:\\temp é"}`
	deep := strings.Repeat("[", 200_000)
	for kind, want := range map[string][]string{
		"text":        {object, "", "words", `"\u0000"`, deep, "7"},
		"varchar(30)": {object, "", "words", `"\u0000"`, "7"},
		"json":        {object, `"\u0000"`, "7"},
		"jsonb":       {object, "7"},
	} {
		for _, idType := range []string{"text", "integer"} { // relay uses COPY for the first, and INSERT for the second
			db := pgtest.New(t)
			db.Exec("CREATE TABLE inbox (seq serial, id " + idType + ", topic text, data " + kind + " NOT NULL)")
			b := withPayloads(object, "", "words", "caf\xe9", "a\x00b", `"\u0000"`, deep, "7")
			rejected := newRig(t, db, db.URL+"&table=inbox").deliverRest(b)
			assert.Len(t, rejected, 8-len(want), kind)
			assert.Equal(t, want, db.Texts("SELECT data::text FROM inbox ORDER BY seq"), kind)
		}
	}
}

func TestATableMayHaveOtherTypesAndFewerColumns(t *testing.T) {
	t.Parallel()
	const uuid = "0190a1b2-0000-7000-8000-00000000000a"
	for columns, want := range map[string]struct{ rejected, rows []string }{
		"":                       {nil, []string{"(t,1)", "(t,2)"}},
		"id serial PRIMARY KEY,": {nil, []string{"(1,t,1)", "(2,t,2)"}},
		"id uuid,":               {[]string{"9"}, []string{"(" + uuid + ",t,1)"}},
		"id bigint, key uuid,":   {[]string{uuid}, []string{"(9,,t,2)"}},
		"key smallint,":          {[]string{uuid}, []string{"(,t,2)"}},
		"key text GENERATED ALWAYS AS (data || '!') STORED,": {nil, []string{"(1!,t,1)", "(2!,t,2)"}},
		"time timestamp(3), fields text,": {nil, []string{
			`("2027-01-01 00:00:00.123","{""query"":""a""}",t,1)`, `("2027-01-01 00:00:00.123",,t,2)`,
		}},
	} {
		db := pgtest.New(t)
		db.Exec("CREATE TABLE inbox (" + columns + " topic text, data text)")
		b := withPayloads("1", "2")
		b.Records[0].ID = uuid
		b.Records[0].Key = "70000"
		b.Records[0].Query = "a"
		b.Records[1].ID = "9"
		for i := range b.Records {
			b.Records[i].Time = time.UnixMilli(1798761600123)
		}
		r := newRig(t, db, db.URL+"&table=inbox&timezone=Asia/Tokyo")
		assert.Equal(t, want.rejected, r.deliverRest(b), columns)
		assert.Equal(t, want.rows, db.Texts("SELECT inbox::text FROM inbox ORDER BY data"), columns)
	}
}

func TestAChangeOfColumnsAppliesToTheNextBatch(t *testing.T) {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("CREATE TABLE inbox (topic text, data jsonb)")
	r := newRig(t, db, db.URL+"&table=inbox")
	require.NoError(t, r.sink.Check(t.Context()))
	db.Exec("ALTER TABLE inbox ALTER data TYPE text, ADD id text")
	require.NoError(t, r.deliver(withPayloads("7")))
	assert.Equal(t, []string{"(t,7,0)"}, db.Texts("SELECT inbox::text FROM inbox"))
}

func TestAFaultOfTheTableRejectsNoMessage(t *testing.T) {
	t.Parallel()
	const (
		columns = "id text, topic text, data bytea"
		parted  = "CREATE TABLE inbox (seq bigint GENERATED ALWAYS AS IDENTITY, " + columns +
			", PRIMARY KEY (seq, id)) PARTITION BY LIST (id);"
		rest   = "CREATE TABLE rest PARTITION OF inbox DEFAULT;"
		serial = "CREATE TABLE inbox (seq serial PRIMARY KEY, " + columns + ");"
		ahead  = "SELECT setval('inbox_seq_seq', 1000)"
	)
	for name, c := range map[string]struct{ fault, cause, repair string }{
		"no partition": {
			parted + "CREATE TABLE first PARTITION OF inbox FOR VALUES IN ('0')",
			`message "1": no partition`, rest,
		},
		"outside its partition": {
			"CREATE TABLE whole (seq serial, " + columns + `) PARTITION BY LIST (id);
			CREATE TABLE inbox PARTITION OF whole FOR VALUES IN ('0')`,
			"no partition", "ALTER TABLE whole DETACH PARTITION inbox",
		},
		"serial behind": {
			serial + "INSERT INTO inbox (seq) SELECT generate_series(1, 999)",
			`the sequence of column "seq" is behind`, ahead,
		},
		"identity behind, in a partition": {
			parted + rest + "INSERT INTO rest (seq, id) SELECT generate_series(1, 999), '0'",
			`the sequence of column "seq" is behind`, ahead,
		},
		"sequence exhausted": {
			serial + "SELECT setval('inbox_seq_seq', 2147483647)",
			"run out of numbers", ahead,
		},
		"column exhausted": {
			serial + "ALTER SEQUENCE inbox_seq_seq AS bigint; SELECT setval('inbox_seq_seq', 2147483647)",
			"run out of numbers", "ALTER TABLE inbox ALTER seq TYPE bigint",
		},
	} {
		t.Run(name, func(t *testing.T) {
			db := pgtest.New(t)
			db.Exec(c.fault)
			r := newRig(t, db, db.URL+"&table=inbox")
			r.requireTablesFault(batch(0, 3), c.cause)
			db.Exec(c.repair)
			require.NoError(t, r.deliver(batch(0, 3)))
			assert.Equal(t, []string{"0", "1", "2"}, db.Texts("SELECT id FROM inbox WHERE topic = 't' ORDER BY seq"))
		})
	}
}
