package admin

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/secure"
)

// outage returns a fake node whose link to hq is down. The node's clock is far from the browser's.
func outage() *fake {
	return &fake{messages: deadLetters(2), status: api.Status{
		Role:          "secondary",
		Name:          "depot-3",
		Version:       "1.0.0",
		UptimeSeconds: 93_000,
		Time:          noon(),
		Retry:         api.Retry{Enabled: true},
		Accepted:      1_284_020,
		Duplicates:    31,
		Storage: api.Storage{
			Bytes:         81 << 20,
			MaxBytes:      10 << 30,
			RetainSeconds: 3600,
		},
		Dedupe: &api.Dedupe{Store: "redis"},
		Destinations: []api.Destination{
			{
				Name:         "billing",
				Kind:         "webhook",
				Target:       "https://billing.example",
				State:        "ready",
				RetryEnabled: true,
				Delivered:    1_283_987,
				Dead:         2,
			},
			{
				Name:                 "hq",
				Kind:                 "relay",
				Target:               "https://hq.example:7080",
				State:                "backoff",
				RetryEnabled:         true,
				Stuck:                true,
				Cause:                "The last send failed.",
				NextStep:             "Messages are kept. `relay retry now` skips the wait.",
				LastError:            "dial tcp: connection refused",
				Pending:              12_400,
				OldestPendingSeconds: 415,
				Delivered:            1_271_620,
				NextAttemptAt:        new(noon().Add(25 * time.Hour)),
			},
		},
		Origins: []api.Origin{
			{Name: "store-12", State: "active", LastHeard: noon().Add(-time.Second), Backlog: 3},
			{Name: "store-40", State: "quiet", LastHeard: noon().Add(-90 * time.Second), HeartbeatSeconds: 120},
		},
	}}
}

// These CSS selectors find the dashboard's cards for the fake node's two destinations.
const billingCard, hqCard = "[data-key=billing] ", "[data-key=hq] "

func TestDashboard(t *testing.T) {
	browser := startBrowser(t)
	for name, test := range map[string]func(context.Context, *testing.T, *fake){
		"names the trouble, and only trouble": namesTheTrouble,
		"shows receipts, budgets and inboxes": showsEachKindOfDestination,
		"steers destinations by keyboard":     steersByKeyboard,
		"never passes old facts for new":      neverLooksFresh,
		"asks for the token":                  asksForTheToken,
		"discards only what it asked about":   discardsOnlyWhatItAskedAbout,
		"acts once on a double click":         actsOnceOnADoubleClick,
		"finds messages, and keeps the focus": findsMessages,
		"shows what was sent, as text":        showsWhatWasSent,
		"shows a fleet, and forgets one site": showsAFleet,
		"makes and revokes invites":           managesInvites,
		"shows transfers":                     showsTransfers,
		"shows who changed what":              showsTheAudit,
		"shows health, and mends a site":      mendsASite,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(browser, t, outage())
		})
	}
}

