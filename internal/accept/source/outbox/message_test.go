package outbox

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/testkit/pgtest"
)

// headers returns message headers. Its arguments are a name, its value, the next name, and so on.
func headers(pairs ...string) (list []envelope.Header) {
	for i := 0; i < len(pairs); i += 2 {
		list = append(list, envelope.Header{Name: pairs[i], Value: pairs[i+1]})
	}
	return list
}

func TestEachLayoutGivesItsMessage(t *testing.T) {
	t.Parallel()
	const uuid = "0b0e5a52-7a3c-4e0c-9d53-2f4d1c7b9a10"
	for name, c := range map[string]struct {
		sql     string
		columns Columns
		want    envelope.Envelope
	}{
		"relay's own": {
			sql: standardTable + `ALTER TABLE outbox ADD path text DEFAULT '/unread';
				INSERT INTO outbox VALUES (DEFAULT, 'é''', 'заказы', 'k', 'a/b', '\x00ff')`,
			want: envelope.Envelope{ID: "é'", Topic: "заказы", Key: "k", ContentType: "a/b", Data: []byte{0, 255}},
		},
		"Debezium's": {
			sql: `CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype varchar(255), aggregateid varchar(255),
					type varchar(255), payload jsonb, seq bigint GENERATED ALWAYS AS IDENTITY UNIQUE);
				INSERT INTO outbox VALUES ('` + uuid + `', 'order', '7', 'created', '{"dir":"C:\\temp"}')`,
			columns: Columns{"topic": "aggregatetype", "key": "aggregateid", "data": "payload"},
			want: envelope.Envelope{
				ID: uuid, Topic: "order", Key: "7", ContentType: "application/json",
				Data: []byte(`{"dir": "C:\\temp"}`),
			},
		},
		"a serial id, an enum, a domain and text": {
			sql: `CREATE TYPE event AS ENUM ('paid'); CREATE DOMAIN body AS text;
				CREATE TABLE outbox (id serial PRIMARY KEY, topic event, key smallint, data body);
				INSERT INTO outbox VALUES (DEFAULT, 'paid', 5, 'C:\temp é')`,
			columns: Columns{"seq": "id"},
			want:    envelope.Envelope{ID: "1", Topic: "paid", Key: "5", Data: []byte(`C:\temp é`)},
		},
		"json with its own content type": {
			sql: `CREATE TABLE outbox (seq smallserial UNIQUE, id char(4), topic text, content_type text, data json);
				INSERT INTO outbox VALUES (DEFAULT, 'a', 't', 'a/b+json', '{"a":  1.0}')`,
			want: envelope.Envelope{ID: "a", Topic: "t", ContentType: "a/b+json", Data: []byte(`{"a":  1.0}`)},
		},
		"NULLs": {
			sql: `CREATE TABLE outbox (seq serial UNIQUE, id text, topic text, key uuid, data jsonb, x text);
				INSERT INTO outbox (id, topic) VALUES ('a', 't')`,
			columns: Columns{"to": "x", "meta": "x", "delay": "x", "traceparent": "x"},
			want:    envelope.Envelope{ID: "a", Topic: "t"},
		},
		"empty strings": {
			sql: `CREATE TABLE outbox (seq serial UNIQUE, id text, topic text, data text, x text);
				INSERT INTO outbox (id, topic, x) VALUES ('a', 't', '')`,
			columns: Columns{
				"key": "x", "content_type": "x", "delay": "x", "expires_in": "x", "method": "x", "path": "x",
				"query": "x", "traceparent": "x", "tracestate": "x", "meta": "x", "ce": "x", "headers": "x",
			},
			want: envelope.Envelope{ID: "a", Topic: "t"},
		},
		"base64": {
			sql: `CREATE TABLE outbox (seq serial UNIQUE, id text, topic text, body text);
				INSERT INTO outbox VALUES (DEFAULT, 'a', 't', encode(repeat('x', 99)::bytea, 'base64'))`,
			columns: Columns{"data_base64": "body"},
			want:    envelope.Envelope{ID: "a", Topic: "t", Data: []byte(strings.Repeat("x", 99))},
		},
		"names that look like SQL": {
			sql: `CREATE TABLE outbox ("order" serial UNIQUE, seq text, "a"" FROM x; --" text, "%s $1" text);
				INSERT INTO outbox VALUES (DEFAULT, 'a', 't', 'x')`,
			columns: Columns{"seq": "order", "id": "seq", "topic": `a" FROM x; --`, "data": "%s $1"},
			want:    envelope.Envelope{ID: "a", Topic: "t", Data: []byte("x")},
		},
		"every field": {
			sql: `CREATE TABLE outbox AS SELECT 1 seq, 'a' id, 't' topic, 'x' AS data, 7 site, interval '1.5 s' wait,
					90 ttl, 'PUT' verb, '/a?b=<c>' url, 'q=1' q, '00-ab' parent, 'k=v' state,
					jsonb '{"Till": "3"}' labels, '{"type": "sale"}' attributes, json '{"x-event": "push"}' http;
				ALTER TABLE outbox ADD PRIMARY KEY (seq)`,
			columns: Columns{
				"to": "site", "delay": "wait", "expires_in": "ttl", "method": "verb", "path": "url", "query": "q",
				"traceparent": "parent", "tracestate": "state", "meta": "labels", "ce": "attributes", "headers": "http",
			},
			want: envelope.Envelope{
				ID: "a", Topic: "t", Data: []byte("x"), To: "7", Method: "PUT", Path: "/a?b=<c>", Query: "q=1",
				Delay: 1500 * time.Millisecond, ExpiresIn: 90 * time.Second,
				Headers: headers("ce-type", "sale", "http-x-event", "push", "relay-meta-till", "3",
					"traceparent", "00-ab", "tracestate", "k=v"),
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.sql)
			require.NoError(t, c.columns.Check())
			o := r.locked(withColumns(c.columns))
			items := r.items(o)
			require.Len(t, items, 1)
			assert.Nil(t, items[0].Fault)
			assert.Equal(t, c.want, items[0].Message)
			r.delete(o, r.refs(o))
			assert.Empty(t, r.refs(o))
		})
	}
}

