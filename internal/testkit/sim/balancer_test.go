package sim

import (
	"bytes"
	"context"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
)

// startBalancer starts a proxy that gives each request, and each stream, to any relay that takes a connection.
func (w *world) startBalancer(ip string, backends []*host) (stop func()) {
	p := w.network.spawn(ip)
	dial := func(ctx context.Context, network, _ string) (c net.Conn, err error) {
		for _, i := range rand.Perm(len(backends)) {
			c, err = p.dial(ctx, network, backends[i].address())
			if err == nil {
				break
			}
		}
		return c, err
	}
	proxy := &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: ip}) },
		Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true},
		ErrorLog:  log.New(io.Discard, "", 0),
	}
	// Read each request whole first. If a relay answered before the end of a body, net/http would wait for a
	// sync.Mutex that is held by the body's reader, and virtual time would stand still.
	p.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	}))
	return func() { p.end(false) }
}
