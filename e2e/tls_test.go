//go:build linux

package e2e

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/proxytest"
)

// madeUpHost is a host name that every test certificate has. The name is not in DNS: only a test's proxy can reach that
// host.
const madeUpHost = "hq.relay.test"

// A credential is a certificate and its key.
type credential struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

// issue returns a new certificate and key, signed by the given authority. If the authority is nil, issue makes a new
// certificate authority.
func issue(t testing.TB, authority *credential) *credential {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	c := &credential{key: key, cert: &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotAfter: time.Now().Add(time.Hour),
		DNSNames: []string{madeUpHost}, IPAddresses: []net.IP{{127, 0, 0, 1}},
		IsCA: authority == nil, BasicConstraintsValid: true,
	}}
	signer := cmp.Or(authority, c)
	der, err := x509.CreateCertificate(rand.Reader, c.cert, signer.cert, key.Public(), signer.key)
	require.NoError(t, err)
	c.cert, err = x509.ParseCertificate(der)
	require.NoError(t, err)
	return c
}

// A keyring is the directory in which one daemon finds its certificate, key and authority.
type keyring struct {
	t   testing.TB
	dir string
}

func newKeyring(t testing.TB, issuer, trusted *credential) keyring {
	k := keyring{t, t.TempDir()}
	c := issue(t, issuer)
	k.putCert("cert", c)
	k.putKey(c)
	k.putCert("ca", trusted)
	return k
}

func (k keyring) put(name, kind string, der []byte) {
	writeFile(k.t, filepath.Join(k.dir, name), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
}

func (k keyring) putCert(name string, c *credential) { k.put(name, "CERTIFICATE", c.cert.Raw) }

func (k keyring) putKey(c *credential) {
	der, err := x509.MarshalPKCS8PrivateKey(c.key)
	require.NoError(k.t, err)
	k.put("key", "PRIVATE KEY", der)
}

// server returns the "tls" section of a listener's config. The method client returns the same for a destination's
// config.
func (k keyring) server() string { return k.config("client_ca") }
func (k keyring) client() string { return k.config("ca") }

func (k keyring) config(caKey string) string {
	return fmt.Sprintf("tls: {cert: '%[1]s/cert', key: '%[1]s/key', %[2]s: '%[1]s/ca'}", k.dir, caKey)
}

func TestMutualTLSAdmitsOnlyThoseWhomBothEndsTrust(t *testing.T) {
	t.Parallel()
	ours := issue(t, nil)
	theirs := issue(t, nil)
	app := newInbox(t)
	s := secondary(t, sink(app.url()), newKeyring(t, ours, ours).server())
	url := "https://" + s.addr

	for name, tls := range map[string]string{
		"no certificate":            "tls: {ca: '" + newKeyring(t, ours, ours).dir + "/ca'}",
		"a stranger's certificate":  newKeyring(t, theirs, ours).client(),
		"no trust in the secondary": newKeyring(t, ours, theirs).client(),
	} {
		p := primary(t, to(url, tls))
		send(p, "refused", 10)
		assert.EqualValues(t, 10, p.awaitState("waiting").Pending, name)
		await(t, "the cause: "+name, func() bool { return strings.Contains(p.destination().Cause, "certificate") })
		p.kill()
	}
	p := primary(t, to(url, newKeyring(t, ours, ours).client()))
	sales := send(p, "sales", 10)
	drain(p, s)
	requireOnce(t, app, sales)
}

func TestCertificatesAreSwappedUnderTraffic(t *testing.T) {
	t.Parallel()
	old := issue(t, nil)
	fresh := issue(t, nil)
	app := newInbox(t)
	server := newKeyring(t, old, old)
	client := newKeyring(t, old, old)
	s := secondary(t, sink(app.url()), server.server())
	link := proxytest.Start(t, s.addr, proxytest.Options{})
	p := primary(t, to("https://"+link.Addr(), client.client()))
	sales := &series{topic: "sales"}
	stop := load(p, 5, 20*time.Millisecond, sales)
	flowsOnANewConnection := func() {
		link.Set(proxytest.Cut)
		queued := int(p.status().Accepted)
		link.Set(proxytest.Healthy)
		s.awaitAccepted(queued + 1)
	}
	flowsOnANewConnection()

	serverCert := issue(t, fresh)
	clientCert := issue(t, fresh)
	server.putCert("cert", serverCert)
	client.putCert("cert", clientCert)
	// The new certificates do not match the old keys, so both daemons must keep using their previous certificate and
	// key.
	flowsOnANewConnection()

	server.putKey(serverCert)
	link.Set(proxytest.Cut)
	link.Set(proxytest.Healthy)
	await(t, "the primary to meet the new certificate", func() bool {
		return strings.Contains(p.destination().Cause, "unknown authority")
	})

	client.putKey(clientCert)
	client.putCert("ca", fresh)
	server.putCert("ca", fresh)
	flowsOnANewConnection()
	stop()
	drain(p, s)
	requireOnce(t, app, sales)
}

func TestHTTPSProxyIsHonoured(t *testing.T) {
	t.Parallel()
	authority := issue(t, nil)
	app := newInbox(t)
	s := secondary(t, sink(app.url()), newKeyring(t, authority, authority).server())
	var open atomic.Bool
	toSecondary := proxytest.Start(t, s.addr, proxytest.Options{})
	gateway := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if !open.Load() || r.Method != http.MethodConnect || r.Host != madeUpHost+":443" {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		assert.NoError(t, toSecondary.Tunnel(w))
	})

	p := newDaemon(t, "primary", to("https://"+madeUpHost, newKeyring(t, authority, authority).client())).brisk()
	p.env["HTTPS_PROXY"] = "http://user:" + secret + "@" + gateway.Listener.Addr().String()
	sales := send(p.start(), "sales", 100)
	p.awaitError("Proxy Authentication Required")
	open.Store(true)
	drain(p, s)
	requireOnce(t, app, sales)
	assert.NotContains(t, p.log(), secret)
}
