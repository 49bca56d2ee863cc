package secure

import (
	"net/netip"
	"net/url"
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
