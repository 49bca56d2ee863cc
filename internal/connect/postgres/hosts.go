package postgres

import (
	"net"
	"strconv"

	"github.com/jackc/pgx/v5"
)

// splitHosts returns a copy of config for each host in the config's list of hosts, in order.
//
// pgx keeps the other hosts in Fallbacks. A host with sslmode=prefer is there twice, with TLS and without. Both of
// those entries stay in that host's copy.
func splitHosts(config *pgx.ConnConfig) []*pgx.ConnConfig {
	host := config.Copy()
	host.Fallbacks = nil
	hosts := []*pgx.ConnConfig{host}
	for _, fallback := range config.Fallbacks {
		if fallback.Host == host.Host && fallback.Port == host.Port {
			host.Fallbacks = append(host.Fallbacks, fallback)
			continue
		}
		host = config.Copy()
		host.Host = fallback.Host
		host.Port = fallback.Port
		host.TLSConfig = fallback.TLSConfig
		host.Fallbacks = nil
		hosts = append(hosts, host)
	}
	return hosts
}

// addressOf returns the host and port of one of the configs that splitHosts returns.
func addressOf(host *pgx.ConnConfig) string {
	return net.JoinHostPort(host.Host, strconv.Itoa(int(host.Port)))
}
