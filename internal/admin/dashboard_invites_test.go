package admin

import (
	"context"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/api"
)

func managesInvites(browser context.Context, t *testing.T, f *fake) {
	f.status.Role = "secondary"
	f.status.Refusals = api.Refusals{Count: 3, Reasons: map[string]uint64{"used_up": 3}}
	f.tokens = []api.Token{
		{
			ID:      "aaa",
			Name:    "store-*",
			Kind:    api.TokenFleet,
			State:   api.TokenUsedUp,
			Uses:    2,
			Used:    2,
			Expires: new(noon()),
		},
		{ID: "bbb", Name: "store-1", Kind: api.TokenEnrolled, State: api.TokenValid, Topics: []string{"sales.*"}},
	}

	p := open(browser, t, NewHandler(f, nil), "")
	p.press("#to-invites", kb.Enter)
	p.see("#invites .tokens .note", "3 used up")
	p.see("#invites tbody", "2 of 2 used")
	p.see("#invites tbody", "sales.*")
	p.fitsPhone()

	p.press(`[aria-label="Revoke bbb"]`, kb.Enter)
	p.see("#question", "Revoke this token of store-1?")
	p.press("#confirm [value=yes]", kb.Enter)
	p.see("#toast", "Revoked bbb")
	assert.Equal(t, [][]any{{"Revoke", "store-1", "bbb"}}, f.take())

	p.press("#invites [name=name]", "depot-*")
	p.press("#invites [name=uses]", "5")
	p.press("#invites [name=topics]", "a, b.*")
	p.press("#invites .make", kb.Enter)
	p.see("#invites .secret", "#sha256=pin")
	want := api.InviteRequest{Name: "depot-*", Uses: new(5), Topics: []string{"a", "b.*"}}
	assert.Equal(t, [][]any{{"Invite", want}}, f.take())

	p.press("#to-fleet", kb.Enter)
	p.await("document.querySelector('#invites .secret code').textContent.length", "0")
}
