//go:build linux

package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/mqtttest"
	"github.com/relay/relay/internal/testkit/pgtest"
	"github.com/relay/relay/internal/testkit/porttest"
	"github.com/relay/relay/internal/testkit/redistest"
)

// A guide is a page of docs/guides. A test runs daemons with the configs on the page.
type guide struct {
	t    *testing.T
	page string
}

func readGuide(t *testing.T, name string) *guide {
	return &guide{t, readFile(t, "../docs/guides/"+name+".md")}
}

// replace replaces text in the page, such as an address, with the test's own text. The old text must be in the page.
func (g *guide) replace(old, own string) {
	g.t.Helper()
	require.Contains(g.t, g.page, old)
	g.page = strings.ReplaceAll(g.page, old, own)
}

// block finds the page's code block that begins with the given text, and returns the rest of that block.
func (g *guide) block(start string) string {
	g.t.Helper()
	match := regexp.MustCompile("(?s)```" + regexp.QuoteMeta(start) + "\n(.*?)```").FindStringSubmatch(g.page)
	require.NotNil(g.t, match, "the guide has no block %q", start)
	return match[1]
}

// daemon returns a daemon that uses the named config file from the page. The daemon is not started yet.
func (g *guide) daemon(role, file string) *daemon {
	g.t.Helper()
	return newDaemon(g.t, role, g.block("yaml\n# "+file)).brisk()
}

// captureStdout returns a function that reads what a daemon's stdout sink has printed so far.
func captureStdout(d *daemon) func() string {
	f, err := os.Create(filepath.Join(d.dir, "stdout"))
	require.NoError(d.t, err)
	d.t.Cleanup(func() { _ = f.Close() })
	d.stdout = f
	return func() string { return readFile(d.t, f.Name()) }
}

// run runs a command against a daemon, as a guide's reader does, and returns its output.
func (d *daemon) run(args ...string) string {
	d.t.Helper()
	switch args[0] {
	case "send", "receive":
		args = append(args, "--url", d.url())
	case "drain":
		args = append(args, "--admin", d.admin, "--timeout", patience.String())
	default:
		args = append(args, "--admin", d.admin)
	}
	code, output := cli(d.t, args...)
	require.Zero(d.t, code, output)
	return output
}

func TestGuideToAFleet(t *testing.T) {
	t.Parallel()
	g := readGuide(t, "fleet")
	hq := g.daemon("secondary", "hq.yaml").start()
	shops := map[string]*daemon{}
	for _, name := range []string{"store-1", "store-2", "store-3"} {
		shop := g.daemon("primary", "shop.yaml")
		shops[name] = shop
		shop.env["STORE"] = name
		invite := regexp.MustCompile(`http://\S+`).FindString(hq.run("invite", name, "--url", hq.url()))
		writeFile(t, filepath.Join(shop.dir, name+".invite"), invite)
	}
	shops["store-2"].start()
	shops["store-1"].start().run("send", "sales", "1", "--id", "sale-1")
	hq.run("send", "prices", "2", "--id", "price-1", "--token", "try-me")
	hq.run("send", "commands", "3", "--id", "command-1", "--to", "store-3", "--token", "try-me")
	await(t, "two shops to have the price", func() bool {
		return strings.Contains(hq.run("messages", "price-1"), "delivered to 2 of 3 sites")
	})
	assert.Regexp(t, `store-3 +away +never +0 +2 `, hq.run("sites"))

	hq.kill()
	hq.start()
	shops["store-3"].start()
	hq.run("drain", "--delivered")
	shops["store-1"].run("drain", "--delivered")
	assert.Contains(t, hq.run("messages", "price-1"), "delivered to 3 of 3 sites")
	ids := func(d *daemon, file string) []string {
		return regexp.MustCompile(`(sale|price|command)-1`).
			FindAllString(readFile(t, filepath.Join(d.dir, file+".ndjson")), -1)
	}
	assert.Equal(t, []string{"sale-1"}, ids(hq, "sales"))
	received := map[string][]string{
		"store-1": {"price-1"}, "store-2": {"price-1"}, "store-3": {"price-1", "command-1"},
	}
	for name, want := range received {
		assert.Equal(t, want, ids(shops[name], name), name)
	}

	hq.run("send", "prices", "110", "--key", "milk", "--token", "try-me")
	hq.run("send", "prices", "120", "--key", "milk", "--token", "try-me")
	hq.run("send", "prices", "", "--key", "bread", "--token", "try-me")
	fourth := g.daemon("primary", "shop.yaml")
	fourth.env["STORE"] = "store-4"
	invite := regexp.MustCompile(`http://\S+`).FindString(hq.run("invite", "store-4", "--url", hq.url()))
	writeFile(t, filepath.Join(fourth.dir, "store-4.invite"), invite)
	fourth.start()
	await(t, "a new shop to have a price and a delete", func() bool {
		return regexp.MustCompile(`till +ready +0 +- +0 +2 `).MatchString(fourth.run("status"))
	})
	assert.Regexp(t, `^[^\n]*"milk".*120.*\n.*"bread".*\n$`, readFile(t, filepath.Join(fourth.dir, "store-4.ndjson")))
	assert.Contains(t, hq.run("status"), "1 key, 3 B, 1 deleted")
}

