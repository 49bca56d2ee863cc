package admin

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

func TestCountsAddUpAcrossPagesAndManyValues(t *testing.T) {
	const n = countedValues + 50
	f := &fake{messages: deadLetters(n)}
	for i := range f.messages {
		f.messages[i].Topic = fmt.Sprint("t", max(i, 2))
	}
	s := serve(t, f)
	counts, err := s.Counts(t.Context(), api.Filter{State: api.Dead})
	require.NoError(t, err)
	assert.Equal(t, n, counts.Count)
	assert.Equal(t, api.Grouping{Field: "reason", Values: []api.Group{{Value: api.Refused, Count: n}}},
		counts.Groups[1])
	topics := counts.Groups[3]
	assert.Equal(t, []api.Group{{Value: "t2", Count: 3}, {Value: "t3", Count: 1}}, topics.Values[:2])
	assert.Equal(t, n-shownValues-2, topics.Other)

	_, text := s.curl("GET /v1/counts?limit=5000", "")
	assert.Contains(t, text, `"count":5000,"more":true`)
}

func TestAPayloadComesByteForByteAsADownload(t *testing.T) {
	const data = "{\"b\":1,\r\n \"b\":2} "
	f := &fake{messages: []api.Message{deadLetter("a", "application/json", data)}}
	s := serve(t, f)
	resp, text := s.curl("GET /v1/payload?ref="+f.messages[0].Ref, "")
	assert.Equal(t, []string{data, "application/octet-stream"}, []string{text, resp.Header.Get("Content-Type")})
	resp, _ = s.curl("GET /v1/payload?ref=gone", "")
	assert.Equal(t, http.StatusNotFound, resp.StatusCode)
}

func TestNamesSortAsPeopleCount(t *testing.T) {
	want := []string{
		"hq",
		"store",
		"store-02",
		"store-2",
		"store-2b",
		"store-10",
		"store-10-1",
		"store-99999999999999999999",
		"store-a",
	}
	got := slices.Clone(want)
	slices.Reverse(got)
	assert.Equal(t, want, slices.SortedFunc(slices.Values(got), api.Naturally))
}

func TestATimeOfDayIsInTheReadersZoneUnlessItNamesOne(t *testing.T) {
	now := noon().In(time.FixedZone("", 2*60*60))
	for _, text := range []string{
		"2027-01-01 09:40", "2027-01-01T09:40:00", "2027-01-01 07:40:00Z", "2027-01-01 08:40+01:00",
		"2027-01-01T08:40:00 01:00",
	} {
		got, err := ParseTime(text, now)
		require.NoError(t, err)
		assert.Equal(t, "2027-01-01 07:40:00", got.UTC().Format(time.DateTime), text)
	}
}
