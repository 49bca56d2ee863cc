// Package secure decides who may call a node, and keeps its traffic and its secrets private:
// bearer tokens, invites, the rules for browsers, and TLS in both directions.
//
// It fails closed. An invites file that cannot be read admits nobody, and a certificate file that
// cannot be used leaves the last good one in force. It starts no goroutine: files are read again
// when they are needed.
package secure

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"sync/atomic"

	"github.com/relay/relay/transport"
)

// Policy is what a Guard enforces.
type Policy struct {
	// Token, if set, is required of every request that does not have an invite's
	// token.
	Token string
	// ReadToken, if set together with Token, admits only GET and HEAD requests.
	ReadToken string
	// NeedsToken refuses requests without a token even when Token is empty and nobody is invited.
	NeedsToken bool
	// Hosts are the names, besides localhost and IP addresses, that are served without a token.
	Hosts []string
}

type digest = [sha256.Size]byte

// A Guard stands in front of one listener's handler.
type Guard struct {
	policy  atomic.Pointer[policy]
	invites *Invites
	admin   bool
	public  func(*http.Request) bool
}

type policy struct {
	Policy
	digest, readDigest digest // digests are compared so that timing does not reveal a token's length
}

// NewProducerGuard guards the producer API and the link. invites may be nil.
func NewProducerGuard(p Policy, invites *Invites) *Guard {
	g := &Guard{invites: invites}
	g.Set(p)
	return g
}

// NewAdminGuard guards the admin API. public, which may be nil, picks the GET and HEAD requests
// that need no token because they reveal nothing, such as those for the dashboard's own files.
func NewAdminGuard(p Policy, public func(*http.Request) bool) *Guard {
	g := &Guard{admin: true, public: public}
	g.Set(p)
	return g
}

// Set replaces the policy, from the next request on.
func (g *Guard) Set(p Policy) {
	g.policy.Store(&policy{p, sha256.Sum256([]byte(p.Token)), sha256.Sum256([]byte(p.ReadToken))})
}

type originKey struct{}

// Origin returns the only origin that a request may send as, or "" if it may send as any.
func Origin(ctx context.Context) string {
	origin, _ := ctx.Value(originKey{}).(string)
	return origin
}

// Wrap returns a handler that passes next only the requests that the guard admits.
func (g *Guard) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin, status, why := g.decide(r)
		if status != http.StatusOK {
			g.refuse(w, status, why)
			return
		}
		if origin != "" {
			r = r.WithContext(context.WithValue(r.Context(), originKey{}, origin))
		}
		next.ServeHTTP(w, g.markReadOnly(r))
	})
}

// Admits reports whether a request that the guard admitted earlier would still be
// admitted now, with the same origin.
func (g *Guard) Admits(r *http.Request) bool {
	origin, status, _ := g.decide(r)
	return status == http.StatusOK && origin == Origin(r.Context())
}

func (g *Guard) decide(r *http.Request) (origin string, status int, why string) {
	p := g.policy.Load()
	invited := g.invites.current()
	if p.Token == "" && !p.NeedsToken && !invited.inUse {
		if why := g.browserFault(r, p.Hosts); why != "" {
			return "", http.StatusForbidden, why
		}
		return "", http.StatusOK, ""
	}

	tokens, basic := presentedTokens(r)
	// A browser adds a remembered Basic password to requests from any page, so such a
	// request proves nothing.
	if basic && !g.isPublic(r) && crossOrigin(r) {
		return "", http.StatusForbidden, "another site's page may not use Basic authentication: send a bearer token"
	}
	for _, token := range tokens {
		presented := sha256.Sum256([]byte(token))
		if subtle.ConstantTimeCompare(presented[:], p.digest[:]) == 1 {
			return "", http.StatusOK, ""
		}
		if subtle.ConstantTimeCompare(presented[:], p.readDigest[:]) == 1 {
			if !onlyReads(r) {
				return "", http.StatusForbidden, "this is admin.read_token, which changes nothing: use admin.token"
			}
			return "", http.StatusOK, ""
		}
		// This look-up is not constant-time. Its timing can reveal only hashes, from
		// which no token can be found.
		if origin, ok := invited.origins[presented]; ok {
			return origin, http.StatusOK, ""
		}
	}
	switch {
	// A sender probes /health with its token. If the token is wrong, a 200 would hide
	// why its sends fail.
	case g.isPublic(r) && (len(tokens) == 0 || r.URL.Path != "/health"):
		return "", http.StatusOK, ""
	case len(tokens) == 0:
		return "", http.StatusUnauthorized, `a token is needed: send "Authorization: Bearer TOKEN"`
	}
	return "", http.StatusUnauthorized, "the token is wrong, or has been revoked"
}

func onlyReads(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead
}

func (g *Guard) isPublic(r *http.Request) bool {
	return onlyReads(r) && (r.URL.Path == "/health" || r.URL.Path == "/live" || g.public != nil && g.public(r))
}

// refuse answers with an RFC 9457 problem.
func (g *Guard) refuse(w http.ResponseWriter, status int, detail string) {
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="relay"`)
		// Some senders use Basic authentication only after this challenge. The admin
		// API leaves it out, because a browser would open its own login box over the
		// dashboard.
		if !g.admin {
			w.Header().Add("WWW-Authenticate", `Basic realm="relay"`)
		}
	}
	transport.WriteProblem(w, status, detail)
}

// NeedsToken reports whether the listener refuses requests that have no token.
func (g *Guard) NeedsToken() bool {
	p := g.policy.Load()
	return p.Token != "" || p.NeedsToken || g.invites.current().inUse
}
