package secure

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/testkit/proxytest"
)

// An identity is a certificate and its key.
type identity struct {
	leaf      *x509.Certificate
	private   *ecdsa.PrivateKey
	cert, key []byte // the certificate and the key as PEM text
}

// issue makes a certificate for 127.0.0.1 and hq.test. If the issuer is nil, the result is a self-signed certificate
// authority.
func issue(t *testing.T, issuer *identity, name string, changes ...func(*x509.Certificate)) *identity {
	t.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		DNSNames:              []string{"hq.test"},
		IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(time.Hour),
		IsCA:                  issuer == nil,
		BasicConstraintsValid: true,
	}
	for _, change := range changes {
		change(template)
	}
	if issuer == nil {
		issuer = &identity{leaf: template, private: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.leaf, private.Public(), issuer.private)
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	key, err := x509.MarshalECPrivateKey(private)
	require.NoError(t, err)
	return &identity{
		leaf:    leaf,
		private: private,
		cert:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		key:     pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: key}),
	}
}

func noIP(c *x509.Certificate)    { c.IPAddresses = nil }
func expired(c *x509.Certificate) { c.NotAfter = c.NotBefore.Add(time.Minute) }

func put(t *testing.T, path string, data []byte) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func file(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.pem")
	put(t, path, data)
	return path
}

func (id *identity) files(t *testing.T) ServerFiles {
	return ServerFiles{Cert: file(t, id.cert), Key: file(t, id.key)}
}

func requirePrivate(t *testing.T, path string) {
	t.Helper()
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode().Perm())
}

// serve starts a server that answers with the name in the client's certificate.
func serve(t *testing.T, files ServerFiles) (*Server, string) {
	t.Helper()
	s, err := NewServer(vfs.OS{}, files, quiet())
	require.NoError(t, err)
	web := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, chain := range r.TLS.VerifiedChains {
			w.Header().Set("Client", chain[0].Subject.CommonName)
		}
	}))
	web.Listener = tls.NewListener(web.Listener, s.Config())
	web.Config.ErrorLog = log.New(io.Discard, "", 0)
	web.Start()
	t.Cleanup(web.Close)
	return s, web.Listener.Addr().String()
}

// A dialer makes a new TLS connection. It returns the name in the server's certificate and the name in the client's
// certificate, separated by a space.
type dialer func() (string, error)

func newDialer(t *testing.T, address string, o ClientOptions, proxy *url.URL) dialer {
	t.Helper()
	o.Host = address
	config, err := ClientTLS(vfs.OS{}, o, quiet())
	require.NoError(t, err)
	client := &http.Client{
		Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true, Proxy: http.ProxyURL(proxy)},
	}
	return func() (string, error) {
		resp, err := client.Get("https://" + address)
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		return strings.TrimSpace(resp.TLS.PeerCertificates[0].Subject.CommonName + " " + resp.Header.Get("Client")), nil
	}
}

func (dial dialer) meets(t *testing.T, want string) {
	t.Helper()
	got, err := dial()
	require.NoError(t, err)
	require.Equal(t, want, got)
}

// tunnel starts an HTTP CONNECT proxy. It returns the proxy's URL, and a counter of the tunnels that the proxy has
// opened.
func tunnel(t *testing.T) (*url.URL, *atomic.Int32) {
	var count atomic.Int32
	onward := proxytest.Start(t, "", proxytest.Options{})
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		count.Add(1)
		onward.Move(r.Host)
		assert.NoError(t, onward.Tunnel(w))
	}))
	t.Cleanup(proxy.Close)
	return &url.URL{Scheme: "http", Host: proxy.Listener.Addr().String()}, &count
}

