package main

import (
	"bytes"
	"context"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/testkit/pgtest"
)

func postgresRows() []row {
	const n = 500_000
	var (
		runSink   = func(t *trial) figures { return t.intoTable(t.count(n)) }
		sink      = measure("relay", "postgres-sink", everyRun, runSink).withoutBaseline()
		runPlain  = func(t *trial) figures { return t.plainCopy(t.count(n)) }
		plain     = measure("COPY", "postgres-sink", everyRun, runPlain)
		runSource = func(t *trial) figures { return t.fromOutbox(t.count(million)) }
		source    = measure("relay", "postgres-source", once, runSource).withoutBaseline()
		runSmall  = func(t *trial) figures { return t.fromOutbox(t.count(million / 10)) }
		small     = measure("100,000 rows", "postgres-source", once, runSmall)
		runBeside = func(t *trial) figures { return t.besideUnsettled(t.count(million)) }
		beside    = measure("relay", "postgres-source-beside", once, runBeside).withoutBaseline()
	)
	const (
		drained = "a million rows out of a Postgres outbox, until they are deleted"
		newRow  = "a new row beside a million unsettled ones, p95"
	)
	return []row{
		{"postgres-sink", "a backlog into a Postgres table", rate, sink, plain, times(0.7), ""},
		{"postgres-source", drained, rate, source, nil, target{least: 100_000}, ""},
		{"postgres-source-memory", "its peak memory", senderPeak, source, small, atMost(64), ""},
		{"postgres-source-beside", newRow, latencyP95, beside, nil, atMost(100), ""},
		{"postgres-source-beside-memory", "its peak memory", senderPeak, beside, nil, atMost(64), ""},
	}
}

// A database is a new Postgres server at its default settings. It has the table "inbox" for a sink, and the table
// "outbox" for a source.
type database struct {
	*pgx.Conn
	t   *trial
	url string
}

func (t *trial) startDatabase() *database {
	server, err := pgtest.Launch(t.freeAddrs(1)[0])
	t.check(err)
	t.cleanup(server.Remove)
	db := &database{t: t, url: server.URL("postgres")}
	db.Conn, err = pgx.Connect(t.ctx, db.url)
	t.check(err)
	t.cleanup(func() { _ = db.Close(context.Background()) })
	db.exec(postgres.Inbox.Create(postgres.Table{"inbox"}) + postgres.Outbox.Create(postgres.Table{"outbox"}))
	return db
}

func (db *database) exec(sql string) {
	_, err := db.Exec(db.t.ctx, sql)
	db.t.check(err)
}

// fill adds a row to a table for each message of a load. It sets id, topic, content_type and data from the message,
// and sets the given columns to the given values.
func (db *database) fill(table string, l load, columns []string, values ...any) {
	messages := l.collect()
	allColumns := append([]string{"id", "topic", "content_type", "data"}, columns...)
	rows := pgx.CopyFromSlice(l.n, func(i int) ([]any, error) {
		return append([]any{messages[i].id, l.topic, "application/json", messages[i].data}, values...), nil
	})
	_, err := db.CopyFrom(db.t.ctx, pgx.Identifier{table}, allColumns, rows)
	db.t.check(err)
}

func (db *database) contents() []tally {
	var y tally
	var id string
	var data []byte
	rows, _ := db.Query(db.t.ctx, "SELECT id, data FROM inbox")
	_, err := pgx.ForEachRow(rows, []any{&id, &data}, func() error { y.add(id, data); return nil })
	db.t.check(err)
	return []tally{y}
}

// A tableSystem is one relay node whose sink is the Postgres table "inbox".
type tableSystem struct {
	db   *database
	node *relayNode
}

func (s tableSystem) prepare(l load, how style) func() { return s.node.prepare(l, how) }
func (s tableSystem) contents() []tally                { return s.db.contents() }
func (s tableSystem) arrived() int                     { return int(s.node.status().Destinations[0].Delivered) }

func (t *trial) intoTable(n int) figures {
	db := t.startDatabase()
	config := settings{"destinations": []settings{{"sink": db.url + "&table=inbox"}}}
	node := t.startNode("secondary", "secondary", config, nil)
	r := &route{system: tableSystem{db, node}, t: t}
	r.warm()
	node.setPaused(true)
	r.send(orders(n), batches())
	db.exec("CHECKPOINT")
	found := r.time(n, func() { node.setPaused(false) })
	r.verify()
	return found
}

