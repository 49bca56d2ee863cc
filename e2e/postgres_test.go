//go:build linux

package e2e

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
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

var outboxRows = flag.Int("rows", 2000, "how many rows TestOutboxToTableUnderKills moves, with a fault for every 250")

// placeOrders commits orders with their messages. After a lost answer it can be run again.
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

	// The tills keep just ahead of the faults, so that each fault meets rows that are on their way.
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
	assert.EqualValues(t, each*len(tills), p.primary.status().Accepted, "dedupe had no repeat to hide")
	assert.NotContains(t, p.primary.log()+p.secondary.log(), pgtest.Password)
	t.Logf("%d rows and %d faults", each*len(tills), caused)
}
