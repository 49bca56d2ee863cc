package node

import (
	"fmt"
	"log/slog"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/secure"
	"github.com/relay/relay/internal/vfs"
)

func serverFiles(t config.ServerTLS) secure.ServerFiles {
	return secure.ServerFiles{Cert: t.Cert, Key: t.Key, ClientCA: t.ClientCA}
}

func clientOptions(t config.ClientTLS, pin []byte) secure.ClientOptions {
	return secure.ClientOptions{ServerName: t.ServerName, CA: t.CA, Cert: t.Cert, Key: t.Key, Pin: pin}
}

// CheckTLS reads the certificates and keys that a config names, as a start would.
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
	for _, d := range cfg.Destinations {
		if _, err := secure.ClientTLS(fsys, clientOptions(d.TLS, nil), quiet); err != nil {
			return fmt.Errorf("TLS for destination %q: %w", d.Name, err)
		}
	}
	return nil
}
