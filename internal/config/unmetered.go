package config

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
)

// checkUnmetered marks the peers that the key unmetered lists. It refuses an entry that matches no peer, because a
// typing mistake would otherwise leave the free address metered.
func (l *loader) checkUnmetered(c *Config, path string, d *Destination) {
	if d.Kind == KindSites {
		l.require(len(d.Unmetered) == 0, path+".unmetered", "set it at each site, where it covers both directions")
	}
	if d.Kind != KindRelay || len(d.Unmetered) == 0 {
		return
	}

	var addresses []string
	for i := range d.Peers {
		p := &d.Peers[i]
		address := p.address()
		addresses = append(addresses, address)
		p.Unmetered = slices.ContainsFunc(
			d.Unmetered,
			func(entry string) bool { return strings.EqualFold(entry, address) },
		)
	}
	for i, entry := range d.Unmetered {
		// The error does not quote the entry, which may be a whole URL with its token.
		l.require(slices.Contains(addresses, strings.ToLower(entry)), fmt.Sprintf("%s.unmetered[%d]", path, i),
			"want the host and port of an address in `to`: %s", strings.Join(addresses, " or "))
	}

	budget, _, _ := d.Budget.Parts()
	l.unused(c, budget == 0 && d.Bandwidth == 0, path+".unmetered", "the destination has no budget and no bandwidth")
}

// address returns the peer's host and port, in lower case.
func (p *Peer) address() string {
	u, err := url.Parse(p.URL)
	if err != nil {
		return ""
	}
	port := "80"
	if u.Scheme == "https" {
		port = "443"
	}
	return net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), port))
}
