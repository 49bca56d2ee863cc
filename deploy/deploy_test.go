// Package deploy has only tests. They check that the deployment files in this folder agree with relay's config.
package deploy

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/relay/relay/internal/config"
)

func TestPackagedConfigsPairAndWriteOnlyWhereTheUnitsAllow(t *testing.T) {
	primary, err := config.Load(config.Source{Role: config.Primary, File: "deb/primary.yaml"})
	require.NoError(t, err)
	secondary, err := config.Load(config.Source{Role: config.Secondary, File: "deb/secondary.yaml"})
	require.NoError(t, err)

	assert.Equal(t, "http://"+secondary.Listen, primary.Destinations[0].Peers[0].URL)
	for _, path := range []string{primary.DataDir, secondary.DataDir, secondary.Destinations[0].File} {
		assert.Regexp(t, `^/var/lib/relay/`, path)
	}
}

func TestMakeGivesTheBinaryAndThePackageANumber(t *testing.T) {
	if _, err := exec.LookPath("make"); err != nil {
		t.Skip("make is not installed, so the Makefile is not checked")
	}
	out, err := exec.CommandContext(t.Context(), "make", "-C", "..", "--dry-run", "deb", "ARCH=amd64").CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Regexp(t, `-X main.version=\d+\.\d+\.\d+ `, string(out))
	assert.Regexp(t, ` amd64 \d+\.\d+\.\d+(\+\d{14}\.[0-9a-f]{7,}(\.dirty)?)? dist`, string(out))
}

func TestUnitsDifferOnlyInTheirRole(t *testing.T) {
	read := func(role string) string {
		unit, err := os.ReadFile("systemd/relay-" + role + ".service")
		require.NoError(t, err)
		_, settings, _ := strings.Cut(string(unit), "\nAfter=")
		return strings.ReplaceAll(settings, role, "ROLE")
	}
	assert.Contains(t, read("primary"), "ExecStart=/usr/bin/relay ROLE --config /etc/relay/ROLE.yaml")
	assert.Equal(t, read("primary"), read("secondary"))
}

func TestSystemdAcceptsTheUnits(t *testing.T) {
	if _, err := exec.LookPath("systemd-analyze"); err != nil {
		t.Skip("systemd-analyze is not installed, so the units are not verified")
	}
	// "systemd-analyze verify" needs the program of ExecStart to exist, so the test binary stands in for relay.
	program, err := os.Executable()
	require.NoError(t, err)
	dir := t.TempDir()
	args := []string{"verify"}
	for _, name := range []string{"relay-primary.service", "relay-secondary.service"} {
		unit, err := os.ReadFile("systemd/" + name)
		require.NoError(t, err)
		path := filepath.Join(dir, name)
		unit = bytes.ReplaceAll(unit, []byte("/usr/bin/relay"), []byte(program))
		require.NoError(t, os.WriteFile(path, unit, 0o644))
		args = append(args, path)
	}
	out, err := exec.CommandContext(t.Context(), "systemd-analyze", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.NotContains(t, string(out), "relay-", "a wrong setting is only a warning")
}

// The tests cannot run Docker, so this test checks the Dockerfile's text.
func TestTheImageHasTmpAndNeedsNoBuildKit(t *testing.T) {
	text, err := os.ReadFile("Dockerfile")
	require.NoError(t, err)
	assert.Regexp(t, `mkdir -m 1777 /out/tmp(?s:.*)COPY --from=build /out/ /\n`, string(text))
	assert.NotRegexp(t, `BUILDPLATFORM|TARGET(OS|ARCH|PLATFORM)|--mount|--chmod|--link|<<|# *syntax=`, string(text))
	assert.FileExists(t, "../.dockerignore", "only BuildKit reads one beside the Dockerfile")
}

func TestComposeServicesPassTheRulesForLeavingLoopback(t *testing.T) {
	text, err := os.ReadFile("compose.yaml")
	require.NoError(t, err)
	var compose struct {
		Services map[config.Role]struct{ Environment map[string]string }
	}
	require.NoError(t, yaml.Unmarshal(text, &compose))
	load := func(role config.Role) *config.Config {
		env := []string{"RELAY_DATA_DIR=/data"} // the Dockerfile sets this variable
		for name, value := range compose.Services[role].Environment {
			env = append(env, name+"="+os.Expand(value, func(reference string) string {
				variable, _, _ := strings.Cut(reference, ":?")
				return "value-of-" + variable
			}))
		}
		cfg, err := config.Load(config.Source{Role: role, Env: env})
		require.NoError(t, err)
		assert.True(t, cfg.NeedsToken())
		assert.NotEmpty(t, cfg.Admin.Token)
		return cfg
	}
	primary := load(config.Primary)
	secondary := load(config.Secondary)

	want := config.Peer{URL: "http://secondary:7080", Token: secondary.Auth.Token}
	assert.Equal(t, want, primary.Destinations[0].Peers[0])
	assert.False(t, secondary.OwnCertificate(), "the primary speaks plain HTTP")
}
