package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSendWaitsForTheDelivery(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	assert.Equal(t, "a\n", d.ok("send", "t", "x", "--id", "a", "--wait", "--meta", "Till=3=4", "--meta", "b="))
	d.stdout.await(t, `"meta":\{"b":"","till":"3=4"\}`)
	assert.JSONEq(t,
		`{"id": "f", "state": "delivered", "destinations": [{"name": "default", "state": "delivered", "reason": ""}]}`,
		d.piping(strings.Repeat("x", 300_000)).ok("send", "t", "--id", "f", "--as", "f", "--wait", "--json"))
	assert.Contains(
		t,
		d.fails(1, "send", "t", "other", "--id", "a", "--wait", "--json"),
		`dead at "default" (conflict)`,
	)

	assert.Contains(t, d.fails(2, "send", "t", "--lines", "--wait"), "relay drain")
	assert.Contains(t, d.fails(2, "send", "t", "x", "--meta", "till"), "NAME=VALUE")
	assert.Contains(t, d.fails(2, "send", "t", "x", "--meta", "a=1", "--meta", "A=2"), "twice")
}

func TestAFlagThatTakesOneValueIsRefusedTwice(t *testing.T) {
	t.Parallel()
	for _, line := range []string{"send t x --to a --to=b", "send t -f a --file b", "dead discard --id a --id b"} {
		assert.Contains(t, shell{t: t}.fails(2, strings.Fields(line)...), "is given twice", line)
	}
}
