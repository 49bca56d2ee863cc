package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNamedTokensAreEnoughToExposeTheAdminPort(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(file, []byte("\ufeffhunter2\r\n"), 0o600))
	c, err := Load(source(t, `admin:
  listen: 0.0.0.0:7081
  read_token: r
  tokens: [{name: admin, token_file: '`+file+`'}, {name: wall, token: w, read_only: true}]`+toStdout))
	require.NoError(t, err)
	want := []AdminToken{{Name: "admin", Token: "hunter2"}, {Name: "wall", Token: "w", ReadOnly: true}}
	assert.Equal(t, want, c.Admin.Tokens)
	assert.NotContains(t, c.Routing(), "hunter2")
}

func TestBadAdminTokensAreRefused(t *testing.T) {
	for keys, want := range map[string]string{
		"tokens: [hunter2]":                                              `admin.tokens[0]: want "key: value" pairs`,
		"tokens: [{token: hunter2}]":                                     "admin.tokens[0].name: want 1 to 64",
		"tokens: [{name: 'a@b', token: hunter2}]":                        "admin.tokens[0].name: want 1 to 64",
		"tokens: [{name: a}]":                                            "admin.tokens[0]: needs token or token_file",
		"tokens: [{name: a, token: ''}]":                                 "admin.tokens[0]: needs token or token_file",
		"tokens: [{name: a, token: 'hunter2 '}]":                         "admin.tokens[0].token: a token must be",
		"tokens: [{name: a, token_file: hunter2}]":                       "admin.tokens[0].token_file: cannot read",
		"tokens: [{name: hunter2, token: hunter2}]":                      "is the same as its name",
		"tokens: [{name: a, token: hunter2, readonly: true}]":            `the nearest valid key is "read_only"`,
		"tokens: [{name: a, token: x}, {name: A, token: hunter2}]":       `another token is named "A"`,
		"tokens: [{name: a, token: hunter2}, {name: b, token: hunter2}]": "is the same as admin.tokens[0].token",
		"token: hunter2, tokens: [{name: a, token: hunter2}]":            "is the same as admin.token;",
		"read_token: hunter2, tokens: [{name: a, token: hunter2}]":       "is the same as admin.read_token;",
		"token: x, tokens: [{name: admin, token: hunter2}]":              `"admin" stands for admin.token`,
		"tokens: [{name: Anonymous, token: hunter2}]":                    "stands for a caller with no token",
		"tokens: [{name: SIGHUP, token: hunter2}]":                       "stands for the signal",
		"listen: '0.0.0.0:1', tokens: []":                                "is not a loopback address",
	} {
		refused(t, "admin: {"+keys+"}"+toStdout, want)
	}
}
