package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/transport"
)

func fullFilter() api.Filter {
	return api.Filter{
		Ref: "r/1", ID: "a&b", Key: "k 1", Topic: "orders.*", Origin: "store-12", Destination: "billing",
		State: api.Dead, Reason: api.Refused, Since: noon().Add(time.Millisecond), Before: noon().Add(time.Hour),
	}
}

func TestCommandsReachTheBackend(t *testing.T) {
	f := &fake{}
	c := serve(t, f)
	ctx := t.Context()
	require.NoError(t, errors.Join(
		c.SetRetry(ctx, false),
		c.RetryNow(ctx),
		c.Reload(ctx),
		c.Revoke(ctx, "store-*", "3f9a"),
		c.SetPaused(ctx, "a/b.c", true),
		c.SetPaused(ctx, "hq", false),
		c.SetPaused(ctx, "", true),
		c.SetPaused(ctx, "", false),
	))
	request := api.InviteRequest{Name: "ship", URL: "https://hq:7080", Topics: []string{"a"}, Inbound: new(false)}
	invite, err := c.Invite(ctx, request)
	require.NoError(t, err)
	assert.Equal(t, api.Invite{Name: "ship", URL: "https://hq:7080#sha256=pin"}, invite)
	assert.Equal(t, [][]any{
		{"SetRetry", false}, {"RetryNow"}, {"Reload"}, {"Revoke", "store-*", "3f9a"},
		{"SetPaused", "a/b.c", true}, {"SetPaused", "hq", false}, {"SetPaused", "", true}, {"SetPaused", "", false},
		{"Invite", request},
	}, f.take())
}

func TestSelectionsReachTheBackendWhole(t *testing.T) {
	f := &fake{messages: deadLetters(3)}
	c := serve(t, f)
	for name, call := range map[string]func(context.Context, api.Selection) (api.Result, error){
		"ReplayDead":  c.ReplayDead,
		"DiscardDead": c.DiscardDead,
		"AddDead":     c.AddDead,
		"Replay":      c.Replay,
		"Discard":     c.Discard,
	} {
		filtered := api.Selection{Filter: fullFilter(), AsOf: "t+1"}
		all := api.Selection{Filter: api.Filter{Destination: "billing"}, All: true, DryRun: true}
		_, err := call(t.Context(), filtered)
		require.NoError(t, err)
		result, err := call(t.Context(), all)
		require.NoError(t, err)
		assert.Equal(t, api.Result{Count: 3, DryRun: true, AsOf: result.AsOf}, result)
		assert.Len(t, strings.Fields(result.AsOf), 3)
		assert.Equal(t, [][]any{{name, filtered}, {name, all}}, f.take())
	}
}

