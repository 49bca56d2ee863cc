package secure

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"slices"
)

// NeedsToken reports whether the listener refuses requests that have no token.
func (g *Guard) NeedsToken() bool {
	p := g.policy.Load()
	return p.Token != "" || p.NeedsToken || g.invites.current().inUse
}

// Presents reports whether a request carries a token. None carries the empty one.
func Presents(r *http.Request, token string) bool {
	want := sha256.Sum256([]byte(token))
	tokens, basic := presentedTokens(r)
	return (!basic || !crossOrigin(r)) && slices.ContainsFunc(tokens, func(presented string) bool {
		got := sha256.Sum256([]byte(presented))
		return subtle.ConstantTimeCompare(got[:], want[:]) == 1
	})
}

// AdmitInbox guards an inbox, which its own token opens and no other. One without a token is open only
// while the listener is. If it returns false, it has answered the request.
func (g *Guard) AdmitInbox(w http.ResponseWriter, r *http.Request, token string) bool {
	status := http.StatusUnauthorized
	why := ""
	switch {
	case token == "" && g.NeedsToken():
		why = "this inbox has no token, and is closed since its address needs one: give the destination a token, and reload"
	case token == "":
		status = http.StatusForbidden
		why = g.browserFault(r, nil)
	case Presents(r, token):
	case r.Header.Get("Authorization") == "":
		why = `this inbox needs its destination's token: send "Authorization: Bearer TOKEN"`
	default:
		why = "the token is wrong: only the destination's own token opens an inbox"
	}
	if why != "" {
		g.refuse(w, status, why)
	}
	return why == ""
}
