package main

import (
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

func try(t *testing.T, run func(*trial)) error {
	_, err := runTrial(
		t.Context(),
		options{dir: t.TempDir(), scale: 1},
		true,
		func(t *trial) figures { run(t); return nil },
	)
	return err
}

func TestOrdersAreJSONOfAbout256BytesUnderRandomUUIDs(t *testing.T) {
	const n = 2000
	ids := map[string]bool{}
	size := 0
	for m := range orders(n).messages() {
		require.True(t, gjson.ValidBytes(m.data), "%s", m.data)
		require.EqualValues(t, 4, uuid.MustParse(m.id).Version())
		ids[m.id] = true
		size += len(m.data)
	}
	assert.Len(t, ids, n)
	assert.InDelta(t, 256, size/n, 16)
}

// A faulty is a fake system under test that delivers the wrong messages. Its fault function changes the list of
// messages before they are delivered.
type faulty struct {
	fault func([]message) []message
	tally tally
}

func (f *faulty) arrived() int      { return f.tally.count }
func (f *faulty) contents() []tally { return []tally{f.tally} }

func (f *faulty) prepare(l load, _ style) func() {
	return func() {
		for _, m := range f.fault(l.collect()) {
			f.tally.add(m.id, m.data)
		}
	}
}

func TestARunCountsOnlyIfTheSameMessagesArrive(t *testing.T) {
	through := func(fault func([]message) []message) error {
		return try(t, func(t *trial) {
			r := &route{system: &faulty{fault: fault}, t: t}
			r.carry(orders(10), batches())
			r.verify()
		})
	}
	require.NoError(t, through(func(m []message) []message { m[0], m[1] = m[1], m[0]; return m }))
	assert.ErrorContains(t, through(func(m []message) []message { return append(m, m[0]) }), "only 10 were sent")
	assert.ErrorContains(t, through(func(m []message) []message { m[0] = m[1]; return m }), "are not the 10")
	assert.ErrorContains(t, through(func(m []message) []message { m[0].data[9]++; return m }), "are not the 10")
}

func TestTheProxyDelaysCountsAndCuts(t *testing.T) {
	const delay = 20 * time.Millisecond
	require.NoError(t, try(t, func(r *trial) {
		echo := r.listen()
		defer echo.Close()
		r.background(func() {
			if conn, err := echo.Accept(); err == nil {
				_, _ = io.Copy(conn, conn)
			}
		})
		p := r.startProxy(echo.Addr().String(), shape{Delay: delay})
		c := r.dialRaw(p.Addr())
		start := time.Now()
		c.write([]byte("ping\n"))
		assert.Equal(t, "ping", string(c.line()))
		assert.GreaterOrEqual(t, time.Since(start), 2*delay)
		assert.EqualValues(t, 10, p.Carried())

		p.cut()
		_, err := c.in.ReadByte()
		assert.Error(t, err)
	}))
}

func TestAVerdictFollowsTheMedians(t *testing.T) {
	ran := func(values ...float64) *measurement {
		m := &measurement{}
		for _, v := range values {
			m.results = append(m.results, figures{rate: v})
		}
		return m
	}
	verdict := func(g target, peer *measurement) string {
		r := row{figure: rate, subject: ran(900, 10, 20), base: peer, target: g}
		return r.verdict(r.subject)
	}
	assert.Equal(t, "yes", verdict(times(2), ran(10)))
	assert.Equal(t, "**no**", verdict(times(2), ran(11)))
	assert.Empty(t, verdict(times(2), ran()))
	assert.Equal(t, "yes", verdict(atMost(20), nil))
	assert.Equal(t, "**no**", verdict(atMost(19), nil))
}

func TestTheBaselineRunsInTurnAndIsShownBesideEachSize(t *testing.T) {
	var order []string
	run := func(t *trial, n int) figures {
		order = append(order, t.relay)
		return figures{rate: float64(n * len(t.relay))}
	}
	rows := append(
		twoSizes("apart", once, 100, run, speed("a title")),
		inHarness(twoSizes("inside", once, 100, run, speed("")))...)
	o := options{dir: t.TempDir(), scale: 1, runs: 1, relay: "newest"}
	require.NoError(t, measureAll(t.Context(), o, withBaselines(plan(rows, true), "old")))

	assert.Equal(t, []string{"newest", "old", "newest", "old", "newest", "newest"}, order)
	table := baselineTable(rows, true)
	assert.Contains(t, table, "| `apart` 1× | a title | 600 msg/s | 300 msg/s | 2.00× |")
	assert.Contains(t, table, "| `apart` 10× | a title | 6,000 msg/s | 3,000 msg/s | 2.00× |")
	assert.NotContains(t, table, "inside")
}

func TestAPageKeepsItsProseAndGetsNewFigures(t *testing.T) {
	ran := func(system string, v float64) *measurement {
		return &measurement{system: system, results: []figures{{rate: v}}}
	}
	sections := []section{
		{"Speed", []row{{title: "batches", figure: rate, subject: ran("relay", 3000), base: ran(natsSyncing, 1000)}}},
	}
	path := filepath.Join(t.TempDir(), "page.md")
	require.NoError(t, os.WriteFile(path, []byte("before\n"+pageOpening+"stale\n"+pageClosing+"after\n"), 0o600))
	require.NoError(t, writePage(path, "A machine.", sections))
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(
		t,
		"before\n"+pageOpening+"\nA machine.\n\n## Speed\n\n|workload|relay|peer|ratio|\n|---|--:|--:|--:|\n"+
			"|batches|3,000/s|1,000/s (syncing)|3.00×|\n\n"+pageClosing+"after\n",
		string(page),
	)

	require.NoError(t, os.WriteFile(path, []byte("no place for figures\n"), 0o600))
	assert.ErrorContains(t, writePage(path, "", sections), "needs the lines")
}
