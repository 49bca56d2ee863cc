package node

import (
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/redisconn"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/transport"
)

func serverFiles(t config.ServerTLS) secure.ServerFiles {
	return secure.ServerFiles{Cert: t.Cert, Key: t.Key, ClientCA: t.ClientCA}
}

func clientOptions(t config.ClientTLS, pin []byte) secure.ClientOptions {
	return secure.ClientOptions{
		ServerName: t.ServerName,
		CA:         t.CA,
		SystemToo:  t.SystemToo,
		Cert:       t.Cert,
		Key:        t.Key,
		Pin:        pin,
	}
}

// httpClient returns a client for the server at rawURL. pin is the SHA-256 of the server's public key, or nil.
func (n *Node) httpClient(
	rawURL string,
	dial transport.DialFunc,
	t config.ClientTLS,
	pin []byte,
	conns int,
) (*http.Client, error) {
	options := clientOptions(t, pin)
	if u, err := url.Parse(rawURL); err == nil {
		options.Host = u.Host
	}
	settings, err := secure.ClientTLS(n.env.FS, options, n.log)
	return transport.NewHTTPClient(dial, settings, conns), err
}

func (n *Node) redisClient(rawURL string, dial transport.DialFunc, t config.ClientTLS) (redis.UniversalClient, error) {
	settings, err := secure.ClientTLS(n.env.FS, clientOptions(t, nil), n.log)
	if err != nil {
		return nil, err
	}
	return redisconn.Open(rawURL, dial, settings)
}

// CheckTLS loads the certificates and keys that a config names. It returns the error that a node would get from these
// files at startup, or nil.
func CheckTLS(fsys vfs.FS, cfg *config.Config) error {
	quiet := slog.New(slog.DiscardHandler)
	for key, t := range map[string]config.ServerTLS{"listen": cfg.TLS.ServerTLS, "admin.listen": cfg.Admin.TLS} {
		if t.Cert == "" {
			continue
		}
		if _, err := secure.NewServer(fsys, serverFiles(t), quiet); err != nil {
			return fmt.Errorf("TLS for %s: %w", key, err)
		}
	}

	clients := map[string]config.ClientTLS{"dedupe": cfg.Dedupe.TLS}
	for _, d := range cfg.Destinations {
		clients[fmt.Sprintf("destination %q", d.Name)] = d.TLS
		for key, condition := range d.Conditions() {
			clients[fmt.Sprintf("destination %q, %s", d.Name, key)] = condition.TLS
		}
	}
	for _, s := range cfg.Sources {
		clients[fmt.Sprintf("source %q", s.Name)] = s.TLS
	}
	for _, user := range slices.Sorted(maps.Keys(clients)) {
		if _, err := secure.ClientTLS(fsys, clientOptions(clients[user], nil), quiet); err != nil {
			return fmt.Errorf("TLS for %s: %w", user, err)
		}
	}
	return nil
}

// producerFiles returns the TLS files of the port that takes messages. If a secondary needs a certificate and its
// config names none, producerFiles uses a self-signed certificate in the data directory, and creates it if necessary.
func (n *Node) producerFiles(cfg *config.Config) (secure.ServerFiles, error) {
	if !cfg.OwnCertificate() {
		return serverFiles(cfg.TLS.ServerTLS), nil
	}
	files, err := secure.OwnCertificate(n.env.FS, cfg.DataDir, n.log)
	files.ClientCA = cfg.TLS.ClientCA
	return files, err
}
