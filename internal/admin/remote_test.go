package admin

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

// says returns a site that gives the same answer to every request, with some headers that must not reach a browser.
func says(status int, contentType, body string) siteCall {
	return answerWith(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Set-Cookie", "a=b")
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
}

func headOfficeOf(site siteCall) http.Handler {
	return (&Sites{Name: "hq", Logger: slog.New(slog.DiscardHandler), Call: site}).Wrap(NewHandler(&fake{}, nil))
}

func TestASitesAnswerIsNeverAPage(t *testing.T) {
	const (
		page    = "<script>alert(1)</script>"
		problem = "application/problem+json"
	)
	for name, c := range map[string]struct {
		site        siteCall
		status      int
		contentType string
	}{
		"JSON":           {says(200, "application/json", "{}"), 200, "application/json"},
		"HTML":           {says(200, "text/html", page), 200, "application/octet-stream"},
		"a script":       {says(200, "text/javascript", page), 200, "application/octet-stream"},
		"no type":        {says(200, "", page), 200, "application/octet-stream"},
		"an error page":  {says(404, "text/html", page), 404, problem},
		"a redirect":     {says(302, "text/html", page), 502, problem},
		"a login":        {says(401, "text/html", page), 502, problem},
		"terminal codes": {says(200, "application/json", "\x1b[2J"), 502, problem},
	} {
		t.Run(name, func(t *testing.T) {
			w := httptest.NewRecorder()
			headOfficeOf(c.site).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/v1/sites/s/admin/v1/status", nil))
			assert.Equal(t, c.status, w.Code)
			assert.Equal(t, c.contentType, w.Header().Get("Content-Type"))
			assert.Equal(t, "nosniff", w.Header().Get("X-Content-Type-Options"))
			assert.Contains(t, w.Header().Get("Content-Security-Policy"), "sandbox")
			assert.Empty(t, w.Header().Get("Set-Cookie")+w.Header().Get("Location"))
		})
	}
}

func TestASiteGetsNoneOfTheCallersHeaders(t *testing.T) {
	var got *http.Request
	site := answerWith(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { got = r }))
	r := httptest.NewRequest(http.MethodGet, "/v1/sites/s/admin/v1/messages/a%2Fb?state=dead", nil)
	r.Header.Set("Authorization", "Bearer secret")
	r.Header.Set("Cookie", "a=b")
	r.Header.Set(callerHeader, `"somebody else"`)
	headOfficeOf(site).ServeHTTP(httptest.NewRecorder(), r)
	assert.Equal(t, "/v1/messages/a%2Fb?state=dead", got.URL.RequestURI())
	assert.Equal(t, http.Header{callerHeader: {`"anonymous@hq"`}}, got.Header)
}

func clientOf(t *testing.T, site siteCall) *Client {
	server := httptest.NewServer(headOfficeOf(site))
	t.Cleanup(server.Close)
	return NewClient(server.URL, "", server.Client()).At("s")
}

func TestAnExportThatBreaksOffAtASiteIsAnError(t *testing.T) {
	const line = `{"id":"a"}` + "\n"
	for name, lines := range map[string]int{"early": 1, "late": 2 * heldBytes / len(line)} {
		t.Run(name, func(t *testing.T) {
			client := clientOf(t, func(string, *http.Request) (*http.Response, error) {
				sent := strings.NewReader(strings.Repeat(line, lines) + `{"id":`)
				body := io.NopCloser(io.MultiReader(sent, iotest.ErrReader(errors.New("the link broke"))))
				header := http.Header{"Content-Type": {exportType}}
				return &http.Response{StatusCode: http.StatusOK, Header: header, Body: body}, nil
			})
			_, err := client.ExportDead(t.Context(), api.Filter{}, io.Discard)
			require.Error(t, err)
		})
	}
}

func TestASiteCannotGiveEndlessPages(t *testing.T) {
	client := clientOf(t, says(http.StatusOK, "application/json", `{"messages": [], "next": "more"}`))
	_, err := client.Message(t.Context(), "a", api.Filter{})
	assert.ErrorContains(t, err, "too many matches")
}
