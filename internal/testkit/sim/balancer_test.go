package sim

import (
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
	p.serve(&httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: ip}) },
		Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true},
		ErrorLog:  log.New(io.Discard, "", 0),
	})
	return func() { p.end(false) }
}
