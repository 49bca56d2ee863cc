package secure

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Loopback reports whether a host, with or without a port, is surely this machine. It resolves no name.
func Loopback(address string) bool {
	host := hostname(address)
	if host == "localhost" {
		return true
	}
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback()
}

func hostname(address string) string {
	u := url.URL{Host: address}
	return strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
}

// browserFault says why a request to a listener with no token may come from another site's page,
// or returns "".
func (g *Guard) browserFault(r *http.Request, hosts []string) string {
	fromBrowser := len(r.Header["Origin"]) > 0 || len(r.Header["Sec-Fetch-Site"]) > 0
	// A page's GET to its own host has neither header, so the admin API checks the
	// Host of every request.
	if (g.admin || fromBrowser) && foreignHost(r, hosts) {
		if g.admin {
			return "this Host is served only with a token: set admin.token, or list the name in admin.hosts"
		}
		return "a browser may use this Host only with a token: set auth.token"
	}
	if fromBrowser && !g.isPublic(r) && crossOrigin(r) {
		return "another site's page may not call this API"
	}
	return ""
}

// foreignHost reports whether a request's Host is a name that this node does not serve. That detects DNS rebinding,
// in which a page makes its own name resolve to this machine. Two kinds of request cannot come from rebinding, and
// are always allowed: one whose Host is an IP address, and one with a verified client certificate.
func foreignHost(r *http.Request, hosts []string) bool {
	host := hostname(r.Host)
	_, err := netip.ParseAddr(host)
	isIP := err == nil
	hasClientCert := r.TLS != nil && len(r.TLS.VerifiedChains) > 0
	if isIP || host == "localhost" || hasClientCert {
		return false
	}
	return !slices.ContainsFunc(hosts, func(allowed string) bool { return hostname(allowed) == host })
}

// crossOrigin reports whether a request comes from another site's page. It uses
// net/http's check, and applies it to reads as well as writes.
func crossOrigin(r *http.Request) bool {
	asWrite := *r
	asWrite.Method = http.MethodPost
	return new(http.CrossOriginProtection).Check(&asWrite) != nil
}
