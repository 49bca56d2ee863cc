package config

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func exampleEnv() []string {
	invite := "https://TOKEN@hq.example:7080#sha256=" + strings.Repeat("0", 64)
	return []string{
		home,
		"STORE=store-12",
		"HQ_INVITE=" + invite,
		"STANDBY_INVITE=" + invite,
		"SHORE_INVITE=" + invite,
		"WIFI_INVITE=" + strings.Replace(invite, "hq.", "port.", 1),
		"REDIS_URL=redis://:password@redis:6379/0",
		"HQ_TOKEN=0123456789abcdef0123",
		"PARTNER_TOKEN=t",
		"WIFI_ADDRESS=port.example:7080",
		"PARTNER_SIGNING_SECRET=whsec_c2VjcmV0",
	}
}

func TestExamplesLoad(t *testing.T) {
	paths, err := filepath.Glob("../../configs/*.yaml")
	require.NoError(t, err)
	examples := map[string]*Config{}
	kinds := map[string][]Kind{}
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".yaml")
		examples[name], err = Load(Source{File: path, Env: exampleEnv()})
		require.NoError(t, err)
		assert.Empty(t, examples[name].Unused, name)
		for _, d := range examples[name].Destinations {
			kinds[name] = append(kinds[name], d.Kind)
		}
	}
	require.Equal(t, map[string][]Kind{
		"primary": {
			KindRelay,
		},
		"secondary":   {KindFile},
		"shop":        {KindRelay, KindWebhook},
		"head-office": {KindStream, KindSites, KindFile},
		"ship":        {KindRelay, KindRelay, KindRelay, KindRelay},
		"outbox":      {KindWebhook},
	}, kinds)
	assert.Equal(t, "http://"+examples["secondary"].Listen, examples["primary"].Destinations[0].Peers[0].URL)
	assert.True(t, examples["head-office"].OwnCertificate())
}

func TestTheReferenceNamesEveryKey(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/config.md")
	require.NoError(t, err)
	node, destinations, _ := strings.Cut(string(page), "\n## Destinations\n")

	var check func(text string, section reflect.Value, path string)
	check = func(text string, section reflect.Value, path string) {
		for _, f := range fieldsOf(section) {
			mention := "`" + join(path, f.key) + "`"
			if f.secret {
				mention += " †"
			}
			switch {
			case f.key == "destinations", f.key == "sources", f.key == "inbound":
			case f.value.Kind() == reflect.Struct && (text == node || f.key == "tls"):
				check(text, f.value, join(path, f.key))
			default:
				assert.True(t, strings.Contains(text, mention), "docs/reference/config.md lacks %s", mention)
			}
		}
	}
	check(node, reflect.ValueOf(Config{}), "")
	for _, section := range []any{Destination{}, Condition{}, RedisCondition{}, SourceEntry{}, Inbound{}} {
		check(destinations, reflect.ValueOf(section), "")
	}

	samples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	require.NotEmpty(t, samples)
	for _, sample := range samples {
		load(t, sample[1], exampleEnv()...)
	}
}
