package secure

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
)

// The names of the callers that are not listed in admin.tokens.
const (
	AdminName  = "admin"     // the holder of admin.token
	ReaderName = "reader"    // the holder of admin.read_token
	Anonymous  = "anonymous" // a request with no token and no client certificate
	Hangup     = "SIGHUP"    // the signal that reloads the config
)

// A NamedToken is an admin token, with the name under which the audit and the log show its holder.
type NamedToken struct {
	Name  string
	Token string
	// ReadOnly, if set, allows only GET and HEAD requests.
	ReadOnly bool
}

// A holder is a NamedToken as the guard keeps it. The guard compares SHA-256 hashes, so that the time of a comparison
// does not reveal a token's length.
type holder struct {
	name     string
	digest   digest
	readOnly bool
}

// holdersOf returns the holders of all the tokens in a policy.
func holdersOf(p Policy) (holders []holder) {
	tokens := []NamedToken{{Name: AdminName, Token: p.Token}, {Name: ReaderName, Token: p.ReadToken, ReadOnly: true}}
	for _, t := range append(tokens, p.Tokens...) {
		if t.Token != "" {
			holders = append(holders, holder{t.Name, sha256.Sum256([]byte(t.Token)), t.ReadOnly})
		}
	}
	return holders
}

// holderOf returns the holder of the token whose hash is presented, or nil if the policy has no such token.
func (p *policy) holderOf(presented digest) *holder {
	for i := range p.holders {
		if subtle.ConstantTimeCompare(presented[:], p.holders[i].digest[:]) == 1 {
			return &p.holders[i]
		}
	}
	return nil
}

type callerKey struct{}

type caller struct {
	name     string
	readOnly bool
}

// WithCaller returns a context for which Caller returns name, and ReadOnly returns readOnly. It is for an admin request
// that does not pass a Guard, such as a request that head office has sent to a site. WithCaller refuses nothing: the
// code that calls it must itself refuse the changes that a read-only caller asks for.
func WithCaller(ctx context.Context, name string, readOnly bool) context.Context {
	return context.WithValue(ctx, callerKey{}, caller{name, readOnly})
}

// Caller returns who made an admin request: the name of its token. For a request with no token, it returns
// "cert:NAME" if the client's certificate has the common name NAME, and otherwise Anonymous.
func Caller(ctx context.Context) string {
	if c, ok := ctx.Value(callerKey{}).(caller); ok {
		return c.name
	}
	return Anonymous
}

// ReadOnly reports whether the caller of an admin request may only read.
func ReadOnly(ctx context.Context) bool {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c.readOnly
}

// nameCaller returns r with its caller in its context. The guard must have admitted r under the policy p.
func (p *policy) nameCaller(r *http.Request) *http.Request {
	tokens, _ := presentedTokens(r)
	for _, token := range tokens {
		if h := p.holderOf(sha256.Sum256([]byte(token))); h != nil {
			return r.WithContext(WithCaller(r.Context(), h.name, h.readOnly))
		}
	}
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		return r.WithContext(WithCaller(r.Context(), "cert:"+r.TLS.VerifiedChains[0][0].Subject.CommonName, false))
	}
	return r
}