func TestTheServerIsCheckedDirectlyAndThroughAProxy(t *testing.T) {
	ca := issue(t, nil, "ca")
	good := issue(t, ca, "hq")
	unfit := issue(t, nil, "hq", noIP, expired)
	chained := &identity{cert: slices.Concat(unfit.cert, good.cert), key: unfit.key}
	trusted := file(t, ca.cert)
	const wrongPin = "does not match the pin"
	for name, c := range map[string]struct {
		server *identity
		client ClientOptions
		fault  string
	}{
		"IP address":               {good, ClientOptions{CA: trusted}, ""},
		"another IP address":       {issue(t, ca, "hq", noIP), ClientOptions{CA: trusted}, "IP SANs"},
		"server name":              {issue(t, ca, "hq", noIP), ClientOptions{CA: trusted, ServerName: "hq.test"}, ""},
		"another server name":      {good, ClientOptions{CA: trusted, ServerName: "other.test"}, "not other.test"},
		"expired":                  {issue(t, ca, "hq", expired), ClientOptions{CA: trusted}, "expired"},
		"another authority":        {issue(t, nil, "hq"), ClientOptions{CA: trusted}, "unknown authority"},
		"system authorities":       {good, ClientOptions{}, "failed to verify certificate"},
		"pin, with all else wrong": {unfit, ClientOptions{CA: trusted, Pin: pinOf(unfit.leaf)}, ""},
		"another pin":              {good, ClientOptions{CA: trusted, Pin: pinOf(unfit.leaf)}, wrongPin},
		"pin of the chain's tail":  {chained, ClientOptions{Pin: pinOf(good.leaf)}, wrongPin},
	} {
		t.Run(name, func(t *testing.T) {
			_, address := serve(t, c.server.files(t))
			proxy, tunnels := tunnel(t)
			for _, via := range []*url.URL{nil, proxy} {
				_, err := newDialer(t, address, c.client, via)()
				if c.fault == "" {
					assert.NoError(t, err)
				} else {
					assert.ErrorContains(t, err, c.fault)
				}
			}
			assert.EqualValues(t, 1, tunnels.Load())
		})
	}
}

func TestMutualTLSAdmitsOnlyTheAuthoritysClients(t *testing.T) {
	ca := issue(t, nil, "ca")
	files := issue(t, ca, "hq").files(t)
	files.ClientCA = file(t, ca.cert)
	s, address := serve(t, files)
	as := func(f ServerFiles) dialer {
		return newDialer(t, address, ClientOptions{Pin: s.Pin(), Cert: f.Cert, Key: f.Key}, nil)
	}
	as(issue(t, ca, "shop").files(t)).meets(t, "hq shop")
	for _, stranger := range []ServerFiles{{}, issue(t, nil, "shop").files(t)} {
		_, err := as(stranger)()
		assert.Error(t, err)
	}
}

func TestCertificatesAndAuthoritiesAreSwappedUnderTraffic(t *testing.T) {
	oldCA := issue(t, nil, "old")
	newCA := issue(t, nil, "new")
	server := issue(t, oldCA, "hq1").files(t)
	client := issue(t, oldCA, "shop1").files(t)
	server.ClientCA = file(t, oldCA.cert)
	_, address := serve(t, server)
	dial := newDialer(t, address, ClientOptions{CA: server.ClientCA, Cert: client.Cert, Key: client.Key}, nil)

	var stop atomic.Bool
	var traffic sync.WaitGroup
	traffic.Go(func() {
		for !stop.Load() {
			_, err := dial()
			assert.NoError(t, err)
		}
	})
	stopTraffic := func() {
		stop.Store(true)
		traffic.Wait()
	}
	defer stopTraffic()

	hq2 := issue(t, newCA, "hq2")
	shop2 := issue(t, newCA, "shop2")
	for _, step := range []struct {
		path string
		data []byte
		want string
	}{
		// A half-written CA file must not replace the last good file.
		{server.ClientCA, slices.Concat(newCA.cert, oldCA.cert[:100]), "hq1 shop1"},
		{server.ClientCA, slices.Concat(newCA.cert, oldCA.cert), "hq1 shop1"},
		{server.Cert, nil, "hq1 shop1"},
		{server.Cert, hq2.cert, "hq1 shop1"}, // a new certificate is not used until its key is written too
		{server.Key, hq2.key, "hq2 shop1"},
		{client.Key, shop2.key, "hq2 shop1"},
		{client.Cert, shop2.cert, "hq2 shop2"},
	} {
		put(t, step.path, step.data)
		dial.meets(t, step.want)
	}
	stopTraffic()

	put(t, server.ClientCA, newCA.cert)
	require.NoError(t, os.Remove(server.Key))
	dial.meets(t, "hq2 shop2")
	retired := issue(t, oldCA, "shop1").files(t)
	_, err := newDialer(t, address, ClientOptions{CA: server.ClientCA, Cert: retired.Cert, Key: retired.Key}, nil)()
	assert.Error(t, err)
}

