package outbox

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/pgtest"
)

// runAdvice runs the SQL that an error tells the operator to run.
func (r *rig) runAdvice(err error) {
	r.Helper()
	require.Error(r, err)
	advice := regexp.MustCompile("run `([^`]+)`").FindAllStringSubmatch(err.Error(), -1)
	require.NotEmpty(r, advice, err)
	for _, match := range advice {
		r.exec(match[1])
	}
}

func TestAnErrorGivesTheSQLThatMendsTheTable(t *testing.T) {
	t.Parallel()
	for name, create := range map[string]string{
		"no seq": "CREATE TABLE outbox (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), topic text, data text)",
		"no seq, partitioned": `CREATE TABLE outbox (topic text, data text) PARTITION BY LIST (topic);
			CREATE TABLE rest PARTITION OF outbox DEFAULT`,
		"seq with no index":  "CREATE TABLE outbox (seq serial, topic text, data text)",
		"seq may be NULL":    "CREATE TABLE outbox (seq int UNIQUE DEFAULT 1, topic text, data text)",
		"row-level security": standardTable + "ALTER TABLE outbox ENABLE ROW LEVEL SECURITY",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, create)
			r.fill(1)
			r.runAdvice(r.open().Lock(t.Context()))
			o := r.locked()
			assert.Len(t, r.drain(o), 1)
			assert.Empty(t, o.Warning())
		})
	}
}

func TestEveryWrongColumnIsNamed(t *testing.T) {
	r := newRig(t, `CREATE TABLE outbox (seq text, "aggregateType" text, data int, key timestamptz)`)
	err := r.open(withColumns(Columns{"topic": "aggregatetype", "id": "id"})).Lock(t.Context())
	for _, want := range []string{
		`column "seq" is text, and seq must be an integer`,
		`column "data" is integer, and data must be text or json or jsonb or bytea`,
		`column "key" is timestamp with time zone`,
		`column "id" is missing`,
		`but there is "aggregateType": set columns.topic`,
	} {
		assert.ErrorContains(t, err, want)
	}
	assert.NotContains(t, err.Error(), pgtest.Password)
}

func TestAMissingTableIsMadeOnlyInRelaysOwnLayout(t *testing.T) {
	r := newRig(t, standardTable)
	r.exec("DROP TABLE outbox")
	assert.ErrorContains(t, r.open().Lock(t.Context()), "relay schema outbox")
	r.url = r.db.URL
	assert.ErrorContains(t, r.open(withColumns(Columns{"data": "payload"})).Lock(t.Context()), "does not exist")
	o := r.locked()
	r.fill(1)
	assert.Len(t, r.drain(o), 1)
}

func TestRowSecurityIsNamedWhenItIsTurnedOnLater(t *testing.T) {
	r := newRig(t, standardTable)
	o := r.locked()
	r.exec("ALTER TABLE outbox ENABLE ROW LEVEL SECURITY; CREATE POLICY others ON outbox TO relay USING (true)")
	r.await(func(c *assert.CollectT) {
		_, err := o.List(t.Context(), everything)
		assert.ErrorContains(c, err, "row-level security hides every row")
	})
}

func TestAPolicyThatMayHideRowsIsAWarning(t *testing.T) {
	r := newRig(t, standardTable+"ALTER TABLE outbox ENABLE ROW LEVEL SECURITY")
	r.fill(2)
	for _, step := range []struct{ sql, warning string }{
		{"CREATE POLICY tenant ON outbox USING (seq = 1)", `policy "tenant"`},
		{"CREATE POLICY everything ON outbox USING (true)", "^$"},
		{"CREATE POLICY narrow ON outbox AS RESTRICTIVE USING (seq = 2)", `policy "narrow"`},
	} {
		r.exec(step.sql)
		o := r.locked()
		assert.NotEmpty(t, r.refs(o))
		assert.Regexp(t, step.warning, o.Warning())
		o.Unlock()
	}
}

func TestAReadOnlyServerIsRefused(t *testing.T) {
	r := newRig(t, standardTable)
	r.exec("ALTER ROLE " + r.user + " SET default_transaction_read_only = on")
	assert.Regexp(t, "read.only", r.open().Lock(t.Context()))
}

func TestATablePartitionedByTime(t *testing.T) {
	r := newRig(t, `CREATE TABLE outbox (seq bigserial, at date, topic text, data text, PRIMARY KEY (seq, at))
			PARTITION BY RANGE (at);
		CREATE TABLE old PARTITION OF outbox FOR VALUES FROM ('2020-01-01') TO ('2021-01-01');
		CREATE TABLE new PARTITION OF outbox DEFAULT;
		INSERT INTO outbox (at, topic) SELECT date '2020-06-01' + i % 2 * 365, i FROM generate_series(1, 4) i`)
	o := r.locked()
	var topics []string
	for _, item := range r.drain(o) {
		topics = append(topics, item.Message.Topic)
	}
	assert.Equal(t, []string{"1", "2", "3", "4"}, topics)

	r.exec("INSERT INTO outbox VALUES (9, '2020-06-01', 'a'), (9, '2021-06-01', 'b')")
	_, err := o.List(t.Context(), everything)
	assert.ErrorContains(t, err, "two rows")
	_, _, err = o.Read(t.Context(), []int64{9}, 1000)
	assert.ErrorContains(t, err, "two rows")
}
