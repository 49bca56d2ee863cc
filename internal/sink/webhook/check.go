package webhook

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"

	"golang.org/x/net/idna"
)

// Check tests whether the webhook, or its OAuth2 token endpoint, can be reached again after a call failed to connect.
// Check only connects, and sends no request, because any request may have an effect. If the latest call could connect,
// Check returns nil and causes no traffic.
func (w *Sink) Check(ctx context.Context) error {
	if t := w.tokens; t != nil {
		if err := reconnect(ctx, &t.unreachable, t.Transport, t.endpoint); err != nil {
			return t.explain(err)
		}
	}
	if err := reconnect(ctx, &w.unreachable, w.transport, w.url); err != nil {
		return w.secrets.blankError(fmt.Errorf("cannot connect to the webhook: %w", err))
	}
	return nil
}

// reconnect tests a server that is flagged as unreachable. It opens and closes a connection to the server or its proxy,
// and clears the flag if that works. It does nothing if the flag is not set.
func reconnect(ctx context.Context, unreachable *atomic.Bool, via *http.Transport, server *url.URL) error {
	if !unreachable.Load() {
		return nil
	}
	dial := via.DialContext
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	conn, err := dial(ctx, "tcp", firstHop(via, server))
	if err != nil {
		return err
	}
	unreachable.Store(false)
	_ = conn.Close()
	return nil
}

// firstHop returns the address that a request to the given URL connects to. That is the proxy's address if a proxy is
// used, and the server's address otherwise.
func firstHop(via *http.Transport, hop *url.URL) string {
	if via.Proxy != nil {
		proxy, _ := via.Proxy(&http.Request{URL: hop}) // if the proxy setting is bad, the next call reports that
		hop = cmp.Or(proxy, hop)
	}
	ports := map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}
	host, err := idna.Lookup.ToASCII(hop.Hostname())
	// The conversion fails for an IPv6 address, or a name with an underscore. Use such a host unchanged, as net/http
	// does.
	if err != nil {
		host = hop.Hostname()
	}
	return net.JoinHostPort(host, cmp.Or(hop.Port(), ports[hop.Scheme]))
}
