// Package redisconn makes go-redis clients from relay's Redis URLs.
//
// A client connects on first use and reports a failure at once, because waiting and retrying are its caller's job. An
// error may name a host, but contains no other part of the URL. A call ends at its context's deadline. Cancelling the
// context does not end a call that waits for a reply: to end such a call, close the client.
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

// clusterRefresh is how often a Redis Cluster client reloads its map of which master serves which keys. Without this
// timer, the client would never reload the map when a master stops answering but still accepts connections.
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
		// This empty config is set only so that go-redis picks the TLS ports of a Redis Cluster's servers.
		o.TLSConfig = new(tls.Config)
	}
	o.ContextTimeoutEnabled = true
	o.DialerRetries = 1 // despite its name, this counts attempts: 1 means no retry
	o.MaxRetries = 1    // one retry, in case a pooled connection has died unnoticed
	// Use version 2 of the Redis protocol. With version 3, go-redis would look for push messages before every reply.
	o.Protocol = 2
	o.AuthEmptyPassword = true // otherwise a user name with no password would be ignored
	o.PipelinePoolSize = -1
	o.DisableIdentity = true
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	if !o.IsClusterMode {
		return redis.NewUniversalClient(o), nil
	}
	cluster := o.Cluster()
	cluster.MaxRetries = -1 // -1 turns retries off; a Cluster client already retries when it follows redirects
	cluster.ClusterStateReloadInterval = clusterRefresh
	return redis.NewClusterClient(cluster), nil
}

// withTLS wraps dial so that each new connection does a TLS handshake. go-redis does not do the handshake itself when
// it is given a custom dialer. The argument "seed" is the first address in the Redis URL.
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
				// crypto/tls leaves ServerName empty if the name is an IP address. Fill in the name, because the check
				// of the certificate needs it.
				state.ServerName = config.ServerName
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

// serverName returns the name that the certificate of the server at addr must have. Normally that is addr's host. But
// Redis Sentinels and Clusters often give out IP addresses, which a certificate does not usually list. So if addr's
// host is an IP address, and seed (the URL's first address) has a host name, serverName returns that name.
func serverName(addr, seed string) string {
	host, _, _ := net.SplitHostPort(addr)
	seedHost, _, _ := net.SplitHostPort(seed)
	if net.ParseIP(host) != nil && net.ParseIP(seedHost) == nil {
		return seedHost
	}
	return host
}

// SetLogger makes go-redis write its messages to the given logger instead of stderr, in the whole process. The messages
// get the debug level, because go-redis writes a line for every failed attempt.
func SetLogger(log *slog.Logger) { redis.SetLogger(logger{log}) }

type logger struct{ log *slog.Logger }

func (l logger) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, "redis client", "detail", fmt.Sprintf(format, args...))
}