func TestABadRowHasAFaultAndKeepsWhatIsValid(t *testing.T) {
	r := newRig(t, standardTable+`ALTER TABLE outbox
		ADD site text, ADD labels text, ADD wait text, ALTER topic DROP NOT NULL`)
	r.exec(`INSERT INTO outbox (id, topic, key, data, site, labels, wait) VALUES
		('a', 'no * here', 'k', 'x', NULL, NULL, NULL),
		(E'b\n', 't', repeat('é', 9000), 'x', NULL, NULL, NULL),
		('c', NULL, NULL, 'x', NULL, NULL, NULL),
		('d', 't', NULL, 'x', 'shop', '{}, "replay": true', 'soon'),
		('e', 't', NULL, 'x', '', '{"a": "b"}', NULL),
		('large', 't', NULL, repeat('x', 1001)::bytea, NULL, NULL, NULL),
		('huge', 't', NULL, repeat('x', 33554433)::bytea, NULL, NULL, NULL),
		('good', 't', NULL, 'x', NULL, NULL, NULL)`)
	items := r.drain(r.locked(withColumns(Columns{"to": "site", "meta": "labels", "delay": "wait"})))
	require.Len(t, items, 8)

	for i, want := range []struct{ reason, cause string }{
		{api.Refused, `the row with seq 1 is not a valid message: topic "no * here"`},
		{api.Refused, "control character"},
		{api.Refused, "topic must be"},
		{api.Refused, `field "meta" must be a JSON object`},
		{api.Refused, `field "to" is empty`},
		{api.TooLarge, "has 1001 bytes, and limits.message_bytes is 1000"},
	} {
		require.NotNil(t, items[i].Fault, i)
		assert.Equal(t, want.reason, items[i].Fault.Reason)
		assert.Contains(t, items[i].Fault.Cause, want.cause)
	}
	assert.Equal(t, source.Item{Ref: items[6].Ref, Oversized: true}, items[6])
	assert.Nil(t, items[7].Fault)

	x := []byte("x")
	for i, want := range map[int]envelope.Envelope{
		0: {ID: "a", Topic: source.InvalidTopic, Key: "k", Data: x, Headers: headers(
			"relay-meta-invalid-topic", `"no * here"`)},
		3: {ID: "d", Topic: "t", To: "shop", Data: x, Headers: headers(
			"relay-meta-invalid-delay", `"soon"`, "relay-meta-invalid-meta", `"{}, \"replay\": true"`)},
		4: {ID: "e", Topic: source.InvalidTopic, Data: x, Headers: headers(
			"relay-meta-a", "b", "relay-meta-invalid-to", `""`, "relay-meta-invalid-topic", `"t"`)},
	} {
		assert.Equal(t, want, items[i].Message)
	}
	assert.Regexp(t, `^2-[0-9a-f]{16}$`, items[1].Message.ID)
	assert.Len(t, items[5].Message.Data, 1001)
}

