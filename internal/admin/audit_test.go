package admin

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/secure"
)

// Audit returns pages of two entries.
func (f *fake) Audit(_ context.Context, q api.AuditQuery) (page api.Audit, err error) {
	f.with(func() { page.Entries = slices.Clone(f.audit) })
	page.Entries = slices.DeleteFunc(page.Entries, func(e api.AuditEntry) bool { return q.By != "" && q.By != e.By })
	from, _ := strconv.Atoi(q.After)
	page.Entries = page.Entries[from:]
	if len(page.Entries) > 2 {
		page = api.Audit{Entries: page.Entries[:2], Next: strconv.Itoa(from + 2)}
	}
	return page, nil
}

func (f *fake) Record(api.AuditEntry) func(api.AuditEntry) {
	return func(e api.AuditEntry) {
		f.with(func() { f.audit = slices.Insert(f.audit, 0, e) })
	}
}

// A request can change something only if it is in the audit. That also holds for a request that claims to be a dry run,
// on a route that has none.
func TestNoRouteChangesAnythingOutsideTheAudit(t *testing.T) {
	bodies := []string{"", `{"dry_run": true}`, `{"dry_run": true, "enabled": true}`, `{"dry_run": true, "name": "a"}`}
	for _, rt := range routes(&fake{}, nil) {
		if rt.path == "/v1/receipts/now" {
			continue
		}
		for _, body := range bodies {
			f := &fake{}
			path := regexp.MustCompile(`\{.*?\}`).ReplaceAllString(rt.path, "a")
			request := httptest.NewRequestWithContext(t.Context(), rt.method, path, strings.NewReader(body))
			NewHandler(f, http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), request)
			if rt.method != http.MethodGet && body == "" {
				assert.Len(t, f.audit, 1, "%s %s", rt.method, path)
			} else {
				assert.Empty(t, f.take(), "%s %s %s", rt.method, path, body)
			}
		}
	}
}

func showsTheAudit(browser context.Context, t *testing.T, f *fake) {
	change := func(by, action string) api.Change { return api.Change{Time: noon(), By: by, Action: action} }
	f.audit = []api.AuditEntry{
		{Change: change("ann", "discard"), Outcome: "done", Count: new(3), Details: map[string]string{"id": "<b>7"}},
		{Change: change("bob", "revoke"), Outcome: "refused"},
		{Change: change("ann", "pause"), Outcome: "done"},
	}
	f.messages = []api.Message{{Ref: "1", ID: "a", State: api.Pending, Changes: []api.Change{change("bob", "replay")}}}

	p := open(browser, t, NewHandler(f, nil), "")
	p.press("#to-audit", kb.Enter)
	p.see("#audit .arguments", "id=<b>7")
	p.see("#audit .count", "3 messages")
	p.fitsPhone()
	p.press("#audit .older", kb.Enter)
	p.see("#audit .action", "pause")
	p.press("#audit .by", kb.Enter)
	p.see("#audit h2", "Changes by ann")
	p.await("[...document.querySelectorAll('#audit .action')].map(e => e.innerText)", "discard,pause")

	p.eval("location.hash = '#/audit?open=1'")
	p.see("#details .fields", "replay by bob")
}

type recorderFunc func(api.AuditEntry)

func (f recorderFunc) Record(api.AuditEntry) func(api.AuditEntry) { return f }

// record sends a request, such as "POST /v1/pause", to next. It returns the request's entry in the audit, or nil.
func record(t *testing.T, request, body string, next handler) (entry *api.AuditEntry) {
	method, path, _ := strings.Cut(request, " ")
	ctx := secure.WithCaller(t.Context(), "night", false)
	w := httptest.NewRecorder()
	recorder := recorderFunc(func(e api.AuditEntry) {
		assert.Empty(t, w.Body.String(), "the answer must wait for the audit")
		entry = &e
	})
	_ = audited(next, recorder)(w, httptest.NewRequestWithContext(ctx, method, path, strings.NewReader(body)))
	return entry
}

func answerOK(w http.ResponseWriter, _ *http.Request) error { return reply(w, done{OK: true}) }

func TestTheAuditNamesEachActionWithItsArguments(t *testing.T) {
	type details = map[string]string
	for _, c := range []struct {
		request, body, action string
		details               details
	}{
		{"POST /v1/pause/", "", "pause", details{}},
		{"PUT /v1/destinations/a%2Fb/retry", `{"Enabled": false}`, "retry",
			details{"destination": "a/b", "enabled": "false"}},
		{"POST /v1/invites", `{"name": "a", "url": "https://hunter2@hq"}`, "invite",
			details{"name": "a", "url": "(hidden)"}},
		{"DELETE /v1/invites/a?id=7", "", "revoke", details{"name": "a", "id": "7"}},
		{"POST /v1/dead/add", "\ufeff" + `{"reply": "hunter2", "dry_run": false}`, "dead add",
			details{"reply": "(hidden)"}},
		{"POST /v1/sites/a/admin/v1/dead/replay", `{"all": true}`, "dead replay", details{"at": "a", "all": "true"}},
	} {
		want := api.AuditEntry{Change: api.Change{By: "night", Action: c.action}, Details: c.details, Outcome: "done"}
		assert.Equal(t, &want, record(t, c.request, c.body, answerOK))
	}
	assert.Nil(t, record(t, "GET /v1/status", "", answerOK))
	assert.Nil(t, record(t, "POST /v1/receipts/now", "", answerOK))
	assert.Nil(t, record(t, "POST /v1/discard", `{"all": true, "dry_run": true}`, answerOK))
}

func TestTheAuditSaysHowEachRequestEnded(t *testing.T) {
	ending := func(count int, err error) []any {
		e := record(
			t,
			"POST /v1/replay",
			`{"id": "a"}`,
			selecting(func(context.Context, api.Selection) (api.Result, error) {
				return api.Result{Count: count}, err
			}),
		)
		require.NotNil(t, e)
		return []any{e.Outcome, e.Count, e.Details["id"]}
	}
	var none *int
	assert.Equal(t, []any{"done", new(0), "a"}, ending(0, nil))
	assert.Equal(t, []any{"done", new(3), "a"}, ending(3, nil))
	assert.Equal(t, []any{"refused", none, ""}, ending(0, api.ErrNotFound))
	assert.Equal(t, []any{"failed", new(2), "a"}, ending(2, api.ErrConflict))
	assert.Equal(t, []any{"failed", none, "a"}, ending(0, errors.New("the disk is broken")))

	endless := func(w http.ResponseWriter, _ *http.Request) error {
		_ = write(w, make([]byte, maxHeldReply+1))
		return nil
	}
	assert.Equal(t, "failed", record(t, "POST /v1/pause", "", endless).Outcome)
}
