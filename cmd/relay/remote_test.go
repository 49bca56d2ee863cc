package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

func TestStatusAndDrainSayWhyMessagesAreStuck(t *testing.T) {
	t.Parallel()
	d := startDaemon(t, "primary", "--to", "http://"+closedAddress(t))
	d.ok("send", "orders", "x")
	d.stderr.await(t, "state=waiting")

	const waiting = `default +waiting +1 (?s:.*)cause .*connection refused.*\n +next step +\w.*\n` +
		` +next attempt +when the cause is gone`
	assert.Regexp(t, waiting, d.ok("status"))
	assert.Regexp(t, `1 message pending(?s:.*)connection refused`, d.fails(1, "drain", "--timeout", "50ms"))

	assert.JSONEq(t, `{"enabled": false}`, d.ok("retry", "off", "--json"))
	assert.Regexp(t, `retry OFF(?s:.*)default +held`, d.ok("status"))
	d.ok("retry", "now")
	d.ok("retry", "on")
	assert.True(t, d.status().Retry.Enabled)
}

func TestDrainWaitsOutAPause(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	d.ok("pause", "default")
	d.ok("send", "orders", "1")
	assert.Contains(t, d.fails(1, "drain", "--timeout", "50ms"), "paused")
	drain := d.start("drain", "--json")
	d.ok("resume")
	require.Zero(t, drain.wait())
	assert.JSONEq(t, `{"pending": 0, "dead": 0}`, drain.stdout.String())
	assert.Contains(t, d.stdout.String(), `"data":1`)
	assert.Contains(t, d.fails(1, "pause", "nowhere"), `no destination is named "nowhere"`)
}

func TestWatchRepeatsUntilInterrupted(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	watch := d.start("status", "--watch")
	watch.stdout.await(t, "0 accepted")
	d.ok("send", "orders", "1")
	watch.stdout.await(t, "1 accepted")
	assert.Zero(t, watch.stop())
	assert.NotContains(t, watch.stdout.String(), "\x1b", "this is not a terminal")
}

func TestCommandsFindADaemonOfEitherRole(t *testing.T) {
	t.Parallel()
	hq := startDaemon(t, "secondary", "--sink", "stdout", "--name", "hq")
	shop := startOutbox(t, "")

	both := shell{t: t, primary: shop.primary, secondary: hq.secondary}
	assert.Equal(t, "shop", both.status().Name)
	assert.Contains(t, both.ok("invite", "store-1"), "@"+hq.url)

	noSecondary := shell{t: t, primary: shop.primary, secondary: closedAddress(t)}
	assert.Contains(t, noSecondary.fails(1, "invite", "store-1"), "this is a primary")
	shop.ok("send", "t", "still needs no token")

	alone := shell{t: t, primary: closedAddress(t), secondary: hq.secondary}
	j := alone.start("status")
	require.Zero(t, j.wait())
	assert.Contains(t, j.stdout.String(), "secondary hq")
	assert.Contains(t, j.stderr.String(), "Nothing listens on "+alone.primary)

	alone.secondary = closedAddress(t)
	assert.Regexp(t, "cannot reach http://"+alone.primary+`(?s:.*)--admin`, alone.fails(1, "status"))
	assert.Contains(t, both.fails(1, "status", "--admin", shop.url), "not relay's admin API")
}

func TestTokensComeFromAFlagAURLOrAVariable(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "auth: {token: to-send}\nadmin: {token: to-steer}")
	assert.Contains(t, d.fails(1, "status"), "RELAY_ADMIN_TOKEN")
	assert.Contains(t, d.fails(1, "send", "t", "x"), "RELAY_AUTH_TOKEN")

	d.env = []string{"RELAY_ADMIN_TOKEN=wrong", "RELAY_AUTH_TOKEN=wrong"}
	d.ok("status", "--token", "to-steer")
	d.ok("status", "--admin", "http://to-steer@"+d.primary)
	d.ok("send", "t", "x", "--token", "to-send")
	d.ok("send", "t", "x", "--url", "http://to-send@"+d.url)

	d.env = []string{"RELAY_ADMIN_TOKEN_FILE=" + writeFile(t, "to-steer\r\n"), "RELAY_AUTH_TOKEN=to-send"}
	d.ok("send", "t", "x")
	assert.EqualValues(t, 3, d.status().Accepted)
}

