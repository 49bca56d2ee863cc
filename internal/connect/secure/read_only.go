package secure

import (
	"context"
	"net/http"
)

type readOnlyKey struct{}

// ReadOnly reports whether a request was admitted by the token that changes nothing.
func ReadOnly(ctx context.Context) bool { return ctx.Value(readOnlyKey{}) != nil }

func (g *Guard) markReadOnly(r *http.Request) *http.Request {
	if token := g.policy.Load().ReadToken; token != "" && Presents(r, token) {
		return r.WithContext(context.WithValue(r.Context(), readOnlyKey{}, true))
	}
	return r
}
