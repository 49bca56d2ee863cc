package node

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"path/filepath"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/transport"
)

// A listener is one of the node's two ports.
type listener struct {
	socket       net.Listener
	server       *http.Server
	guard        *secure.Guard
	tls          *secure.Server // nil: plain HTTP
	invites      *secure.Invites
	closeStreams func(context.Context) // may be nil
}

// Addr returns the address of the producer API and the link.
func (n *Node) Addr() net.Addr { return n.producer.socket.Addr() }

// AdminAddr returns the address of the admin API.
func (n *Node) AdminAddr() net.Addr { return n.admin.socket.Addr() }

func (n *Node) openListeners(cfg *config.Config) error {
	limits := transport.Options{
		MessageBytes: int64(cfg.Limits.MessageBytes), BatchBytes: int64(cfg.Limits.BatchBytes),
		InFlightBytes: int64(cfg.Limits.InFlightBytes), Origin: secure.Origin, Logger: n.log,
	}
	// The link takes whatever any primary can accept, unless the operator has asked for less.
	limits.LinkMessageBytes = envelope.MaxData
	if cfg.Limits.MessageBytes < config.Default(cfg.Role).Limits.MessageBytes {
		limits.LinkMessageBytes = limits.MessageBytes
	}
	n.producer.guard = secure.NewProducerGuard(producerPolicy(cfg), n.producer.invites)
	n.admin.guard = secure.NewAdminGuard(adminPolicy(cfg), admin.Public)

	files, err := n.producerFiles(cfg)
	if err != nil {
		return err
	}
	limits.Admits = n.producer.guard.Admits
	limits.Sites = sites{n.Engine, n.intake.Hop()}
	producer := transport.NewHandler(receiver{n.Name(), n.intake, n.dir, n.loop, n.Engine}, limits)
	n.link = producer
	n.producer.closeStreams = producer.Close
	if err := n.bind(
		&n.producer,
		"listen",
		cfg.Listen,
		files,
		n.serveInbound(producer, n.producer.guard.Wrap(producer)),
	); err != nil {
		return err
	}
	n.producer.server.Handler = n.serveInboxes(n.producer.server.Handler)
	handler := admin.NewHandler(n, n.metrics.Handler(n.Status, n.loop.Stats))
	return n.bind(&n.admin, "admin.listen", cfg.Admin.Listen, serverFiles(cfg.Admin.TLS), n.admin.guard.Wrap(handler))
}

func (n *Node) bind(l *listener, key, addr string, files secure.ServerFiles, handler http.Handler) (err error) {
	if files.Cert != "" {
		l.tls, err = secure.NewServer(n.env.FS, files, n.log)
		if err != nil {
			return fmt.Errorf("%w: TLS for %s: %w", ErrConfig, key, err)
		}
	}
	l.socket, err = n.env.Listen(addr)
	if err != nil {
		return fmt.Errorf("cannot listen on %s (%s): %w; stop what uses the port, or choose another", addr, key, err)
	}
	n.closers = append(n.closers, l.socket)
	if l.tls != nil {
		l.socket = tls.NewListener(l.socket, l.tls.Config())
	}
	l.server = transport.NewServer(handler, n.log)
	return nil
}

func (l *listener) shutdown(grace context.Context) {
	if l.server.Shutdown(grace) != nil {
		_ = l.server.Close()
	}
	if l.closeStreams != nil {
		l.closeStreams(grace)
	}
}

func invitesFile(cfg *config.Config) string {
	if cfg.Auth.InvitesFile != "" {
		return cfg.Auth.InvitesFile
	}
	return filepath.Join(cfg.DataDir, "invites")
}

func producerPolicy(cfg *config.Config) secure.Policy {
	return secure.Policy{Token: cfg.Auth.Token, NeedsToken: cfg.NeedsToken()}
}

func adminPolicy(cfg *config.Config) secure.Policy {
	return secure.Policy{Token: cfg.Admin.Token, ReadToken: cfg.Admin.ReadToken, Hosts: cfg.Admin.Hosts}
}

func (n *Node) producerFiles(cfg *config.Config) (secure.ServerFiles, error) {
	if !cfg.OwnCertificate() {
		return serverFiles(cfg.TLS.ServerTLS), nil
	}
	files, err := secure.OwnCertificate(n.env.FS, cfg.DataDir, n.log)
	files.ClientCA = cfg.TLS.ClientCA
	return files, err
}
