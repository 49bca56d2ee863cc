// Package redisconn makes go-redis clients from relay's Redis URLs.
//
// A client connects on first use and reports a failure at once, because waiting and retrying are
// its caller's job. No error holds any part of the URL but a host. A context's deadline ends a call,
// but its cancellation does not end one that waits for a reply: closing the client does.
package redisconn

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// clusterRefresh is how often a Cluster's map of slots is reloaded. Nothing else
// triggers a reload when a master stops answering without refusing connections.
const clusterRefresh = 2 * time.Second

// Dial opens a connection, as net.Dialer's DialContext does.
type Dial = func(ctx context.Context, network, addr string) (net.Conn, error)

// Open returns a client for a URL. A URL whose scheme begins with rediss uses tlsConfig, which may
// be nil for the defaults.
func Open(rawURL string, dial Dial, tlsConfig *tls.Config) (redis.UniversalClient, error) {
	target, err := Parse(rawURL)
	if err != nil {
		return nil, err
	}
	o := &target.options
	o.Dialer = dial
	if target.tls {
		o.Dialer = withTLS(dial, tlsConfig, o.Addrs[0])
		o.TLSConfig = new(tls.Config) // only so that go-redis picks the TLS ports of a Cluster's nodes
	}
	o.ContextTimeoutEnabled = true
	o.DialerRetries = 1        // despite its name, this counts attempts: 1 means no retry
	o.MaxRetries = 1           // one retry, in case a pooled connection has died unnoticed
	o.Protocol = 2             // version 3 looks for push messages before every reply
	o.AuthEmptyPassword = true // otherwise a user name with no password would be ignored
	o.PipelinePoolSize = -1
	o.DisableIdentity = true
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	if !o.IsClusterMode {
		return redis.NewUniversalClient(o), nil
	}
	cluster := o.Cluster()
	cluster.MaxRetries = -1 // a Cluster client already retries when it follows redirects
	cluster.ClusterStateReloadInterval = clusterRefresh
	return redis.NewClusterClient(cluster), nil
}

// withTLS does the handshake that go-redis leaves to a custom dialer.
func withTLS(dial Dial, base *tls.Config, seed string) Dial {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		config := new(tls.Config)
		if base != nil {
			config = base.Clone()
		}
		if config.ServerName == "" {
			config.ServerName = serverName(addr, seed)
		}
		if verify := config.VerifyConnection; verify != nil {
			config.VerifyConnection = func(state tls.ConnectionState) error {
				state.ServerName = config.ServerName // crypto/tls leaves out an IP address
				return verify(state)
			}
		}
		raw, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		conn := tls.Client(raw, config)
		if err := conn.HandshakeContext(ctx); err != nil {
			_ = raw.Close()
			return nil, err
		}
		return conn, nil
	}
}

// serverName returns the name that the certificate of the server at addr must have.
// Sentinels and Clusters often give out IP addresses, which a certificate does not
// usually cover. For those, it returns the host name of seed, the URL's first address.
func serverName(addr, seed string) string {
	host, _, _ := net.SplitHostPort(addr)
	seedHost, _, _ := net.SplitHostPort(seed)
	if net.ParseIP(host) != nil && net.ParseIP(seedHost) == nil {
		return seedHost
	}
	return host
}

// SetLogger sends what go-redis would print on stderr to log, for the whole process. It logs at
// the debug level, because go-redis has a line for every failed attempt.
func SetLogger(log *slog.Logger) { redis.SetLogger(logger{log}) }

type logger struct{ log *slog.Logger }

func (l logger) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, "redis client", "detail", fmt.Sprintf(format, args...))
}
