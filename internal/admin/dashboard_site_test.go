package admin

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/transport"
)

func mendsASite(browser context.Context, t *testing.T, f *fake) {
	reported := noon().Add(-3 * time.Minute)
	f.status.SiteHealth = &api.SiteHealth{Full: 1, Dead: 1}
	f.sites = []api.Site{
		{Name: "store-1", Invited: true},
		{Name: "store-12", Invited: true, Trouble: []string{api.TroubleDead}, Health: &api.Health{
			At: reported, Version: "<b>1</b>", Dead: 2, Stuck: []api.Stuck{}, Remote: api.RemoteWrite,
		}},
		{Name: "store-40", Invited: true, Trouble: []string{api.TroubleFull}, Health: &api.Health{
			At: reported, Full: true, Stuck: []api.Stuck{}, Remote: api.RemoteOff,
		}},
	}
	shop := outage() // It calls itself depot-3, as head office does.
	var answer atomic.Pointer[siteCall]
	answer.Store(new(answerWith(NewHandler(shop, nil))))
	sites := &Sites{Logger: slog.New(slog.DiscardHandler), Audit: &fake{}}
	sites.Call = func(site string, r *http.Request) (*http.Response, error) { return (*answer.Load())(site, r) }

	p := open(browser, t, sites.Wrap(NewHandler(f, nil)), "")
	p.see("#headline", "1 site is full")
	p.press("#sites-in-trouble a", kb.Enter)
	p.see("#fleet .note", "1 of them fits")
	p.press("#to-fleet", kb.Enter)
	p.await("[...document.querySelectorAll('#fleet .name')].map(a => a.innerText).join() + '.'",
		"store-40,store-12,store-1.")
	p.see("[data-key=store-1] .health", "not reported")
	p.see("[data-key=store-12] .health", "relay <b>1</b>")
	p.see("[data-key=store-12] .health", "reported 3m ago")
	p.see("[data-key=store-12] .backlog-age", "as of 1s ago")
	assert.Equal(t, "1", p.visible(".visit"), "only a site that allows it can be opened")

	p.do(chromedp.Navigate(p.eval("$('[data-key=store-12] .findings a').href")))
	p.eval(holdTimeLimits)
	p.see("#name", "store-12")
	p.see("#site", "Its figures are")
	p.see("#dead h2", "2 dead letters")
	p.press("#dead .replay-all", kb.Enter)
	p.see("#confirm .fields", "store-12")
	p.press("#confirm [value=yes]", kb.Enter)
	p.see("#toast", "Replayed 2 dead letters")
	assert.NotEmpty(t, shop.take())
	assert.Empty(t, f.take())
	p.fitsPhone()
	p.change(shop, func() { shop.status.Warnings = []string{"Run `relay reload`."} })
	p.press("#to-overview", kb.Enter)
	p.see("#warnings", "relay reload --at store-12")

	away := func(string, *http.Request) (*http.Response, error) { return nil, transport.ErrSiteAway }
	p.change(f, func() { answer.Store(&away) })
	p.see("#stale", "Cannot reach store-12. This page is as it was at")
	p.change(f, func() { answer.Store(new(says(http.StatusOK, "application/json", `{"origins": 7}`))) })
	p.see("#subline", "not the status of a relay")
	p.change(f, func() { answer.Store(new(answerWith(NewHandler(shop, nil)))) })
	p.see("#headline", "Delivery to hq is stuck")
}

// A siteCall stands for a site, in the field Sites.Call.
type siteCall = func(site string, r *http.Request) (*http.Response, error)

// answerWith returns a site that answers with a handler.
func answerWith(handler http.Handler) siteCall {
	return func(_ string, r *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		return w.Result(), nil
	}
}