func namesTheTrouble(browser context.Context, t *testing.T, f *fake) {
	p := open(browser, t, NewHandler(f, nil), "")
	p.see("#headline", "Delivery to hq is stuck")
	p.see("#subline", "12,400 messages pending")
	p.see(hqCard+".last-error", "connection refused")
	p.see(hqCard+".countdown", "in 1d")
	p.fitsPhone()

	type destination = api.Destination
	for _, c := range []struct {
		both                    destination // the status that the test gives to both destinations, billing and hq
		tone, headline, subline string
	}{
		{destination{State: "ready", Pending: 1, Cause: "It keeps to a rate."}, "good",
			"All is well", "hq: It keeps to a rate."},
		{destination{State: "paused", Pending: 10}, "idle", "billing and hq is paused",
			"20 deliveries pending at 2 destinations"},
		{destination{State: "ready", RefusesEverything: true}, "bad",
			"Every message to billing and hq is refused", "dead letter"},
		{destination{State: "ready", Full: "No room.", StoredBytes: 3 << 20}, "bad",
			"New messages for billing and hq are refused", "hq takes 3 MiB"},
		{destination{State: "ready", Stuck: true, Cause: "No answer."}, "warn",
			"There is trouble at billing and hq", "No answer."},
		{destination{State: "ready", Stuck: true, Pending: 3, Sites: &api.Fleet{Count: 9, Awaited: 3}}, "warn",
			"Messages await 3 sites", "6 deliveries"},
		{destination{State: "ready", Cause: "It holds them.", Link: api.Link{Forwarded: 2}}, "idle",
			"Messages wait at the far end", "4 await a receipt"},
		{destination{State: "ready", Stuck: true, Link: api.Link{Forwarded: 2, RemoteDead: 1}}, "warn",
			"2 dead letters at the far end", "No message is pending"},
	} {
		p.change(f, func() {
			f.messages = nil
			f.status.Destinations = []destination{c.both, c.both}
			f.status.Destinations[0].Name = "billing"
			f.status.Destinations[1].Name = "hq"
		})
		p.see("#headline", c.headline)
		p.see("#subline", c.subline)
		assert.Equal(t, c.tone, p.eval("$('#summary').dataset.tone"), c.headline)
	}

	p.change(f, func() {
		f.status.Destinations = []destination{{Name: "hq", State: "ready"}}
		f.status.Sources = []api.Source{{Name: "orders", State: "standby", Cause: "another relay is reading"}}
	})
	p.see("#headline", "This node is on standby")
	p.see("#sources .cause", "Another relay is reading")

	p.change(f, func() {
		f.status.UptimeSeconds += 2
		f.status.Accepted += 500
		f.status.Storage.Full = true
	})
	p.see("#headline", "This node is refusing new messages")
	p.see("#throughput .first b", "250")
}

func showsEachKindOfDestination(browser context.Context, t *testing.T, f *fake) {
	billing := &f.status.Destinations[0]
	hq := &f.status.Destinations[1]
	billing.Kind = "inbox"
	billing.Inbox = &api.Inbox{Leased: 7}
	billing.StoredBytes = 3 << 20
	hq.State = "waiting"
	hq.NextAttemptAt = nil
	hq.Condition.Detail = "the budget is spent"
	hq.Link = api.Link{
		Forwarded:  30,
		RemoteDead: 4,
		OneCopy:    5,
		Carrier:    "stream",
		Budget:     &api.Budget{Bytes: 5 << 30, RenewsAt: noon().Add(50 * time.Hour)},
	}
	f.status.Sources = []api.Source{
		{
			Name:      "orders",
			Kind:      "postgres",
			State:     "backoff",
			Cause:     "Postgres does not answer.",
			Accepted:  88,
			Unsettled: 6,
		},
	}
	f.messages = []api.Message{
		{Ref: "1@hq", ID: "a", State: api.Forwarded, Remote: &api.Remote{State: api.Dead, Reason: api.Expired}},
	}

	p := open(browser, t, NewHandler(f, nil), "")
	p.see("#headline", "The budget of hq is spent")
	for selector, texts := range map[string][]string{
		billingCard: {"With workers\n7", "Last fetch\nnever", "3 MiB of 10 GiB"},
		hqCard: {"by stream", "Forwarded\n30", "Dead there\n4", "Only there\n5",
			"5 GiB of 5 GiB until 2026-03-08 23:00", "in 2d"},
		"#sources": {"From orders", "Postgres does not answer.", "88", "Unsettled\n6"},
	} {
		for _, text := range texts {
			p.see(selector, text)
		}
	}
	p.eval("location.hash = '#/search?state=forwarded'")
	p.see("#search .why", "At the far end: dead. Expired")
}

