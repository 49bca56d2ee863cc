//go:build linux

package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/testkit/pgtest"
)

var outboxRows = flag.Int("rows", 2000, "how many rows each test of an outbox under kills moves")

// placeOrders is SQL that inserts orders, and their messages into the outbox, in one transaction. It is safe to run
// again after a lost answer.
const placeOrders = `
WITH placed AS (
	INSERT INTO orders SELECT $1::text, generate_series($2::int, $3::int) ON CONFLICT DO NOTHING RETURNING *
)
INSERT INTO outbox (topic, data) SELECT till, convert_to(n::text, 'UTF8') FROM placed ORDER BY n`

func TestOutboxToTableUnderKills(t *testing.T) {
	t.Parallel()
	const perCommit, perFault = 5, 250
	tills := []string{"left", "right"}
	shopServer := pgtest.Start(t)
	hqServer := pgtest.Start(t)
	shop := shopServer.New(t)
	hq := hqServer.New(t)
	shop.Exec(postgres.Outbox.Create(postgres.Table{"outbox"}))
	shop.Exec("CREATE TABLE orders (till text, n int, PRIMARY KEY (till, n))")
	p := startPair(t, sink(hq.URL+"&table=inbox"))
	p.primary.configure(to(p.link.URL()), fmt.Sprintf("sources: [{postgres: '%s&table=outbox'}]", shop.URL))
	p.primary.reload()

	faults := slices.Concat(p.kills(), p.cuts())
	for _, server := range []*pgtest.Server{shopServer, hqServer} {
		faults = append(faults, func() { server.Kill(); moment(); require.NoError(t, server.Up()) })
	}

	// The writers may insert only as many orders as "allowed" says. The test raises that number before each fault, so
	// that rows are on their way when the fault happens.
	var allowed atomic.Int64
	var writing sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	defer writing.Wait()
	defer cancel()
	each := *outboxRows / len(tills)
	for _, till := range tills {
		writing.Go(func() {
			var conn *pgx.Conn
			for n := 0; n < each && ctx.Err() == nil; time.Sleep(rand.N(20 * time.Millisecond)) {
				if conn == nil || conn.IsClosed() {
					conn, _ = pgx.Connect(ctx, shop.URL)
				} else if int64(n*len(tills)) < allowed.Load() {
					if _, err := conn.Exec(ctx, placeOrders, till, n+1, min(n+perCommit, each)); err == nil {
						n += perCommit
					}
				}
			}
		})
	}
	caused := 0
	for ; allowed.Load() < int64(*outboxRows); caused++ {
		if caused%len(faults) == 0 {
			rand.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		}
		allowed.Add(perFault)
		time.Sleep(rand.N(250 * time.Millisecond))
		faults[caused%len(faults)]()
	}
	writing.Wait()
	await(t, "the outbox to empty", func() bool { return shop.Texts("SELECT id FROM outbox LIMIT 1") == nil })
	p.drain()

	var want []string
	for n := range each {
		want = append(want, fmt.Sprint(n+1))
	}
	for _, till := range tills {
		got := hq.Texts("SELECT convert_from(data, 'UTF8') FROM inbox WHERE topic = $1 ORDER BY seq", till)
		require.Len(t, got, each)
		require.True(t, slices.Equal(want, got), "the rows of %s are not in order, once each", till)
	}
	// Check the count of accepted messages only if the primary was never on standby. A restarted primary goes on
	// standby if Postgres still holds its earlier lock, and it then reads its rows again.
	if !strings.Contains(p.primary.log(), "source is on standby") {
		assert.EqualValues(t, each*len(tills), p.primary.status().Accepted, "dedupe had no repeat to hide")
	}
	assert.NotContains(t, p.primary.log()+p.secondary.log(), pgtest.Password)
	t.Logf("%d rows and %d faults", each*len(tills), caused)
}

// An orderLog records the orders that an unreliable webhook has accepted. An order's id is its number, and its key is
// that number modulo the number of keys.
type orderLog struct {
	mu       sync.Mutex
	names    map[int]string // the Idempotency-Key of each order
	problems []string
}

func (l *orderLog) take(order, keys int, name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if first, repeat := l.names[order]; repeat && first != name {
		l.problems = append(l.problems, fmt.Sprintf("order %d came as %s and as %s", order, first, name))
	}
	if _, follows := l.names[order-keys]; order >= keys && !follows {
		l.problems = append(l.problems, fmt.Sprintf("order %d came before order %d", order, order-keys))
	}
	l.names[order] = name
}

func (l *orderLog) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.names)
}

func TestOutboxWithReplicasThatAreKilledAndWiped(t *testing.T) {
	t.Parallel()
	const rounds = 8
	orders := *outboxRows / rounds * rounds
	keys := orders / 100
	log := orderLog{names: map[int]string{}}
	partner := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		order, err := strconv.Atoi(r.Header.Get("Relay-Id"))
		if err != nil || rand.N(20) == 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		log.take(order, keys, r.Header.Get("Idempotency-Key"))
	}))
	t.Cleanup(partner.Close)

	shop := pgtest.Start(t).New(t)
	shop.Exec(postgres.Outbox.Create(postgres.Table{"outbox"}))
	var replicas []*daemon
	for range 3 {
		source := fmt.Sprintf("sources: [{postgres: '%s&table=outbox'}]", shop.URL)
		replicas = append(replicas, primary(t, "name: shop", source, sink(partner.URL)))
	}

	// In each round, the test kills the relay that has the lock on the outbox, while that round's orders are on their
	// way.
	const insert = `INSERT INTO outbox (id, topic, key, data)
		SELECT n, 'orders', n % $3, '' FROM generate_series($1::int, $2::int) n`
	perRound := orders / rounds
	for first := 0; first < orders; first += perRound {
		shop.Exec(insert, first, first+perRound-1, keys)
		await(t, "some of the orders", func() bool { return log.count() > first+perRound/4 })
		reader := -1
		await(t, "a reader", func() bool {
			reader = slices.IndexFunc(replicas, func(d *daemon) bool { return d.status().Sources[0].State == "ready" })
			return reader >= 0
		})
		replicas[reader].kill()
		require.NoError(t, os.RemoveAll(replicas[reader].dataDir()))
		replicas[reader].start()
	}

	await(t, "the outbox to empty", func() bool { return shop.Texts("SELECT id FROM outbox LIMIT 1") == nil })
	assert.Equal(t, orders, log.count())
	log.mu.Lock()
	defer log.mu.Unlock()
	assert.Empty(t, log.problems)
}
