package admin

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/api"
)

func showsAFleet(browser context.Context, t *testing.T, f *fake) {
	for i := range 120 {
		f.sites = append(f.sites, api.Site{
			Name:         fmt.Sprint("store-", i),
			Invited:      true,
			Connected:    true,
			LastHeard:    new(noon()),
			Destinations: []string{"shops"},
		})
	}
	away := &f.sites[70]
	away.Connected = false
	away.Receive = []string{"*"}
	away.Pending = 3
	away.Trouble = []string{api.TroubleAwaited}
	f.status.Origins[1].State = "silent"
	f.status.Destinations = []api.Destination{
		{Name: "shops", Kind: "sites", State: "ready", Sites: &api.Fleet{Count: 120, Connected: 119, Awaited: 1}},
	}
	f.status.Destinations[0].Sites.State = &api.Values{Keys: 4321, Bytes: 2048, Unsettled: 7}
	f.messages = []api.Message{
		{Ref: "1", ID: "for-70", Destination: "shops", Site: away.Name, State: api.Pending},
		{Ref: "2", Site: "store-1", State: api.Pending},
	}

	p := open(browser, t, NewHandler(f, nil), "")
	p.see("#headline", "Heartbeats have stopped from store-40")
	p.see(".destination", "119 of 120")
	p.see(".destination", "4,321")
	p.see(".destination", "Unsettled keys")
	p.press("#silent a", kb.Enter)
	p.see("#fleet tbody .state", "silent")

	p.press("#to-fleet", kb.Enter)
	p.see("#fleet h2", "120 sites")
	p.await("[...document.querySelectorAll('#fleet .name')].slice(0, 5).map(a => a.innerText)",
		"store-40,store-70,store-0,store-1,store-2")
	p.fitsPhone()
	p.press("#fleet [name=name]", "70")
	p.see("#fleet .note", "1 of them fits")
	p.press("#fleet .pending", kb.Enter)
	p.see("#search h2", "1 message")
	p.see("#search tbody", "to store-70 (shops)")
	p.press("#search .chip[data-key=site]", kb.Enter)
	p.see("#search h2", "2 deliveries")

	p.press("#to-fleet", kb.Enter)
	const forget = `[aria-label="Forget store-70"]`
	p.press(forget, kb.Enter)
	p.see("#question", "Forget store-70, and discard 3 messages for it?")
	f.with(func() { away.Pending = 40 })
	p.press("#confirm [value=yes]", kb.Enter)
	p.see("#toast", "Nothing was changed. More messages have come")
	assert.Empty(t, f.take())

	time.Sleep(gesture)
	p.press(forget, kb.Enter)
	p.see("#question", "discard 40 messages")
	p.press("#confirm [value=yes]", kb.Enter)
	p.see("#fleet h2", "119 sites")
	assert.Equal(t, [][]any{{"Forget", "store-70", true}}, f.take())
	assert.Equal(t, "store-0", p.eval("document.activeElement.innerText"), "the focus moves to the next row")
}
