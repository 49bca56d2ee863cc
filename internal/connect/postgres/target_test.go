package postgres

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParse(t *testing.T) {
	const url = "PostgreSQL://app:s3%2Fcret@db:6432/shop?sslmode=disable&table=sales.Out%22box&application_name=a%20b"
	target, err := Parse(url)
	require.NoError(t, err)
	assert.Equal(t, `"sales.Out\"box" on postgres://db:6432/shop`, target.String())
	assert.Equal(t, `"sales"."Out""box"`, target.Table.SQL())
	assert.Equal(t, "s3/cret", target.config.Password)
	assert.Equal(t, "a b", target.config.RuntimeParams["application_name"])
	assert.NotContains(t, target.config.RuntimeParams, "table")
}

func TestParseTakesListsOfHostsAndASchema(t *testing.T) {
	for url, want := range map[string]string{
		"postgres://[::1]:1,[fd00::2]:2/shop?table=t":     `"t" on postgres://[::1]:1,[fd00::2]:2/shop`,
		"postgres://a:1,[::1],b/shop?table=t":             `"t" on postgres://a:1,[::1]:5432,b:5432/shop`,
		"postgres:///shop?table=t&host=::1,b&port=1,2":    `"t" on postgres://[::1]:1,b:2/shop`,
		"postgres://%2Frun%2Fpostgresql:1/shop?table=t":   `"t" on postgres:///run/postgresql:1/shop`,
		"postgres://db:1/shop?schema=Sales&table=t":       `"Sales.t" on postgres://db:1/shop`,
		"postgres://db:1/shop?schema=sales&table=other.t": `"other.t" on postgres://db:1/shop`,
	} {
		target, err := Parse(url)
		require.NoError(t, err, url)
		assert.Equal(t, want, target.String())
	}
}

func TestAParameterThatCannotWorkIsNamed(t *testing.T) {
	for parameter, want := range map[string]string{
		"sslmdoe=s3cret":               `"sslmdoe"`,
		"work_mem=s3cret":              "options=-c%20NAME%3DVALUE",
		"hostaddr=127.0.0.1":           `"hostaddr"`,
		"sslcrl=s3cret":                `"sslcrl"`,
		"replication=database":         `"replication"`,
		"sslaccept=strict":             "sslmode",
		"ssl=s3cret":                   "sslmode",
		"gssencmode=require":           "gssencmode",
		"target_session_attrs=standby": "target_session_attrs",
		"options=-c+jit%3Doff":         "%20",
		"schema=":                      "schema",
		"password=a&s3cret":            "percent-encode",
	} {
		_, err := Parse("postgres://db/shop?table=t&" + parameter)
		require.ErrorContains(t, err, want, parameter)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestABadURLIsExplainedWithoutItsPassword(t *testing.T) {
	for url, want := range map[string]string{
		"host=db password=s3cret":                                     "want a URL",
		"postgres://app:s3cret@db/shop":                               "name one table",
		"postgres://app:s3cret@db/shop?table=a&table=b":               "name one table",
		"postgres://app:s3cret@db/shop?table=":                        "SCHEMA.NAME",
		"postgres://app:s3cret@db/shop?table=a%00":                    "control character",
		"postgres://db/shop?table=" + strings.Repeat("x", 64):         "63 bytes",
		"postgres://db/shop?table=relay_marks":                        "choose another",
		"postgres://app:12/s3cret@db/shop?table=t":                    "percent-encode",
		"postgres://app:x@s3cret/y@db/shop?table=t":                   "percent-encode",
		"postgres://app:x@s3cret@db/shop?table=t":                     "percent-encode",
		"postgres://app:12?s3cret@db/shop?table=t":                    "percent-encode",
		"postgres://app:s3cret#@db/shop?table=t":                      "percent-encode",
		"postgres://app:s3cret%@db/shop?table=t":                      "percent-encode",
		"postgres://db/shop?table=t&password=s3cret&sslmode=yes":      "sslmode",
		"postgres://a:s3cret@db/s?table=t&sslrootcert=/no/such/a.pem": "a.pem",
	} {
		_, err := Parse(url)
		require.ErrorContains(t, err, want, url)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
