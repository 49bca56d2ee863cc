package node_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/testkit/mqtttest"
	"github.com/relay/relay/internal/testkit/pgtest"
)

// A feed is the application's side of one source.
type feed struct {
	config string                   // the entry under `sources`
	add    func(payloads ...string) // adds an item for each payload
	addBad func()                   // adds an item that cannot be carried
	// left returns how many items the source still has. It is nil if the source keeps no item until it is settled.
	left func() int
}

// feeds lists every kind of source.
var feeds = map[string]func(*testing.T) feed{
	"postgres":   tableFeed,
	"dir":        folderFeed,
	"mqtt":       func(t *testing.T) feed { return brokerFeed(t, false) },
	"mqtt 3.1.1": func(t *testing.T) feed { return brokerFeed(t, true) },
}

func tableFeed(t *testing.T) feed {
	db := pgtest.New(t)
	db.Exec(postgres.Outbox.Create(postgres.Table{"outbox"}))
	const insert = "INSERT INTO outbox (topic, data) SELECT $1, convert_to(unnest($2::text[]), 'UTF8')"
	return feed{
		config: fmt.Sprintf("{postgres: '%s&table=outbox'}", db.URL),
		add:    func(payloads ...string) { db.Exec(insert, "orders", payloads) },
		addBad: func() { db.Exec(insert, "*", []string{"bad"}) },
		left:   func() int { return len(db.Texts("SELECT topic FROM outbox")) },
	}
}

func folderFeed(t *testing.T) feed {
	dir := t.TempDir()
	count := 0
	return feed{
		config: fmt.Sprintf("{dir: %q, topic: orders, done: delete, quiet_for: 50ms}", dir),
		add: func(payloads ...string) {
			for _, payload := range payloads {
				count++
				require.NoError(t, os.WriteFile(dir+"/.new", []byte(payload), 0o600))
				require.NoError(t, os.Rename(dir+"/.new", fmt.Sprintf("%s/%04d", dir, count)))
			}
		},
		addBad: func() { require.NoError(t, os.Symlink("nowhere", dir+"/bad")) },
		left: func() int {
			entries, err := os.ReadDir(dir)
			require.NoError(t, err)
			return len(entries)
		},
	}
}

func brokerFeed(t *testing.T, old bool) feed {
	broker := mqtttest.Start(t)
	addr := broker.Addr
	if old {
		addr = broker.OldAddr()
	}
	sensor := broker.Connect()
	return feed{
		config: fmt.Sprintf(`{mqtt: "mqtt://%s", subscribe: ["#"]}`, addr),
		add:    func(payloads ...string) { sensor.Publish("orders", payloads...) },
		addBad: func() { sensor.Publish("a*b", "bad") },
	}
}

// payloads returns the payloads in the file sink "inbox", in order.
func (r *relay) payloads() (payloads []string) {
	for text := range strings.Lines(r.read("inbox")) {
		decoded, _ := base64.StdEncoding.DecodeString(gjson.Get(text, "data_base64").Str)
		payloads = append(payloads, gjson.Get(text, "data").Str+string(decoded))
	}
	return payloads
}

func (r *relay) awaitPayloads(want ...string) {
	r.t.Helper()
	eventually(r.t, func() string { return fmt.Sprint(want, ", and not ", r.payloads()) }, func() bool {
		return slices.Contains(r.payloads(), want[len(want)-1])
	})
	require.Equal(r.t, want, r.payloads())
}

// TestEveryKindOfSourceConforms takes each kind of source through the rules that all of them obey.
func TestEveryKindOfSourceConforms(t *testing.T) {
	inParallel(t, feeds, func(t *testing.T, newFeed func(*testing.T) feed) {
		f := newFeed(t)
		r := start(t, inbox+"\nname: shop\nsources: [%s]", "max_pending_bytes: 20", f.config)
		r.awaitSource("a ready source", func(s api.Source) bool { return s.State == "ready" })
		var sent []string
		add := func(prefix string, n int) {
			payloads, _ := series(prefix, n)
			f.add(payloads...)
			sent = append(sent, payloads...)
		}

		t.Log("items arrive in order")
		add("a", 3)
		r.awaitPayloads(sent...)

		t.Log("items that come while the node is down are not lost")
		r.stop()
		add("b", 3)
		r.start()
		r.awaitPayloads(sent...)

		t.Log("a full node stops reading, says so, and loses nothing")
		r.pause("", true)
		add("c", 30)
		r.awaitSource("a full node", func(s api.Source) bool { return s.State == "waiting" })
		assert.Less(t, r.status().Accepted, uint64(len(sent)))
		r.pause("", false)
		r.awaitPayloads(sent...)

		if f.left != nil {
			t.Log("an item stays until it is settled, so the node may lose its disk")
			eventually(t, t.Name, func() bool { return f.left() == 0 })
			r.pause("", true)
			add("d", 2)
			r.awaitSource("the items", func(s api.Source) bool { return int(s.Accepted) == len(sent) })
			assert.Equal(t, 2, f.left())
			r.wipe()
			r.start()
			r.awaitPayloads(sent...)
			eventually(t, t.Name, func() bool { return f.left() == 0 })
		}

		t.Log("an item that cannot be carried is shown, and stops nothing")
		f.addBad()
		add("e", 1)
		r.awaitPayloads(sent...)
		r.await("the bad item", func(s api.Status) bool { return s.Dead+uint64(s.Sources[0].Stuck) == 1 })
	})
}
