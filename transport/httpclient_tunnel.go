package transport

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
)

// net/http gives an http:// request to a proxy as it is, and most proxies then drop a request to upgrade. So the
// request for a stream first asks the proxy for a tunnel, with CONNECT, as net/http does only for https://.

var errNoTunnel = errors.New("the proxy opened no tunnel")

// A proxyFunc returns the proxy for a request, or nil.
type proxyFunc = func(*http.Request) (*url.URL, error)

type tunnelKey struct{}

// A tunnel is the wish to reach a server through CONNECT. A request's context carries it to the dialer.
type tunnel struct {
	proxy *url.URL // set once the request has turned out to need a tunnel
}

// doUpgrade makes a request to upgrade a connection. If a proxy allows no tunnel, as many do for ports other than 443,
// the proxy is given the request itself.
func doUpgrade(client *http.Client, r *http.Request) (*http.Response, error) {
	resp, err := client.Do(r.WithContext(context.WithValue(r.Context(), tunnelKey{}, &tunnel{})))
	if errors.Is(err, errNoTunnel) {
		return client.Do(r)
	}
	return resp, err
}

// exceptTunnels returns a proxyFunc that hides the proxy of a request that needs a tunnel. dialThroughTunnel then opens
// the tunnel.
func exceptTunnels(proxyOf proxyFunc) proxyFunc {
	return func(r *http.Request) (*url.URL, error) {
		proxy, err := proxyOf(r)
		t, wanted := r.Context().Value(tunnelKey{}).(*tunnel)
		speaksHTTP := proxy != nil && (proxy.Scheme == "http" || proxy.Scheme == "https")
		if !wanted || !speaksHTTP || r.URL.Scheme != "http" || r.Header.Get("Upgrade") == "" {
			return proxy, err
		}
		t.proxy = proxy
		return nil, nil
	}
}

// dialThroughTunnel dials an address, through a tunnel if the context's request needs one.
func dialThroughTunnel(ctx context.Context, dial DialFunc, network, address string) (net.Conn, error) {
	t, _ := ctx.Value(tunnelKey{}).(*tunnel)
	if t == nil || t.proxy == nil {
		return dial(ctx, network, address)
	}
	port := cmp.Or(t.proxy.Port(), t.proxy.Scheme)
	conn, err := dial(ctx, network, net.JoinHostPort(t.proxy.Hostname(), port))
	if err != nil {
		return nil, err
	}
	if t.proxy.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: t.proxy.Hostname()})
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := connect(conn, t.proxy.User, address); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("%w: %w", errNoTunnel, err)
	}
	return conn, nil
}

// connect asks the proxy at the other end of a connection for a tunnel to an address.
func connect(conn net.Conn, user *url.Userinfo, address string) error {
	r := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	if user != nil {
		password, _ := user.Password()
		r.SetBasicAuth(user.Username(), password)
		r.Header = http.Header{"Proxy-Authorization": r.Header["Authorization"]}
	}
	if err := r.Write(conn); err != nil {
		return err
	}
	// The reader takes no byte of the tunnel, because the server sends nothing before the next request.
	answer := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))
	resp, err := http.ReadResponse(answer, r) //nolint:bodyclose // it is the tunnel
	if err == nil && resp.StatusCode != http.StatusOK {
		return fmt.Errorf("it answered %d", resp.StatusCode)
	}
	return err
}
