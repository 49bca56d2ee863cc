package secure

import (
	"net/http"
)

// AdmitInbox reports whether a request may use an inbox. token is the inbox's own token, and no other token is
// accepted. If token is empty, the inbox can be used only while the listener needs no token either. If AdmitInbox
// returns false, it has already answered the request.
func (g *Guard) AdmitInbox(w http.ResponseWriter, r *http.Request, token string) bool {
	status := http.StatusUnauthorized
	why := ""
	switch {
	case token == "" && g.NeedsToken():
		why = "this inbox has no token, and is closed since its address needs one: " +
			"give the destination a token, and reload"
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
