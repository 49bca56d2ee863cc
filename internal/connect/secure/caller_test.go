package secure

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

// callerOf sends r through g. It returns the caller's name and whether the caller may only read, or else the status of
// the refusal.
func callerOf(g *Guard, r *http.Request) string {
	w := httptest.NewRecorder()
	g.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, Caller(r.Context()), " ", ReadOnly(r.Context()))
	})).ServeHTTP(w, r)
	if w.Code != http.StatusOK {
		return fmt.Sprint(w.Code)
	}
	return w.Body.String()
}

func bearing(method, token string) *http.Request {
	r := httptest.NewRequest(method, "http://localhost/v1/x", nil)
	r.Header.Set("Authorization", "Bearer "+token)
	return r
}

func TestACallerIsNamedAfterItsToken(t *testing.T) {
	named := []NamedToken{{Name: "night", Token: "n"}, {Name: "wall", Token: "w", ReadOnly: true}}
	g := NewAdminGuard(Policy{Token: "a", ReadToken: "r", Tokens: named}, nil)
	assert.Equal(t, "admin false", callerOf(g, bearing("POST", "a")))
	assert.Equal(t, "reader true", callerOf(g, bearing("GET", "r")))
	assert.Equal(t, "night false", callerOf(g, bearing("POST", "n")))
	assert.Equal(t, "wall true", callerOf(g, bearing("GET", "w")))
	assert.Equal(t, "403", callerOf(g, bearing("POST", "w")))
	assert.Equal(t, "401", callerOf(g, bearing("GET", "night")), "a name is no token")

	basic := bearing("POST", "")
	basic.SetBasicAuth("admin", "n")
	assert.Equal(t, "night false", callerOf(g, basic), "the user name counts for nothing")

	g.Set(Policy{Tokens: named[1:]})
	assert.Equal(t, "401", callerOf(g, bearing("POST", "n")))
	assert.Equal(t, "401", callerOf(g, bearing("POST", "")), "a read-only token alone also closes the port")
}

func TestACallerWithNoTokenIsNamedAfterItsCertificate(t *testing.T) {
	g := NewAdminGuard(Policy{}, nil)
	r := bearing("POST", "")
	assert.Equal(t, "anonymous false", callerOf(g, r))

	certificate := &x509.Certificate{Subject: pkix.Name{CommonName: "ops"}}
	r.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{certificate}}
	assert.Equal(t, "anonymous false", callerOf(g, r), "nobody has verified the certificate")
	r.TLS.VerifiedChains = [][]*x509.Certificate{{certificate}}
	assert.Equal(t, "cert:ops false", callerOf(g, r))
}
