package secure

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// Presents reports whether a request carries the given token. It is always false for
// an empty token.
func Presents(r *http.Request, token string) bool {
	want := sha256.Sum256([]byte(token))
	tokens, basic := presentedTokens(r)
	return (!basic || !crossOrigin(r)) && slices.ContainsFunc(tokens, func(presented string) bool {
		got := sha256.Sum256([]byte(presented))
		return subtle.ConstantTimeCompare(got[:], want[:]) == 1
	})
}

// presentedTokens returns the non-empty strings in a request's Authorization header that may be a token. basic is true
// if the header uses Basic authentication. The token may then be the password, the user name, or "user:password" (for a
// token that contains a colon).
func presentedTokens(r *http.Request) (tokens []string, basic bool) {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		tokens = []string{strings.TrimSpace(token)}
	} else if user, password, ok := r.BasicAuth(); ok {
		tokens = []string{password, user, user + ":" + password}
		basic = true
	}
	return slices.DeleteFunc(tokens, func(token string) bool { return token == "" }), basic
}

// inviteToken matches the end of every token that a secondary makes, which comes from rand.Text.
var inviteToken = regexp.MustCompile(`[A-Z2-7]{26}$`)

// LooksLikeInvite reports whether a token has the form of an invite's token. Only the relay that checks the token knows
// whether it is one.
func LooksLikeInvite(token string) bool { return inviteToken.MatchString(token) }