func TestAPayloadThatIsNotBase64IsKeptAsItIs(t *testing.T) {
	r := newRig(t, `CREATE TABLE outbox (seq serial PRIMARY KEY, topic text, body text);
		INSERT INTO outbox VALUES (DEFAULT, 't', 'not base64')`)
	item := r.drain(r.locked(withColumns(Columns{"data_base64": "body"})))[0]
	assert.Contains(t, item.Fault.Cause, "data_base64")
	assert.Equal(t, source.InvalidTopic, item.Message.Topic)
	assert.Equal(t, "not base64", string(item.Message.Data))
}

// newRigIn sets up an outbox table for a test, in a new database with the given text encoding. create is the SQL that
// makes the table.
func newRigIn(t *testing.T, encoding, create string) *rig {
	t.Parallel()
	db := pgtest.New(t)
	db.Exec("CREATE DATABASE " + db.Schema + " TEMPLATE template0 ENCODING " + encoding)
	db.URL = strings.Replace(db.URL, "/postgres?", "/"+db.Schema+"?", 1)
	return rigOn(t, db, "CREATE SCHEMA "+db.Schema+"; "+create)
}

// withByte returns the SQL for an outbox table with five rows. The first four have the given byte in their key, topic,
// path and payload, in that order. The fifth has é in Latin-1 as its payload.
func withByte(hex string) string {
	return fmt.Sprintf(`CREATE TABLE outbox (seq serial PRIMARY KEY, topic text, key text, data text, url text);
		INSERT INTO outbox (topic, key, data, url) VALUES
			('t', E'\x%[1]s', '', NULL), (E'\x%[1]s', NULL, '', NULL), ('t', NULL, '', E'/\x%[1]s'),
			('t', NULL, E'\x%[1]s', NULL), ('t', NULL, E'\xe9', NULL)`, hex)
}

func TestAFieldThatIsNotUTF8InAnSQLASCIIDatabaseIsAFault(t *testing.T) {
	r := newRigIn(t, "SQL_ASCII", withByte("e9"))
	items := r.drain(r.locked(withColumns(Columns{"path": "url"})))
	require.Len(t, items, 5)
	for _, item := range items[:3] {
		assert.NotNil(t, item.Fault, item.Seq)
	}
	assert.Nil(t, items[3].Fault)
	assert.Equal(t, "\xe9", string(items[3].Message.Data))
}

func TestTextIsConvertedToUTF8OrIsAFault(t *testing.T) {
	r := newRigIn(t, "WIN1252", withByte("9d"))
	items := r.drain(r.locked(withColumns(Columns{"path": "url"})))
	require.Len(t, items, 5)
	for _, item := range items[:4] {
		require.NotNil(t, item.Fault, item.Seq)
		assert.Contains(t, item.Fault.Cause, "0x9d")
	}
	assert.Equal(t, "\x9d", string(items[3].Message.Data))
	assert.Nil(t, items[4].Fault)
	assert.Equal(t, "é", string(items[4].Message.Data))
}
