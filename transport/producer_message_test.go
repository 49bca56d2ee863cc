package transport

import (
	"bytes"
	"compress/flate"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
)

// accept posts a request to a new handler, checks that it is accepted, and returns the messages that were stored.
func accept(t *testing.T, path, body string, header ...string) []envelope.Envelope {
	t.Helper()
	n := &fakeNode{}
	resp := post(NewHandler(n, Options{}), path, body, header...)
	require.Equal(t, http.StatusAccepted, resp.StatusCode, bodyOf(t, resp))
	return n.stored
}

func TestATopicIsTheRestOfThePath(t *testing.T) {
	for path, want := range map[string]string{
		"barn/north/temp": "barn/north/temp", "barn%2Fnorth": "barn/north", "/barn//north": "/barn//north",
		"sales/": "sales", "sales//": "sales", "sales%2F/": "sales/", "a/../b": "a/../b",
		"caf%C3%A9/": "café", "café%2F": "café/",
	} {
		assert.Equal(t, want, accept(t, topicsPath+path, "")[0].Topic, path)
	}
	assert.Equal(t, "a/", accept(t, batchPath+"/", `{"topic":"a/","data":1}`)[0].Topic)
}

func TestAURLsQueryIsKept(t *testing.T) {
	assert.Equal(t, "a=1&b=x%20y+z;c", accept(t, "/v1/topics/t/?a=1&b=x%20y+z;c", "")[0].Query)

	const line = `{"topic":"t","data":1}` + "\n"
	got := accept(t, batchPath+"?a=1", line+`{"topic":"t","query":"b=2","data":2}`)
	assert.Equal(t, []string{"a=1", "b=2"}, []string{got[0].Query, got[1].Query})

	small := NewHandler(&fakeNode{}, Options{BatchBytes: 1000})
	withLongQuery := post(small, batchPath+"?"+strings.Repeat("x", 100), strings.Repeat(line, 11))
	requireProblem(t, withLongQuery, 413, "once for each message")
}

func TestDeflateMayLackItsZlibWrapper(t *testing.T) {
	for _, level := range []int{flate.NoCompression, flate.DefaultCompression, flate.HuffmanOnly} {
		for _, text := range []string{"", "1", strings.Repeat("some text ", 9000)} {
			var packed bytes.Buffer
			w, _ := flate.NewWriter(&packed, level)
			_, _ = io.WriteString(w, text)
			require.NoError(t, w.Close())
			stored := accept(t, "/v1/topics/t", packed.String(), "Content-Encoding", "Deflate")
			assert.Equal(t, text, string(stored[0].Data))
		}
	}
}

func TestACloudEventIsNamedByItsSourceAndID(t *testing.T) {
	binary := []string{"Ce-Source", "/till/1", "Ce-Id", `"e1"`, "Ce-Subject", "%20K%C3%B6ln", "Relay-Meta-A", "%41"}
	const structured = `{"specversion":"1.0","type":"sale","source":"/till/1","id":"e1"}`
	got := accept(t, "/v1/topics/t", "", binary...)[0]
	assert.Equal(t, "/till/1#e1", got.ID)
	want := []envelope.Header{{Name: "ce-subject", Value: " Köln"}, {Name: "relay-meta-a", Value: "%41"}}
	assert.Subset(t, got.Headers, want)
	assert.Equal(t, got.ID, accept(t, "/v1/topics/t", structured, "Content-Type", "application/cloudevents+json")[0].ID)
	assert.Equal(t, "mine", accept(t, "/v1/topics/t", "", append(binary, "Idempotency-Key", "mine")...)[0].ID)

	lines := accept(t, batchPath, `{"topic":"t","ce":{"source":"/till/1","id":"e1","subject":"%41"},"data":1}
		{"topic":"t","content_type":"application/cloudevents+json","data":`+structured+"}")
	assert.Equal(t, []string{got.ID, got.ID}, []string{lines[0].ID, lines[1].ID})
	undecoded := envelope.Header{Name: "ce-subject", Value: "%41"}
	assert.Contains(t, lines[0].Headers, undecoded, "JSON has no percent-encoding")
}