func TestBadRequestsNameTheirCauseAndChangeNothing(t *testing.T) {
	f := &fake{}
	s := serve(t, f)
	for _, c := range []struct {
		request, body string
		status        int
		cause         string
	}{
		{"GET /v1/messages?topics=a", "", 400, `unknown query key "topics"`},
		{"GET /v1/messages?id=a&id=b", "", 400, `"id" more than once`},
		{"GET /v1/messages?id=%zz", "", 400, "malformed"},
		{"GET /v1/messages?state=gone", "", 400, `unknown state "gone"`},
		{"GET /v1/messages?reason=why", "", 400, `unknown reason "why"`},
		{"GET /v1/messages?limit=0", "", 400, "1 to 1000"},
		{"GET /v1/messages?limit=1001", "", 400, "1 to 1000"},
		{"GET /v1/messages?details=lots", "", 400, "true or false"},
		{"GET /v1/messages?since=friday", "", 400, `since: "friday" is not a time`},
		{"GET /v1/messages?since=1h&before=2h", "", 400, "earlier than"},
		{"GET /v1/messages/", "", 400, "id is empty"},
		{"GET /v1/messages/none", "", 404, `id "none"`},
		{"GET /v1/dead/export?state=pending", "", 400, `unknown query key "state"`},
		{"PUT /v1/retry", "", 400, `"enabled" is missing`},
		{"PUT /v1/retry", `{"enabled":null}`, 400, `"enabled" is missing`},
		{"PUT /v1/retry", `{"enabled":"no"}`, 400, `"enabled" must be a bool`},
		{"PUT /v1/retry", `{"enable":true}`, 400, `unknown field "enable"`},
		{"PUT /v1/retry", `{"enabled":true}{}`, 400, "goes on"},
		{"PUT /v1/retry", `{"enabled":`, 400, "unexpected EOF"},
		{"PUT /v1/retry", `enabled=true`, 400, "not a JSON object"},
		{"PUT /v1/retry", strings.Repeat(" ", maxBody+1), 413, "at most 65536 bytes"},
		{"POST /v1/pause", `{"destination":"hq"}`, 400, `unknown field "destination"`},
		{"POST /v1/dead/discard", "", 400, "nothing is selected"},
		{"POST /v1/dead/discard", `{"all":false,"dry_run":true}`, 400, "nothing is selected"},
		{"POST /v1/dead/discard", `{"all":true,"dryrun":true}`, 400, `unknown field "dryrun"`},
		{"POST /v1/dead/discard", `{"all":true,"dry_run":"yes"}`, 400, "true or false"},
		{"POST /v1/dead/discard?dry_run=true", `{"all":true}`, 400, "takes none"},
		{"POST /v1/dead/discard", `{"id":"","topic":"a"}`, 400, `"id" must be a string that is not empty`},
		{"POST /v1/dead/discard", `{"id":7,"topic":"a"}`, 400, `"id" must be a string`},
		{"POST /v1/dead/discard", `{"topic":"a","before":"0001-01-01"}`, 400, "not a time"},
		{"POST /v1/dead/replay", `{"reason":"why"}`, 400, "unknown reason"},
		{"POST /v1/discard", `{"all":true}`, 400, `"destination" is missing`},
		{"POST /v1/discard", `{"destination":"hq"}`, 400, "besides the destination"},
		{"POST /v1/invites", `{}`, 400, `"name" is missing`},
		{"DELETE /v1/invites/a?id=", "", 400, `"id"`},
		{"GET /v1/dead/discard", "", 405, "takes POST"},
		{"POST /", "", 405, "takes GET"},
		{"GET /v2/status", "", 404, "/openapi.yaml"},
	} {
		resp, body := s.curl(c.request, c.body)
		assert.Equal(t, c.status, resp.StatusCode, "%s %.50s", c.request, c.body)
		assert.Equal(t, "application/problem+json", resp.Header.Get("Content-Type"), c.request)
		assert.Contains(t, gjson.Get(body, "detail").Str, c.cause)
	}
	assert.Empty(t, f.take())
}

func TestBodyIsReadAsPeopleSaveIt(t *testing.T) {
	f := &fake{}
	resp, _ := serve(t, f).curl("POST /v1/replay", "\ufeff{\r\n\"since\": \"2h\"\r\n}\r\n\r\n")
	require.Equal(t, http.StatusOK, resp.StatusCode)
	assert.WithinDuration(t, time.Now().Add(-2*time.Hour), f.take()[0][1].(api.Selection).Since, time.Minute)
}

func TestBackendErrorsChooseTheStatus(t *testing.T) {
	for status, cause := range map[int]error{
		404: api.ErrNotFound, 400: api.ErrInvalid, 409: api.ErrConflict, 503: context.Canceled, 500: errors.New("disk"),
	} {
		err := fmt.Errorf("hq: %w", cause)
		problem, ok := errors.AsType[*transport.Problem](
			serve(t, &fake{before: func() error { return err }}).Reload(t.Context()),
		)
		require.True(t, ok)
		assert.Equal(t, status, problem.Status)
		assert.Equal(t, err.Error(), problem.Detail)
	}
}

func TestEmptyListsAreNotNull(t *testing.T) {
	s := serve(t, &fake{})
	_, body := s.curl("GET /v1/status", "")
	assert.Contains(t, body, `"destinations":[],"origins":[],"warnings":[]`)
	_, body = s.curl("GET /v1/messages?state=&topic=", "")
	assert.JSONEq(t, `{"messages":[],"next":""}`, body)
}

