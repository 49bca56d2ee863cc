package sitehealth

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/transport"
)

type notes map[string][]byte

func (n notes) Note(key string) []byte           { return n[key] }
func (n notes) SetNote(key string, value []byte) { n[key] = value }

func healthy() api.Health {
	return api.Health{Version: "0.3.0", Stuck: []api.Stuck{}, MaxBytes: 1000, FreeBytes: 5000, Remote: api.RemoteOff}
}

func TestAReportRepeatsOnlyWellKnownWordsOfAnError(t *testing.T) {
	for lastError, want := range map[string]string{
		`POST https://till/secret: 503 Service Unavailable: "card 4111"`: "Sends fail: 503 Service Unavailable.",
		"write /secret/till: no space left on device":                    "Sends fail: no space left on device.",
		"order 404 for card 4111":                                        "Sends fail.",
	} {
		till := api.Destination{Name: "till", Stuck: true, Failures: 1, LastError: lastError, Cause: lastError}
		h := Of(api.Status{Destinations: []api.Destination{{Name: "fine"}, till}}, api.RemoteOff)
		assert.Equal(t, []api.Stuck{{Destination: "till", Cause: want}}, h.Stuck)
	}
}

func TestOnlyNewsIsReportedAndAtMostEveryTenSeconds(t *testing.T) {
	now := time.Now()
	saved := notes{}
	s := NewSchedule(saved)
	h := healthy()
	assert.False(t, s.Due("hq", h, now), "a healthy site does not connect just to report")
	s.Connected("hq", "first")
	assert.True(t, s.Due("hq", h, now))
	s.Sent("hq", h, now, nil)

	h.StorageBytes = 100
	assert.False(t, s.Due("hq", h, now.Add(time.Hour)))
	h.StorageBytes = 101
	assert.False(t, s.Due("hq", h, now.Add(9*time.Second)))
	assert.True(t, s.Due("hq", h, now.Add(10*time.Second)))

	restarted := NewSchedule(saved)
	assert.False(t, restarted.Due("hq", healthy(), now))
	assert.True(t, restarted.Due("hq", h, now))
}

func TestAFailedReportIsRepeatedUnlessHeadOfficeTakesNone(t *testing.T) {
	now := time.Now()
	s := NewSchedule(notes{})
	full := api.Health{Full: true}
	s.Sent("hq", full, now, errors.New("connection refused"))
	assert.False(t, s.Due("hq", full, now.Add(time.Second)))
	assert.True(t, s.Due("hq", full, now.Add(firstRetry)))

	s.Sent("hq", full, now, &transport.Problem{Status: http.StatusNotFound})
	assert.False(t, s.Due("hq", full, now.Add(time.Hour)))
	s.Connected("hq", "after an upgrade")
	assert.True(t, s.Due("hq", full, now.Add(time.Hour)))
}

func TestHeadOfficeKeepsOnlyASmallPrintablePartOfAReport(t *testing.T) {
	sent := api.Health{Version: "1\x1b[2J\u202e" + strings.Repeat("é", 100), Dead: 1 << 63, Remote: "root"}
	for range 20 {
		sent.Stuck = append(sent.Stuck, api.Stuck{Destination: "a\nb", Cause: strings.Repeat("x", 200)})
	}
	report, err := json.Marshal(sent)
	require.NoError(t, err)
	h, err := parse(report)
	require.NoError(t, err)
	assert.Equal(t, "1 [2J "+strings.Repeat("é", 28), h.Version)
	assert.EqualValues(t, maxNumber, h.Dead)
	assert.Equal(t, api.RemoteOff, h.Remote)
	require.Len(t, h.Stuck, maxStuck)
	assert.Equal(t, api.Stuck{Destination: "a b", Cause: strings.Repeat("x", maxCause)}, h.Stuck[0])

	h.At = time.UnixMilli(1234).UTC()
	assert.Equal(t, h, decode(encode(*h)))
	for _, bad := range []string{"", "null", "[]", `{"full": 1}`} {
		_, err := parse([]byte(bad))
		assert.Error(t, err, bad)
	}
}

func TestOnlyAnEarlierReleaseIsOld(t *testing.T) {
	assert.True(t, older("0.9.0", "0.10.0"))
	assert.False(t, older("0.3.0", "0.3.0+1a2b"))
	assert.False(t, older("0.4.0", "0.3.0"))
	assert.False(t, older("dev", "0.3.0"))
	assert.False(t, older("0.3.0", "dev"))
}

func TestTroubleComesFirst(t *testing.T) {
	b := &Board{sites: map[string]*entry{
		"full":    {health: &api.Health{Full: true}},
		"stuck":   {health: &api.Health{Stuck: []api.Stuck{{}}, Dead: 1}},
		"old":     {health: &api.Health{}, old: true},
		"revoked": {health: &api.Health{Full: true}},
	}}
	sites := []api.Site{
		{Name: "unheard", Invited: true},
		{Name: "revoked"},
		{Name: "away", Invited: true, Receive: []string{"*"}},
		{Name: "old", Invited: true},
		{Name: "awaited", Invited: true, Pending: 1},
		{Name: "dead here", Invited: true, Dead: 1},
		{Name: "silent", Invited: true, Silent: true},
		{Name: "stuck", Invited: true},
		{Name: "full", Invited: true},
	}
	b.Describe(sites)
	var names []string
	for _, s := range sites {
		names = append(names, s.Name)
	}
	assert.Equal(t, "full, stuck, silent, dead here, awaited, old, away, unheard, revoked", strings.Join(names, ", "))
	assert.Equal(t, &api.SiteHealth{Full: 1, Stuck: 1, Dead: 1, Old: 1, Unreported: 1},
		b.Count([]string{"full", "stuck", "old", "unheard"}))
}