func TestGuideToAShip(t *testing.T) {
	t.Parallel()
	g := readGuide(t, "ship")
	aboard := mqtttest.Start(t)
	ashore := mqtttest.Start(t)
	g.replace("127.0.0.1:1883", aboard.Addr)
	g.replace("127.0.0.1:1884", ashore.Addr)
	satellite := g.daemon("secondary", "shore.yaml")
	wifi := g.daemon("secondary", "shore.yaml")
	g.replace("127.0.0.1:7080", satellite.addr)
	g.replace("127.0.0.1:7090", wifi.addr)
	ship := g.daemon("primary", "ship.yaml")
	require.NoError(t, os.Mkdir(filepath.Join(ship.dir, "camera"), 0o700))
	ship.start()
	await(t, "the subscription", func() bool { return ship.status().Sources[0].State == "ready" })

	sensors := aboard.Connect()
	sensors.Publish("position", "fix 1")
	// A message is not superseded during an attempt to send it.
	await(t, "the link to be down", func() bool { return ship.status().Destinations[1].State == "waiting" })
	sensors.Publish("position", "fix 2", "fix 3")
	sensors.Publish("alarm/bilge", "pump failed")
	writeFile(t, filepath.Join(ship.dir, "camera/deck.jpg"), strings.Repeat("photo", 4000))
	await(t, "the old positions to be superseded", func() bool { return ship.status().Destinations[1].Superseded == 2 })

	application := ashore.Connect("#")
	satellite.start()
	application.Await("fix 3")
	assert.ElementsMatch(t, []string{"pump failed", "fix 3"}, application.Await("pump failed"))
	awaitFile(t, filepath.Join(satellite.dir, "photos/aurora/deck.jpg"), strings.Repeat("photo", 4000))

	wifi.start()
	await(t, "the ship to return to Wi-Fi", func() bool { return ship.destination().Target == wifi.url() })
}

// awaitFile waits until a file exists, which must then have the given content.
func awaitFile(t *testing.T, path, want string) {
	t.Helper()
	await(t, path, func() bool {
		_, err := os.Stat(path)
		return err == nil
	})
	require.True(t, readFile(t, path) == want, "%s has other bytes", path)
}

func TestGuideToFiles(t *testing.T) {
	t.Parallel()
	g := readGuide(t, "files")
	archive := g.daemon("secondary", "archive.yaml").start()
	g.replace("127.0.0.1:7080", archive.addr)
	camera := g.daemon("primary", "camera.yaml")
	require.NoError(t, os.Mkdir(filepath.Join(camera.dir, "outbox"), 0o700))
	camera.start()

	survey := strings.Repeat("survey", 200_000)
	writeFile(t, filepath.Join(camera.dir, "outbox/survey.tif"), survey)
	require.NoError(t, syscall.Mkfifo(filepath.Join(camera.dir, "outbox/pipe"), 0o600))
	awaitFile(t, filepath.Join(camera.dir, "sent/survey.tif"), survey)
	assert.FileExists(t, filepath.Join(archive.dir, "photos/camera-1/survey.tif"))
	assert.Regexp(t, `pipe +default +stuck`, camera.run("status"))

	camera.run("send", "photos", "--file", filepath.Join(camera.dir, "sent/survey.tif"), "--as", "2027/survey.tif")
	awaitFile(t, filepath.Join(archive.dir, "photos/camera-1/2027/survey.tif"), survey)
}

// standbyPair starts the two secondaries of docs/guides/standby.md. The returned function counts the entries of their
// Redis stream.
func standbyPair(g *guide) (first, second *daemon, sales func() any) {
	redis := redistest.Start(g.t)
	g.replace("127.0.0.1:6379", redis.Addr)
	first = g.daemon("secondary", "hq.yaml").start()
	second = g.daemon("secondary", "hq.yaml").start()
	g.replace("127.0.0.1:7080", first.addr)
	g.replace("127.0.0.1:7090", second.addr)
	g.replace("resend_after: 5s", "resend_after: 1s")
	return first, second, func() any { return redis.Do("xlen", "sales") }
}

// This test ends before the standby takes over the first secondary's dedupe claims, because that takes a minute. The
// simulation tests the takeover.
func TestGuideToAStandby(t *testing.T) {
	t.Parallel()
	g := readGuide(t, "standby")
	first, second, sales := standbyPair(g)
	first.pause()
	shop := g.daemon("primary", "shop.yaml").start()
	shop.run("send", "sales", "first")
	shop.run("drain")
	first.kill()
	shop.run("send", "sales", "second")
	second.awaitAccepted(2)
	await(t, "the standby to deliver", func() bool { return sales() != int64(0) })
	assert.Empty(t, shop.status().Warnings, "the two are one group")
}