func TestAnInvitePairsTwoDaemonsUntilItIsRevoked(t *testing.T) {
	t.Parallel()
	hq := startDaemon(t, "secondary", "--sink", "stdout")
	url := strings.TrimSpace(hq.ok("invite", "store-1"))
	shop := startDaemon(t, "primary", "--to", url, "--name", "store-1")
	shop.ok("send", "orders", "1")
	hq.stdout.await(t, `"origin":"store-1"`)
	assert.Regexp(t, `store-1 +active`, hq.ok("status"))

	hq.ok("revoke", "store-1")
	shop.ok("send", "orders", "2")
	shop.stderr.await(t, "401")
	assert.Regexp(t, `cause .*401`, shop.ok("status"))
	hq.fails(1, "revoke", "store-1")
}

func TestDeadLettersAreMadeListedExportedReplayedAndDiscarded(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	d.ok("pause")
	d.piping("a\nb\nc\n").ok("send", "orders", "--lines", "--id", "m", "--key", "k")
	assert.Contains(t, d.ok("dead", "add", "--all", "--dry-run"), "Would dead-letter 3 messages")
	assert.Zero(t, d.status().Dead)
	d.ok("dead", "add", "--topic", "ord*")
	assert.Regexp(t, `m-1 +orders +shop .* dead \(stopped\)`, d.ok("dead", "list"))
	assert.Len(t, gjson.Get(d.ok("dead", "list", "--json", "--limit", "2"), "messages").Array(), 2)

	export := d.ok("dead", "export")
	for _, flag := range []string{"--batch", "--lines"} {
		other := startOutbox(t, "")
		other.piping(export).ok("send", flag)
		got := other.delivered()
		require.Len(t, got, 3)
		third := delivery{
			ID: "m-3", Topic: "orders", Key: "k", ContentType: "text/plain; charset=utf-8", Data: []byte(`"c"`),
		}
		assert.Equal(t, third, got[2])
	}

	d.ok("resume")
	assert.Equal(t, "Discarded 1 dead letter.\n", d.ok("dead", "discard", "--id", "m-2"))
	assert.JSONEq(t, `{"count": 2, "dry_run": false}`, d.ok("dead", "replay", "--all", "--json"))
	assert.Equal(t, []string{`"a"`, `"c"`}, d.payloads())
}

func TestAnExportPassesTheDedupeThatHasSeenItsIDs(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	d.ok("send", "t", "1", "--id", "m")
	d.ok("send", "t", "2", "--id", "m")
	d.ok("drain")
	d.piping(d.ok("dead", "export")).ok("send", "--batch")
	assert.Equal(t, []string{"1", "2"}, d.payloads())
	assert.EqualValues(t, 1, d.status().Dead)
}

func TestACorrectedExportReturnsToItsDestinationAndOnlyThatIsDiscarded(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--new-ids=false", "--new-ids"} {
		archive := filepath.Join(t.TempDir(), "archive")
		d := startOutbox(t, "destinations: [{name: default}, {name: archive, sink: 'file:"+archive+"'}]")
		die := func(payload string) {
			d.ok("pause", "default")
			d.ok("send", "t", payload)
			d.ok("dead", "add", "--destination", "default", "--all")
			d.ok("resume")
		}
		die(`"wrong"`)
		token := gjson.Get(d.ok("dead", "discard", "--all", "--dry-run", "--json"), "as_of").Str
		export := d.ok("dead", "export")
		die(`"later"`)
		d.piping(strings.Replace(export, "wrong", "right", 1)).ok("send", "--batch", flag)

		assert.Equal(t, []string{`"right"`}, d.payloads())
		archived, err := os.ReadFile(archive)
		require.NoError(t, err)
		assert.Equal(t, `["wrong","later"]`, gjson.GetBytes(archived, "..#.data").Raw)
		assert.Equal(t, "Discarded 1 dead letter.\n", d.ok("dead", "discard", "--all", "--as-of", token))
		ref := gjson.Get(d.ok("dead", "list", "--json"), "messages.0.ref").Str
		assert.Equal(t, "Discarded 1 dead letter.\n", d.ok("dead", "discard", "--ref", ref))
	}
}