func steersByKeyboard(browser context.Context, t *testing.T, f *fake) {
	f.status.Destinations[1].RetryEnabled = false
	p := open(browser, t, NewHandler(f, nil), "")
	p.see("#retry", "Retry is off for hq")
	p.press(hqCard+".switch", " ")
	p.await("$('#retry').ariaChecked", "true")

	// The page waits only five seconds for the result of a retry. Stop the page's clock, so that a busy machine cannot
	// use up that time.
	p.eval("performance.now = (now => () => now)(performance.now())")
	p.press(hqCard+".next-step button", kb.Enter)
	p.see("#toast", "Trying hq")
	f.at("hq", func(d *api.Destination) { d.Failures++ })
	p.see("#toast", "The attempt at hq failed: dial tcp: connection refused.")

	p.press(billingCard+".pause", kb.Enter)
	p.see(billingCard+".pause", "Resume")
	time.Sleep(gesture)
	p.keys(kb.Enter)
	p.see("#toast", "Resumed billing")
	assert.Equal(t, [][]any{
		{"SetRetryAt", "hq", true},
		{"RetryNowAt", "hq"},
		{"SetPaused", "billing", true},
		{"SetPaused", "billing", false},
	}, f.take())
}

func neverLooksFresh(browser context.Context, t *testing.T, f *fake) {
	var state atomic.Value
	handler := NewHandler(f, nil)
	p := open(browser, t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch state.Load() {
		case "hung":
			<-r.Context().Done()
		case "dead":
			panic(http.ErrAbortHandler)
		default:
			handler.ServeHTTP(w, r)
		}
	}), "")
	p.see("#headline", "hq is stuck")
	p.fitsPhone()
	p.eval("getSelection().selectAllChildren(document.body)")
	f.with(func() { f.status.Accepted++ })
	p.see("#totals", "1,284,021")

	state.Store("hung")
	p.press(billingCard+".pause", kb.Enter)
	p.await("$('.pause').ariaBusy", "true")
	p.await("(timeOut(), $('#headline').innerText)", "Cannot reach this node")
	p.see("#headline", "Cannot reach this node")
	p.see("#toast", "it is not known whether that was done")
	assert.Equal(t, "null", p.eval("$('.pause').ariaBusy"))

	state.Store("up")
	p.eval("timeOut()") // make any request that still hangs time out
	p.see("#headline", "hq is stuck")
	assert.Equal(t, "0", p.visible("#stale"))

	p.eval("scrollTo(0, 700)")
	state.Store("dead")
	p.see("#stale", "Cannot reach this node")
	assert.Equal(t, "700,0", p.eval("[scrollY, $('#stale').getBoundingClientRect().top]"), "the notice is in view")
}

func asksForTheToken(browser context.Context, t *testing.T, f *fake) {
	policy := secure.Policy{Token: "the-admin-token", ReadToken: "the-read-token"}
	p := open(browser, t, secure.NewAdminGuard(policy, Public).Wrap(NewHandler(f, nil)), "#/dead")
	paste := func(token string) {
		p.see("#token", "")
		p.eval("$('#token').value = `" + token + "`")
		p.press("#token", kb.Enter)
	}
	// The page must refuse a token with curly quotes, because an HTTP header cannot carry them.
	paste("“quoted”")
	p.see("#login-error", "That is not a token")
	paste("wrong")
	p.see("#login-error", "refused that token")
	paste(" " + policy.ReadToken + "\u200b ")
	p.see("#dead h2", "2 dead letters")
	p.see("#dead .id", "order-0")
	assert.Equal(t, "0", p.visible("#dead .actions button"))
	p.press("#to-overview", kb.Enter)
	p.see(hqCard+".next-step", "relay retry now")
	assert.Equal(t, "0", p.visible("button:not(#change-token)"))

	p.press("#change-token", kb.Enter)
	paste(policy.Token)
	p.see("#retry-now", "")
	p.do(chromedp.Reload())
	p.see("#retry-now", "")
	assert.Equal(t, "1,0", p.eval("[sessionStorage.length, localStorage.length]"))
	assert.NotContains(t, p.eval("location"), policy.Token)
}
