package main

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/config"
)

func TestWrongCallsExitWith2AndSayWhatToTry(t *testing.T) {
	t.Parallel()
	for call, want := range map[string]string{
		"":                                 "a command is missing",
		"stauts --watch":                   "did you mean status?",
		"dead lst":                         "did you mean list?",
		"retry":                            "a command is missing",
		"completion tcsh":                  "unknown command",
		"status --wach":                    "unknown flag: --wach",
		"status --admin=":                  "it is empty",
		"status --admin ftp://x":           "must look like",
		"primary --retry false":            "--retry=false",
		"primary --data-dir unused":        "no destination",
		"dev --listen 0.0.0.0:0":           "loopback only",
		"send":                             "TOPIC is missing",
		"send a*b x":                       "has the character '*'",
		"send t x --file f":                "not both",
		"send t --batch":                   "takes no TOPIC",
		"send --batch --key k":             "have their own",
		"send t x --delay soon":            "not a duration",
		"dead replay":                      "or else --all",
		"dead discard --dry-run":           "or else --all",
		"dead discard --topic= --since 1h": "it is empty",
		"dead add --file f":                "relay send --batch",
		"dead add -":                       "relay send --batch",
		"replay --since friday":            "is not a time",
		"discard --before 1h":              "--destination is missing",
		"discard --destination default":    "or else --all",
		"invite":                           "relay invite NAME",
		"config check no-such-file":        "no-such-file",
		"verify .":                         "not a relay data directory",
	} {
		assert.Contains(t, shell{t: t}.fails(2, strings.Fields(call)...), want, "relay %s", call)
	}
	assert.Contains(t, shell{t: t}.fails(2, "pause", ""), "is empty", "an unset variable must not pause everything")
}

func TestErrorsDoNotRepeatATokenInAURL(t *testing.T) {
	t.Parallel()
	url := "http://s3cr3t-token@" + closedAddress(t)
	s := shell{t: t}
	assert.NotContains(t, s.fails(2, "primary", url), "s3cr3t")
	assert.NotContains(t, s.fails(2, "status", "--admin", url+"?x"), "s3cr3t")
	assert.NotContains(t, s.fails(1, "status", "--admin", url), "s3cr3t")
	assert.NotContains(t, s.fails(1, "send", "t", "x", "--url", url), "s3cr3t")
}

func TestConfigCheckPrintsTheRoutingOrEveryProblem(t *testing.T) {
	t.Parallel()
	s := shell{t: t, env: []string{"HOOK=https://app.example/s3cr3t"}}
	routed := writeFile(t, "data_dir: d\ndestinations:\n  - {name: app, sink: '${HOOK}', topics: [orders.*]}\n")
	routing := s.ok("config", "check", routed)
	assert.Regexp(t, `destination app\n +topics +orders\.\*\n +webhook +https://app.example`, routing)
	assert.NotContains(t, routing, "s3cr3t")

	problems := s.fails(2, "config", "check", writeFile(t, "lisen: x\nretry: {enabld: true}\n"))
	assert.Regexp(t, `line 1.*listen.*\n.*line 2.*enabled`, problems)

	missingFiles := []string{
		"tls: {cert: nope, key: nope}\ndestinations: [{sink: stdout}]",
		"destinations: [{to: 'https://hq:7080', tls: {ca: nope}}]",
	}
	for _, tls := range missingFiles {
		assert.Contains(t, s.fails(2, "config", "check", writeFile(t, "data_dir: d\n"+tls)), "nope: no such file")
	}
}

func TestABadFlagIsRefusedWithoutItsSecret(t *testing.T) {
	t.Parallel()
	quoted := shell{t: t}.fails(2, "primary", "--data-dir", t.TempDir(), "--to", `https://a"s3cr3t@127.0.0.1:1`)
	assert.NotContains(t, quoted, "s3cr3t")
}

func TestVersionAndCompletion(t *testing.T) {
	t.Parallel()
	s := shell{t: t}
	assert.Regexp(t, `^relay \S+ go1\S+ \w+/\w+\n$`, s.ok("version"))
	assert.Equal(t, buildVersion(), gjson.Get(s.ok("version", "--json"), "version").Str)
	assert.Contains(t, s.ok("completion", "bash"), "__start_relay")
	assert.Contains(t, s.ok("__complete", "messages", "--state", ""), "retrying\n")
}

func TestTheManualNamesEveryCommandAndFlag(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/reference/cli.md")
	require.NoError(t, err)
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		assert.Contains(t, string(manual), cmd.CommandPath())
		if cmd.Name() == "completion" {
			return
		}
		for word := range strings.FieldsSeq(cmd.Flags().FlagUsages()) {
			if name, ok := strings.CutPrefix(word, "--"); ok && cmd.Flags().Lookup(name) != nil {
				assert.Regexp(t, word+"[ `=]", string(manual), cmd.CommandPath())
			}
		}
		for _, child := range cmd.Commands() {
			check(child)
		}
	}
	a := app{primary: config.Default(config.Primary), secondary: config.Default(config.Secondary)}
	check(a.rootCommand())
}

func TestEscapeLeavesTextAndSpellsOutControls(t *testing.T) {
	t.Parallel()
	assert.Equal(t, `naïve "店" \ 🙂`, escape(`naïve "店" \ 🙂`))
	assert.Equal(t, `\x1b[2J\r\n\t\u009b\u202e\xff`, escape("\x1b[2J\r\n\t\u009b\u202e\xff"))
}