func TestBadFilesAreRefusedAtFirstAndLoggedOnceLater(t *testing.T) {
	a := issue(t, nil, "a")
	b := issue(t, nil, "b")
	files := ServerFiles{
		Cert: file(t, append([]byte(byteOrderMark), bytes.ReplaceAll(a.cert, []byte("\n"), []byte("\r\n"))...)),
		Key:  file(t, a.key),
	}
	var logged bytes.Buffer
	s, err := NewServer(vfs.OS{}, files, slog.New(slog.NewTextHandler(&logged, nil)))
	require.NoError(t, err)

	for want, bad := range map[string]ServerFiles{
		"does not match":      {Cert: files.Cert, Key: file(t, b.key)},
		"missing.pem":         {Cert: "missing.pem", Key: files.Key},
		"no PEM certificate":  {Cert: files.Cert, Key: files.Key, ClientCA: files.Key},
		"not their contents":  {Cert: files.Cert, Key: string(a.key)},
		"needs a certificate": {},
	} {
		assert.ErrorContains(t, s.Set(bad), want)
	}
	put(t, files.Key, b.key)
	for range 3 {
		assert.Equal(t, pinOf(a.leaf), s.Pin())
	}
	assert.Equal(t, 1, strings.Count(logged.String(), "keeping the last good ones"))

	require.NoError(t, s.Set(b.files(t)))
	assert.Equal(t, pinOf(b.leaf), s.Pin())
}

func TestABundleJoinedFromEditedFilesKeepsEveryAuthority(t *testing.T) {
	authority := issue(t, nil, "authority")
	other := issue(t, nil, "other")
	_, address := serve(t, issue(t, authority, "hq").files(t))
	for _, ending := range []string{"\r\n", "\r"} {
		bundle := bytes.Join([][]byte{other.cert, []byte(byteOrderMark), authority.cert, other.cert}, nil)
		ca := file(t, bytes.ReplaceAll(bundle, []byte("\n"), []byte(ending)))
		newDialer(t, address, ClientOptions{CA: ca}, nil).meets(t, "hq")
	}
}

func TestAnOwnCertificateKeepsItsPinWhileItsKeySurvives(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "tls")
	start := func() (ServerFiles, []byte) {
		files, err := OwnCertificate(vfs.OS{}, dir, quiet())
		require.NoError(t, err)
		s, address := serve(t, files)
		newDialer(t, address, ClientOptions{Pin: s.Pin()}, nil).meets(t, "relay")
		return files, s.Pin()
	}
	files, first := start()
	requirePrivate(t, files.Key)
	_, pin := start()
	assert.Equal(t, first, pin)

	put(t, files.Cert, []byte("damaged"))
	_, pin = start()
	assert.Equal(t, first, pin)

	put(t, files.Key, []byte("damaged"))
	_, pin = start()
	assert.NotEqual(t, first, pin)
	aside, err := filepath.Glob(files.Key + ".damaged-*")
	require.NoError(t, err)
	assert.Len(t, aside, 1)
}

func TestASessionResumesUnlessTheClientHasACertificate(t *testing.T) {
	authority := issue(t, nil, "authority")
	hq := issue(t, authority, "hq").files(t)
	shop := issue(t, authority, "shop").files(t)
	ca := file(t, authority.cert)
	server, address := serve(t, hq)
	_, other := serve(t, issue(t, authority, "hq").files(t))
	resumes := func(o ClientOptions, addresses ...string) (resumed []bool) {
		o.Host = address
		o.ServerName = "hq.test"
		config, err := ClientTLS(vfs.OS{}, o, quiet())
		require.NoError(t, err)
		client := &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
		for _, address := range addresses {
			resp, err := client.Get("https://" + address)
			require.NoError(t, err)
			resp.Body.Close()
			resumed = append(resumed, resp.TLS.DidResume)
		}
		return resumed
	}
	assert.Equal(t, []bool{false, true}, resumes(ClientOptions{Pin: server.Pin()}, address, address))
	assert.Equal(t, []bool{false, true, false}, resumes(ClientOptions{CA: ca}, address, address, other))
	mutual := ClientOptions{CA: ca, Cert: shop.Cert, Key: shop.Key}
	assert.Equal(t, []bool{false, false}, resumes(mutual, address, address))
}