// plainCopy measures a Postgres COPY of n rows into the table "inbox", without relay. The rows are encoded beforehand,
// so that only the server's work is timed.
func (t *trial) plainCopy(n int) figures {
	const columns = " (id, topic, origin, time, key, content_type, data, fields) "
	db := t.startDatabase()
	db.exec("CREATE TEMPORARY TABLE staged (LIKE inbox INCLUDING IDENTITY)")
	db.fill("staged", orders(n), []string{"origin", "time"}, "secondary", time.Now())
	var encoded bytes.Buffer
	_, err := db.PgConn().CopyTo(t.ctx, &encoded, "COPY staged"+columns+"TO STDOUT (FORMAT binary)")
	t.check(err)
	db.exec("DROP TABLE staged")
	db.exec("CHECKPOINT")
	seconds := t.clock(func() {
		tag, err := db.PgConn().CopyFrom(t.ctx, &encoded, "COPY inbox"+columns+"FROM STDIN (FORMAT binary)")
		t.check(err)
		if tag.RowsAffected() != int64(n) {
			t.failf("COPY added %d of %d rows", tag.RowsAffected(), n)
		}
	})
	return figures{rate: float64(n) / seconds, duration: seconds}
}

// readOutbox makes the primary take rows from the table "outbox". It sends the topic "orders" to the secondary.
func (p *relayPair) readOutbox(db *database, otherDestinations ...settings) {
	link := settings{"name": "link", "to": "http://" + p.secondary.addr, "topics": "orders"}
	p.primary.writeConfig(settings{
		"destinations": append([]settings{link}, otherDestinations...),
		"sources":      []settings{{"postgres": db.url + "&table=outbox"}},
	})
	p.t.check(p.primary.admin.Reload(p.t.ctx))
}

// awaitDeleted waits until the outbox table is empty. Each query starts at the row that the previous query found, so
// that Postgres does not scan all the deleted rows again.
func (db *database) awaitDeleted() {
	first := new(int64)
	db.t.until(func() bool {
		db.t.check(db.QueryRow(db.t.ctx, "SELECT min(seq) FROM outbox WHERE seq >= $1", *first).Scan(&first))
		return first == nil
	})
}

// fromOutbox measures how long n rows take to go from the Postgres table "outbox", through a primary and a secondary,
// into a file, and then to be deleted from the table.
func (t *trial) fromOutbox(n int) figures {
	db := t.startDatabase()
	p := t.startRelay(relaySetup{})
	db.fill("outbox", p.route.expect(orders(n)), nil)
	db.exec("CHECKPOINT")
	seconds := t.clock(func() {
		p.readOutbox(db)
		p.route.await()
		db.awaitDeleted()
	})
	found := figures{rate: float64(n) / seconds, duration: seconds, senderPeak: p.primary.peakMiB()}
	p.route.verify()
	return found
}

// besideUnsettled measures the latency of new rows in an outbox that has n unsettled rows. The unsettled rows stay
// because their destination is down. The new rows have another topic, and are inserted one at a time. Each is timed
// from before its INSERT until its line is in the secondary's file.
func (t *trial) besideUnsettled(n int) figures {
	db := t.startDatabase()
	p := t.startRelay(relaySetup{})
	stuck := p.route.number(orders(n))
	stuck.topic = stuckTopic
	db.fill("outbox", stuck, nil)
	db.fill("outbox", p.route.expect(orders(1)), nil)
	db.exec("CHECKPOINT")
	p.readOutbox(db, settings{"name": "down", "to": "http://" + t.freeAddrs(1)[0], "topics": stuckTopic})
	p.route.await()
	t.until(func() bool { return p.primary.status().Sources[0].Unsettled == uint64(n) })

	times := make([]float64, t.count(500))
	arrivals := p.arrivals(len(times))
	for i := range times {
		// Wait a random time, so that rows arrive at every point between two polls.
		t.sleep(rand.N(40 * time.Millisecond))
		row := p.route.expect(orders(1))
		start := time.Now()
		db.fill("outbox", row, nil)
		times[i] = t.next(arrivals).Sub(start).Seconds() * 1000
	}
	p.route.await()
	p.route.verify()
	found := percentiles(times)
	found[senderPeak] = p.primary.peakMiB()
	return found
}
