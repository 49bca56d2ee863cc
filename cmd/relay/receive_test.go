package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func startInbox(t *testing.T) daemon {
	file := writeFile(t, "retry: {initial: 1h, max: 1h}\ndestinations: [{name: jobs, sink: inbox, token: secret}]")
	d := startDaemon(t, "primary", "--config", file)
	d.env = []string{"RELAY_INBOX_TOKEN=secret"}
	return d
}

func TestReceivePrintsEachMessageOnce(t *testing.T) {
	t.Parallel()
	d := startInbox(t)
	d.piping("1\n2\n3\n").ok("send", "orders", "--lines", "--id", "m", "--key", "k")
	assert.Regexp(t, `^{"id":"m-1",.*"data":1}\n{"id":"m-2",.*\n{"id":"m-3",.*\n$`, d.ok("receive"))
	assert.Empty(t, d.ok("receive", "jobs"))

	follower := d.start("receive", "--follow")
	d.ok("send", "orders", "later")
	follower.stdout.await(t, `"data":"later"`)
	assert.Zero(t, follower.stop(), &follower.stderr)
	assert.EqualValues(t, 4, d.status().Destinations[0].Delivered)

	assert.Contains(t, d.fails(1, "receive", "mail"), "this relay has: jobs")
	assert.Contains(t, d.fails(1, "receive", "--token", "wrong"), "RELAY_INBOX_TOKEN")
	assert.Contains(t, d.fails(2, "receive", "jobs", "cat"), "after --")
	assert.Contains(t, d.fails(2, "receive", "--", "no-such-program"), "not found")
}

func TestReceiveRunsAProgramOnEachMessage(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("sh"); err != nil {
		t.Skip("no sh")
	}
	d := startInbox(t)
	for _, status := range []string{"0", "1", "65"} {
		d.ok("send", "orders", "$(echo "+status+")\n", "--id", status)
	}
	j := d.start("receive", "--", "sh", "-c", `read -r line; echo "$RELAY_MESSAGE_TOPIC $line"; exit $RELAY_MESSAGE_ID`)
	require.Equal(t, 1, j.wait())
	want := []string{"orders $(echo 0)", "orders $(echo 1)", "orders $(echo 65)", ""}
	assert.Equal(t, want, strings.Split(j.stdout.String(), "\n"))
	assert.Contains(t, j.stderr.String(), "2 runs of the program failed")
	jobs := d.status().Destinations[0]
	assert.Equal(t, []uint64{1, 1, 1}, []uint64{jobs.Delivered, jobs.Retrying, jobs.Dead})
}
