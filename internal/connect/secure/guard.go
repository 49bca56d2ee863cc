// Package secure decides who may call a node, and keeps the node's traffic and secrets private. It covers bearer
// tokens, invites, the rules for requests from browsers, and TLS for both servers and clients.
//
// A failure never opens access. If the invites file cannot be read, no invite is accepted. If a certificate file cannot
// be used, the last good certificate stays in use. The package starts no goroutine: files are read again when they are
// needed.
package secure

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/relay/relay/internal/connect/invite"
	"github.com/relay/relay/transport"
)

// Policy holds the settings by which a Guard accepts or refuses HTTP requests.
type Policy struct {
	// Token, if set, is the bearer token that every request must carry. A request may carry an invite's token instead.
	Token string
	// ReadToken is a second token that allows only GET and HEAD requests. It is used together with Token.
	ReadToken string
	// Tokens are further tokens for the admin API, each with a name.
	Tokens []NamedToken
	// NeedsToken, if set, makes the guard refuse requests that have no token, even when Token is empty and no invite
	// exists.
	NeedsToken bool
	// Hosts lists the names that a request's Host header may have when the listener needs no token. localhost and IP
	// addresses are always allowed. See foreignHost.
	Hosts []string
}

type digest = [sha256.Size]byte

// A Guard checks each HTTP request on one listener, and refuses the request if it is not authorized.
type Guard struct {
	policy  atomic.Pointer[policy]
	invites *Invites
	admin   bool
	public  func(*http.Request) bool
}

type policy struct {
	Policy
	holders []holder // one for each of the policy's tokens
}

// NewProducerGuard returns the Guard for the listener that serves producers and links from other nodes. invites may be
// nil.
func NewProducerGuard(p Policy, invites *Invites) *Guard {
	g := &Guard{invites: invites}
	g.Set(p)
	return g
}

// NewAdminGuard returns the Guard for the admin API. The function public, which may be nil, returns true for a GET or
// HEAD request that needs no token because its answer reveals nothing. An example is a request for the dashboard's
// static files.
func NewAdminGuard(p Policy, public func(*http.Request) bool) *Guard {
	g := &Guard{admin: true, public: public}
	g.Set(p)
	return g
}

// Set replaces the policy, from the next request on.
func (g *Guard) Set(p Policy) {
	g.policy.Store(&policy{p, holdersOf(p)})
}

type originKey struct{}

// Origin returns the name of the invite whose token authorized a request. Such a request may use only that name as its
// origin. Origin returns "" if no invite was used, and then the request may use any origin.
func Origin(ctx context.Context) string {
	origin, _ := ctx.Value(originKey{}).(string)
	return origin
}

// Wrap returns a handler that checks each request. It calls next if the guard accepts the request, and otherwise
// answers with an error.
func (g *Guard) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p := g.policy.Load()
		origin, status, why := g.decide(r, p)
		if status == http.StatusUnauthorized {
			why = cmp.Or(g.countRefusal(r), why)
		}
		if status != http.StatusOK {
			g.refuse(w, status, why)
			return
		}
		if origin != "" {
			r = r.WithContext(context.WithValue(r.Context(), originKey{}, origin))
		}
		if g.admin {
			r = p.nameCaller(r)
		}
		next.ServeHTTP(w, r)
	})
}

// Admits checks again a request that the guard accepted earlier. It reports whether the guard would still accept the
// request now, with the same origin. The result is false, for example, after the request's invite was revoked.
func (g *Guard) Admits(r *http.Request) bool {
	origin, status, _ := g.decide(r, g.policy.Load())
	return status == http.StatusOK && origin == Origin(r.Context())
}

// Rules returns a comparable value that changes whenever Admits may give another answer for some request.
func (g *Guard) Rules() any {
	type rules struct {
		policy          *policy
		book            *invite.Book
		inUse, readable bool
	}
	invited := g.invites.current()
	return rules{g.policy.Load(), invited.book, invited.inUse, invited.err == nil}
}

func (g *Guard) decide(r *http.Request, p *policy) (origin string, status int, why string) {
	invited := g.invites.current()
	if len(p.holders) == 0 && !p.NeedsToken && !invited.inUse {
		if why := g.browserFault(r, p.Hosts); why != "" {
			return "", http.StatusForbidden, why
		}
		return "", http.StatusOK, ""
	}

	if errors.Is(invited.err, ErrNotMerged) && r.URL.Path != "/live" {
		return "", http.StatusServiceUnavailable, ErrNotMerged.Error()
	}

	tokens, basic := presentedTokens(r)
	// Refuse Basic authentication from another website's page. A browser adds a remembered Basic password to requests
	// from any page, so the password does not prove that the user wanted this request.
	if basic && !g.isPublic(r) && crossOrigin(r) {
		return "", http.StatusForbidden, "another site's page may not use Basic authentication: send a bearer token"
	}
	for _, token := range tokens {
		presented := sha256.Sum256([]byte(token))
		if h := p.holderOf(presented); h != nil {
			if h.readOnly && !onlyReads(r) {
				return "", http.StatusForbidden, "this token may only read: use admin.token, or one without read_only"
			}
			return "", http.StatusOK, ""
		}
		if !invited.inUse || invited.err != nil {
			continue
		}
		// This look-up does not take constant time, but that is safe. Its timing can reveal only the hashes of
		// tokens, and a token cannot be computed from its hash.
		if origin, id := invited.book.Sender(hex.EncodeToString(presented[:])); origin != "" {
			g.invites.Usage.Note(id)
			return origin, http.StatusOK, ""
		}
	}
	switch {
	// Accept a request for a public path, except a request for /health with a wrong token. A sending node checks
	// /health with its token, and a 200 would hide that the wrong token is why its sends fail.
	case g.isPublic(r) && (len(tokens) == 0 || r.URL.Path != "/health"):
		return "", http.StatusOK, ""
	case len(tokens) == 0:
		return "", http.StatusUnauthorized, `a token is needed: send "Authorization: Bearer TOKEN"`
	}
	return "", http.StatusUnauthorized, "the token is wrong, or has been revoked"
}

// countRefusal counts a request whose token no invite allows, and returns what its sender should do. It returns "" if
// the request has no token, or the listener has no invites to compare it with.
func (g *Guard) countRefusal(r *http.Request) (advice string) {
	invited := g.invites.current()
	tokens, _ := presentedTokens(r)
	if len(tokens) == 0 || !invited.inUse || invited.err != nil {
		return ""
	}
	refusal := invited.book.Refuse(invite.Hash(tokens[0]))
	g.invites.Refused(refusal)
	return refusal.Advice
}

func onlyReads(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead
}

func (g *Guard) isPublic(r *http.Request) bool {
	return onlyReads(r) && (r.URL.Path == "/health" || r.URL.Path == "/live" || g.public != nil && g.public(r))
}

// refuse answers a request with an error status, and a JSON body in the "problem details" format of RFC 9457.
func (g *Guard) refuse(w http.ResponseWriter, status int, detail string) {
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Bearer realm="relay"`)
		// Some HTTP clients use Basic authentication only after the server offers it in this header. The admin API does
		// not offer it, because a browser would then open its own login box over the dashboard.
		if !g.admin {
			w.Header().Add("WWW-Authenticate", `Basic realm="relay"`)
		}
	}
	transport.WriteProblem(w, status, detail)
}

// NeedsToken reports whether the listener refuses requests that have no token.
func (g *Guard) NeedsToken() bool {
	p := g.policy.Load()
	return len(p.holders) > 0 || p.NeedsToken || g.invites.current().inUse
}
