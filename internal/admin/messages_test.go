package admin

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
)

func TestSearchPassesItsWholeQuery(t *testing.T) {
	f := &fake{}
	c := serve(t, f)
	full := api.Query{Filter: fullFilter(), Limit: 1000, After: "7"}
	for _, q := range []api.Query{full, {}} {
		_, err := c.Search(t.Context(), q)
		require.NoError(t, err)
	}
	f.with(func() { assert.Equal(t, []api.Query{full, {Limit: 100}}, f.queries) })
}

func TestSearchShowsPayloadsOnlyWhenAsked(t *testing.T) {
	s := serve(t, &fake{messages: deadLetters(3)})
	_, body := s.curl("GET /v1/messages?limit=2", "")
	assert.JSONEq(t, `[["order-0","order-1"],[],"2"]`, gjson.Get(body, "[messages.#.id,messages.#.data,next]").Raw)
	_, body = s.curl("GET /v1/messages?after=2&details=true", "")
	assert.JSONEq(t, `[[{"n":2}],""]`, gjson.Get(body, "[messages.#.data,next]").Raw)
}

func TestMessageGivesEveryMatchWithItsPayload(t *testing.T) {
	matches := []api.Message{
		deadLetter("x", "application/json", `{"big":9007199254740993,"tag":"<b>"}`),
		deadLetter("x", "text/plain", "hello"),
		deadLetter("x", "image/png", "\x89PNG"),
	}
	matches[0].Envelope.Path = "/orders/1"
	matches[0].History = []api.Attempt{{Time: noon(), Status: 422, Reply: "no"}}
	c := serve(t, &fake{messages: append(deadLetters(5), matches...), pageSize: 2})

	got, err := c.Message(t.Context(), "x", api.Filter{})
	require.NoError(t, err)
	require.Len(t, got, 3)
	assert.Equal(t, string(matches[0].Envelope.Data), string(got[0].Data))
	assert.Equal(t, "application/json", got[0].ContentType)
	assert.Equal(t, matches[0].History, got[0].History)
	assert.Contains(t, string(got[0].JSON), `"path":"/orders/1"`)
	assert.Equal(t, 1, bytes.Count(got[0].JSON, []byte(`"topic"`)))
	assert.Equal(t, `"hello"`, string(got[1].Data))
	assert.Equal(t, []byte("\x89PNG"), got[2].DataBase64)
}

func TestAnyIDCanBeLookedUp(t *testing.T) {
	for _, id := range []string{"a/b", "/", "a//b", ".", "..", "a?b#c", "100%", "blå bær"} {
		got, err := serve(t,
			&fake{messages: []api.Message{deadLetter(id, "", "")}}).Message(t.Context(), id, api.Filter{})
		require.NoError(t, err, id)
		assert.Equal(t, id, got[0].ID)
	}
}

func TestExportCanBeSentAgain(t *testing.T) {
	dead := append(deadLetters(3), deadLetter("text", "text/plain", "a\nb}"), deadLetter("binary", "image/png", "\xff"))
	dead[0].Envelope.Key = "k"
	dead[0].Envelope.Query = "a=b"
	dead[1].Envelope.Conflict = true
	dead[0].Envelope.Headers = []envelope.Header{{Name: "relay-meta-till", Value: "4"}}
	pending := api.Message{ID: "pending", State: api.Pending}
	c := serve(t, &fake{messages: append(slices.Clone(dead), pending), pageSize: 2})

	var out bytes.Buffer
	n, err := c.ExportDead(t.Context(), api.Filter{}, &out)
	require.NoError(t, err)
	lines := slices.Collect(bytes.Lines(out.Bytes()))
	require.Len(t, lines, len(dead))
	assert.Equal(t, len(dead), n)
	for i, line := range lines {
		var got envelope.Envelope
		require.NoError(t, new(envelope.Parser).Parse(&got, line))
		got.Origin = dead[i].Origin
		got.Time = dead[i].Time
		assert.True(t, got.Replay)
		assert.Equal(t, &envelope.Address{Node: "n1", Destination: "billing"}, got.ReturnTo)
		got.Replay = false
		got.ReturnTo = nil
		assert.Equal(t, *dead[i].Envelope, got)
		assert.JSONEq(t, `["billing","refused","422 Unprocessable Entity",2]`,
			gjson.GetBytes(line, "[destination,reason,error,attempts]").Raw)
	}
}

func TestASelectionIsHeldToOneRecordOrToItsDryRun(t *testing.T) {
	f := &fake{messages: []api.Message{deadLetter("x", "", "1"), deadLetter("x", "", "2"), deadLetter("x", "", "3")}}
	c := serve(t, f)
	page, err := c.Search(t.Context(), api.Query{})
	require.NoError(t, err)
	result, err := c.DiscardDead(t.Context(), api.Selection{Filter: api.Filter{Ref: page.Messages[1].Ref}})
	require.NoError(t, err)
	assert.Equal(t, 1, result.Count)

	trial, err := c.DiscardDead(t.Context(), api.Selection{All: true, DryRun: true})
	require.NoError(t, err)
	f.with(func() { f.messages = append(f.messages, deadLetters(40)...) })
	result, err = c.DiscardDead(t.Context(), api.Selection{All: true, AsOf: trial.AsOf})
	require.NoError(t, err)
	assert.Equal(t, 2, result.Count)

	for _, body := range []string{`{"all": true, "as_of": ""}`, `{"as_of": "r1"}`, `{"ref": ""}`} {
		resp, _ := c.curl("POST /v1/dead/discard", body)
		assert.Equal(t, 400, resp.StatusCode, body)
	}
}

func TestFailedExportDoesNotLookComplete(t *testing.T) {
	failAtPage := func(n int) site {
		return serve(t, &fake{messages: deadLetters(6), pageSize: 2, before: func() error {
			n--
			if n == 0 {
				return errors.New("disk failed")
			}
			return nil
		}})
	}
	t.Run("at once", func(t *testing.T) {
		resp, _ := failAtPage(1).curl("GET /v1/dead/export", "")
		assert.Equal(t, 500, resp.StatusCode)
	})
	t.Run("to any HTTP client", func(t *testing.T) {
		s := failAtPage(2)
		resp, err := s.http.Get(s.base + "/v1/dead/export")
		require.NoError(t, err)
		defer resp.Body.Close()
		_, err = io.ReadAll(resp.Body)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	})
	t.Run("in the saved file", func(t *testing.T) {
		var out strings.Builder
		n, err := failAtPage(3).ExportDead(t.Context(), api.Filter{}, &out)
		require.EqualError(t, err, `the export is incomplete: "disk failed"`)
		assert.Equal(t, 4, n)
		assert.True(t, strings.HasSuffix(out.String(), "}\n"+err.Error()+"\n"))
	})
}
