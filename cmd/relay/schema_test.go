package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSchemaPrintsTheTables(t *testing.T) {
	t.Parallel()
	sh := shell{t: t}
	inbox := sh.ok("schema", "inbox", "--table", `hq.In"box`)
	assert.Contains(t, inbox, `CREATE TABLE IF NOT EXISTS "hq"."In""box" (`)
	assert.Contains(t, inbox, `CREATE TABLE IF NOT EXISTS "hq"."relay_marks" (`)
	assert.Contains(t, sh.ok("schema", "outbox", "--json"), `CREATE TABLE IF NOT EXISTS \"outbox\" (`)
	assert.Contains(t, sh.fails(2, "schema", "orders"), "want inbox or outbox")
	assert.Contains(t, sh.fails(2, "schema", "inbox", "--table", "a.b.c"), "SCHEMA.NAME")
}
