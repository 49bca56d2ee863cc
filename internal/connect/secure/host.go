package secure

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Loopback reports whether address, a host with or without a port, is "localhost" or a loopback IP address. It does no
// DNS look-up, so any other name gives false.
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

// browserFault checks a request to a listener that needs no token. If another website's page may have made the request
// from a browser, browserFault returns the reason for refusing the request. Otherwise it returns "".
func (g *Guard) browserFault(r *http.Request, hosts []string) string {
	fromBrowser := len(r.Header["Origin"]) > 0 || len(r.Header["Sec-Fetch-Site"]) > 0
	// The admin API checks the Host header of every request, even one that does not seem to come from a browser. That
	// is because a page's GET to its own host can lack both Origin and Sec-Fetch-Site, the headers that identify a
	// browser.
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

// foreignHost reports whether a request's Host is a name that this node does not serve. That detects DNS rebinding, in
// which a page makes its own name resolve to this machine. A request is always allowed if its Host is an IP address, or
// if it has a verified client certificate. Such a request cannot come from rebinding.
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

// crossOrigin reports whether a browser made the request for another website's page. It uses
// http.CrossOriginProtection. That check lets all reads pass, so crossOrigin presents every request to it as a POST.
func crossOrigin(r *http.Request) bool {
	asWrite := *r
	asWrite.Method = http.MethodPost
	return new(http.CrossOriginProtection).Check(&asWrite) != nil
}