func TestReplayRepeatsAndDiscardDrops(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	d.ok("send", "orders", "1")
	d.ok("drain")
	assert.Equal(t, "Replayed 1 message.\n", d.ok("replay", "--since", "1h"))
	assert.Equal(t, []string{"1", "1"}, d.payloads())

	d.ok("pause")
	d.ok("send", "orders", "2")
	assert.Equal(t, "Discarded 0 messages.\n", d.ok("discard", "--destination", "default", "--before", "1h"))
	assert.Equal(t, "Discarded 1 message.\n", d.ok("discard", "--destination", "default", "--before", "0s"))
	d.ok("resume")
	d.ok("send", "orders", "3")
	assert.Equal(t, []string{"1", "1", "3"}, d.payloads())
}

func TestAMessageIsShownWithItsAttemptsAndCannotSteerTheTerminal(t *testing.T) {
	t.Parallel()
	webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "no \x1b[31mthanks", http.StatusUnprocessableEntity)
	}))
	defer webhook.Close()
	d := startDaemon(t, "primary", "--sink", webhook.URL)
	const id, payload = "id\u202e", "\x1b]0;title\a\u009b2J"
	d.ok("send", "orders", payload, "--id", id)
	assert.Contains(t, d.ok("drain"), "1 dead letter")

	shown := d.ok("messages", id)
	asJSON := d.ok("messages", id, "--json")
	assert.Regexp(t, `dead \(refused\)(?s:.*)Z?  422 no .*thanks`, shown)
	assert.Contains(t, shown, `\x1b]0;title\a\u009b2J`)
	assert.Equal(t, payload, gjson.Get(asJSON, "messages.0.data").Str)
	for _, output := range []string{shown, asJSON, d.ok("messages"), d.ok("dead", "list"), d.ok("status")} {
		assert.False(t, strings.ContainsAny(output, "\x1b\a\u009b\u202e"), "%q", output)
	}
	assert.Contains(t, d.fails(1, "messages", "other"), "no message here")
	assert.Contains(t, d.fails(2, "messages", "--state", "stuck"), "unknown state")
}

func TestReloadReportsABadFileAndKeepsRunning(t *testing.T) {
	t.Parallel()
	file := writeFile(t, "retry: {enabled: true}")
	d := startDaemon(t, "primary", "--sink", "stdout", "--config", file)
	require.NoError(t, os.WriteFile(file, []byte("retry: {enabld: false}"), 0o600))
	assert.Contains(t, d.fails(2, "reload"), "enabld")
	require.NoError(t, os.WriteFile(file, []byte("retry: {enabled: false}"), 0o600))
	d.ok("reload")
	assert.False(t, d.status().Retry.Enabled)
}

func TestVerifyRefusesARunningNodeAndFailsOnDamage(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	d.ok("pause")
	for range 3 {
		d.ok("send", "orders", "a payload to find")
	}
	assert.Contains(t, d.fails(1, "verify", d.dir), "is running")
	assert.Contains(t, d.fails(1, daemonArgs("primary", d.dir, "--sink", "stdout")...), "in use")
	require.Zero(t, d.stop())
	assert.Regexp(t, `messages +1 +3 (?s:.*)No damage`, d.ok("verify", d.dir))

	segments, _ := filepath.Glob(filepath.Join(d.dir, "messages", "*"))
	segment, err := os.ReadFile(segments[0])
	require.NoError(t, err)
	damaged := strings.Replace(string(segment), "to find", "to lose", 1)
	require.NoError(t, os.WriteFile(segments[0], []byte(damaged), 0o600))
	assert.Contains(t, d.fails(1, "verify", d.dir), "damage in 1 place")
}