func TestGuideToALoadBalancer(t *testing.T) {
	t.Parallel()
	g := readGuide(t, "standby")
	first, second, sales := standbyPair(g)
	addr := porttest.Reserve(t)
	g.replace("127.0.0.1:7000", addr)
	shop := primary(t, to(runNginx(t, addr, t.TempDir(), g.block("nginx")).url))
	send(shop, "sales", 10)
	shop.run("drain", "--delivered")
	assert.Equal(t, "stream", shop.destination().Carrier)

	if second.status().Accepted > 0 {
		first = second
	}
	first.kill()
	send(shop, "refunds", 10)
	shop.run("drain", "--delivered")
	assert.EqualValues(t, 20, sales())
}

func TestGuideToAPostgresOutbox(t *testing.T) {
	t.Parallel()
	g := readGuide(t, "postgres")
	server := pgtest.Start(t)
	shop := server.New(t)
	hq := server.New(t)
	g.replace("postgres:///shop?", shop.URL+"&")
	g.replace("postgres:///hq?", hq.URL+"&")
	s := g.daemon("secondary", "hq.yaml").start()
	g.replace("127.0.0.1:7080", s.addr)
	p := g.daemon("primary", "shop.yaml").start()
	statements := regexp.MustCompile(`(?m)^psql .*?"(.*)"$`).
		FindAllStringSubmatch(strings.ReplaceAll(g.block("sh"), `\"`, `"`), -1)
	require.Len(t, statements, 2)

	await(t, "relay to create the outbox", func() bool {
		return shop.Texts("SELECT (to_regclass('outbox') IS NOT NULL)::text")[0] == "true"
	})
	shop.Exec(statements[0][1])
	p.awaitAccepted(1)
	p.run("drain", "--delivered")
	rows := hq.Texts("SELECT concat_ws('|', a, b, c) FROM (" + statements[1][1] + ") AS r (a, b, c)")
	require.Len(t, rows, 1)
	assert.Contains(t, g.page, "\n"+rows[0]+"\n")
}

func TestGuideToOtherOutboxTables(t *testing.T) {
	t.Parallel()
	g := readGuide(t, "postgres")
	shop := pgtest.Start(t).New(t)
	g.replace("postgres:///shop?", shop.URL+"&")
	shop.Exec(g.block("sql\n-- for an ORM") + g.block("sql\n-- Debezium's layout") + `
		INSERT INTO outbox (topic, key, data) VALUES ('order', '7', '{"dir": "C:\\temp"}');
		INSERT INTO outboxevent SELECT id, topic, key, 'created', data FROM outbox`)

	orm := newDaemon(t, "primary", "name: shop", sink("stdout"), "sources: [{postgres: '"+shop.URL+"&table=outbox'}]")
	for _, d := range []*daemon{orm, g.daemon("primary", "events.yaml")} {
		output := captureStdout(d)
		d.start()
		await(t, "the message", func() bool { return strings.HasSuffix(output(), "\n") })
		for _, want := range []string{`"topic":"order"`, `"key":"7"`, `"data":{"dir": "C:\\temp"}`} {
			assert.Contains(t, output(), want)
		}
	}
}

func TestGuideToAPartnersAPI(t *testing.T) {
	t.Parallel()
	g := readGuide(t, "partner-api")
	addr := porttest.Reserve(t)
	g.replace("127.0.0.1:8000", addr)
	d := g.daemon("primary", "partner.yaml")
	d.env["PARTNER_SECRET"] = "try-me"
	replies := captureStdout(d)
	startExample(t, d, "python/partner.py", strings.TrimPrefix(addr, "127.0.0.1:"))
	d.start().run("send", "orders", `{"total": 12}`, "--id", "order-1")
	await(t, "the reply", func() bool { return strings.HasSuffix(replies(), "\n") })
	_, end, _ := strings.Cut(replies(), `"meta":`)
	assert.Contains(t, g.page, `"meta":`+end)
	assert.Contains(t, end, `"in-reply-to":"order-1"`)
}

func TestGuideToInboundWebhooks(t *testing.T) {
	t.Parallel()
	d := readGuide(t, "inbound-webhooks").daemon("primary", "hooks.yaml")
	d.env["GITHUB_SECRET"] = "try-me"
	arrived := captureStdout(d)
	d.start()
	deliver := func(secret string) int {
		mac := hmac.New(sha256.New, []byte(secret))
		mac.Write([]byte("{}"))
		return post(d.url()+"/v1/inbound/github", "{}", "Content-Type", "application/json",
			"X-GitHub-Delivery", "1", "X-Hub-Signature-256", fmt.Sprintf("sha256=%x", mac.Sum(nil))).status
	}
	assert.Equal(t, http.StatusUnauthorized, deliver("wrong"))
	assert.Equal(t, http.StatusOK, deliver("try-me"))
	drain(d)
	assert.Regexp(t, `^\{"id":"1","topic":"github","origin":"hooks",.*"data":\{\}\}\n$`, arrived())
}
