package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/tidwall/gjson"
)

func TestAuditListsChangesInPagesAndAMessageSaysWhoDiscardedIt(t *testing.T) {
	t.Parallel()
	d := startDaemon(t, "primary", "--sink", "stdout")
	assert.JSONEq(t, `{"entries": [], "next": ""}`, d.ok("audit", "--json"))
	d.ok("pause")
	d.ok("send", "orders", "first", "--id", "a")
	d.ok("discard", "--destination", "default", "--id", "a")

	assert.Regexp(t, `anonymous +discard +done +1 +destination=default id=a\n.*anonymous +pause +done`, d.ok("audit"))
	next := gjson.Get(d.ok("audit", "--json", "--limit", "1"), "next").Str
	assert.Equal(t, `["pause"]`, gjson.Get(d.ok("audit", "--json", "--after", next), "entries.#.action").Raw)
	assert.Empty(t, d.ok("audit", "--by", "admin"))
	assert.Regexp(t, `(?s)a: discarded by anonymous at .*discard by anonymous.*\(discarded\)`, d.ok("messages", "a"))

	d.ok("send", "orders", "second", "--id", "a")
	assert.Equal(t, "second", d.ok("messages", "a", "--payload"))
}