func TestLongOperationOutlastsTheWriteTimeout(t *testing.T) {
	const timeout = 200 * time.Millisecond
	f := &fake{messages: deadLetters(2), before: func() error { time.Sleep(2 * timeout); return nil }}
	server := httptest.NewUnstartedServer(NewHandler(f, nil))
	server.Config.WriteTimeout = timeout
	server.Start()
	defer server.Close()
	result, err := NewClient(server.URL, "", server.Client()).ReplayDead(t.Context(), api.Selection{All: true})
	require.NoError(t, err)
	assert.Equal(t, 2, result.Count)
}

func TestOnlyStaticFilesArePublic(t *testing.T) {
	s := serve(t, &fake{})
	for path, kind := range map[string]string{
		"/":                   "text/html",
		"/dashboard/main.js":  "text/javascript",
		"/dashboard/base.css": "text/css",
		"/openapi.yaml":       "application/yaml",
	} {
		assert.True(t, Public(httptest.NewRequest(http.MethodGet, path, nil)), path)
		assert.False(t, Public(httptest.NewRequest(http.MethodPost, path, nil)), path)
		resp, _ := s.curl("GET "+path, "")
		assert.Contains(t, resp.Header.Get("Content-Type"), kind)
		assert.Contains(t, resp.Header.Get("Content-Security-Policy"), "default-src 'none'")
	}
	for _, path := range []string{"/metrics", "/v1/status", "/dashboard", "/dashboard/../v1/status",
		"/v1/messages/../../openapi.yaml"} {
		assert.False(t, Public(httptest.NewRequest(http.MethodGet, path, nil)), path)
	}
	_, body := s.curl("GET /metrics", "")
	assert.Equal(t, "relay_up 1", body)
}

func TestClientRefusesAnotherServersPage(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "Bearer s3cret", r.Header.Get("Authorization"))
		fmt.Fprintln(w, "<html>")
	}))
	defer server.Close()
	c := NewClient(server.URL+"/", "s3cret", server.Client())
	require.ErrorContains(t, c.Reload(t.Context()), "not from relay's admin API")
	_, err := c.ExportDead(t.Context(), api.Filter{}, &strings.Builder{})
	require.ErrorContains(t, err, "not from relay's admin API")
}

func TestClientErrorsHoldNoSecret(t *testing.T) {
	abort := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	server := httptest.NewServer(http.HandlerFunc(abort))
	defer server.Close()
	for _, host := range []string{server.Listener.Addr().String(), "not a host"} {
		err := NewClient("http://s3cret@"+host, "", server.Client()).Reload(t.Context())
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestParseTime(t *testing.T) {
	now := noon().In(time.FixedZone("", 2*3600))
	for text, ago := range map[string]time.Duration{
		"2026-03-06T11:00:00Z": time.Hour, "2026-03-06T11:00:00+02:00": 3 * time.Hour,
		"2026-03-06T11:00:00 02:00": 3 * time.Hour,
		"2026-03-06":                14 * time.Hour,
		"90m":                       90 * time.Minute,
		"7d":                        7 * 24 * time.Hour,
		"1d12h":                     36 * time.Hour,
		"1.5d":                      36 * time.Hour,
		"0s":                        0,
	} {
		got, err := ParseTime(text, now)
		require.NoError(t, err, text)
		assert.Equal(t, ago, now.Sub(got), text)
	}
	for _, text := range []string{"", "7", "d", "-1h", "-1d", "1d-1h", "99999999d", "2026-02-30", "yesterday"} {
		_, err := ParseTime(text, now)
		assert.ErrorContains(t, err, "is not a time", text)
	}
}

func TestATrailingSlashIsIgnoredExceptBeforeAnID(t *testing.T) {
	s := serve(t, &fake{})
	for request, want := range map[string]int{
		"GET /metrics/":       200,
		"GET /v1/status/":     200,
		"POST /v1/retry/now/": 200,
		"GET /v1/messages/":   400,
	} {
		resp, _ := s.curl(request, "")
		assert.Equal(t, want, resp.StatusCode, request)
	}
}
