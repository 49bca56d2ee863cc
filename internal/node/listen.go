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
	"github.com/relay/relay/internal/admin/metrics"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/enrol"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/transport"
)

// A listener is one of the node's two ports. One port serves the producer API and the link, and the other serves the
// admin API.
type listener struct {
	socket       net.Listener
	server       *http.Server
	guard        *secure.Guard
	tls          *secure.Server        // nil if the port serves plain HTTP
	invites      *secure.Invites       // the invites that the port accepts; nil for the admin port
	closeStreams func(context.Context) // closes the WebSocket streams from other nodes; nil for the admin port
}

// Addr returns the address at which the node takes messages from producers and from other nodes.
func (n *Node) Addr() net.Addr { return n.producer.socket.Addr() }

// AdminAddr returns the address of the admin API.
func (n *Node) AdminAddr() net.Addr { return n.admin.socket.Addr() }

// URL returns Addr as a URL.
func (n *Node) URL() string { return n.producer.url() }

// AdminURL returns AdminAddr as a URL.
func (n *Node) AdminURL() string { return n.admin.url() }

func (l *listener) url() string {
	if l.tls != nil {
		return "https://" + l.socket.Addr().String()
	}
	return "http://" + l.socket.Addr().String()
}

// openListeners binds the port for messages and the admin port. Neither port answers requests until Run is called.
func (n *Node) openListeners(cfg *config.Config) error {
	n.producer.guard = secure.NewProducerGuard(producerPolicy(cfg), n.producer.invites)
	n.admin.guard = secure.NewAdminGuard(adminPolicy(cfg), admin.Public)
	files, err := n.producerFiles(cfg)
	if err != nil {
		return err
	}

	backend := receiver{
		name:     n.Name(),
		entrance: &n.entrance,
		intake:   n.intake,
		dir:      n.dir,
		loop:     n.loop,
		engine:   n.Engine,
	}
	n.link = transport.NewHandler(backend, n.transportOptions(cfg))
	n.producer.closeStreams = n.link.Close
	guarded := enrol.NewDesk(n, n.producer.invites, n.log).Wrap(n.producer.guard.Wrap(n.link))
	// Inboxes and inbound webhooks check their own credentials. So their requests are handled first, and skip the token
	// check for producers.
	producerAPI := serveOpenAPI(n.serveInboxes(n.serveInbound(n.link, guarded)))
	if err := n.bind(&n.producer, "listen", cfg.Listen, files, producerAPI); err != nil {
		return err
	}

	allMetrics := http.NewServeMux()
	allMetrics.Handle("/", n.metrics.Handler(n.Status, n.loop.Stats))
	siteMetrics := metrics.SitesHandler(n.Sites)
	allMetrics.Handle("/metrics/sites", siteMetrics)
	allMetrics.Handle("/metrics/sites/", siteMetrics)
	adminAPI := admin.NewHandler(n, allMetrics)
	n.forHeadOffice = admin.ForHeadOffice(adminAPI, n.Name(), n.remoteAdmin, n.log)
	adminAPI = (&admin.Sites{Name: n.Name(), Logger: n.log, Audit: n, Call: n.callSite}).Wrap(adminAPI)
	return n.bind(&n.admin, "admin.listen", cfg.Admin.Listen, serverFiles(cfg.Admin.TLS), n.admin.guard.Wrap(adminAPI))
}

func lowersMessageBytes(cfg *config.Config) bool {
	return cfg.Limits.MessageBytes < config.Default(cfg.Role).Limits.MessageBytes
}

func (n *Node) transportOptions(cfg *config.Config) transport.Options {
	// From another node, accept messages up to the largest size that any primary can accept. The exception is when the
	// operator has set limits.message_bytes below its default: that lower limit then applies to links too.
	linkMessageBytes := int64(envelope.MaxData)
	if lowersMessageBytes(cfg) {
		linkMessageBytes = int64(cfg.Limits.MessageBytes)
	}
	return transport.Options{
		MessageBytes:     int64(cfg.Limits.MessageBytes),
		LinkMessageBytes: linkMessageBytes,
		BatchBytes:       int64(cfg.Limits.BatchBytes),
		InFlightBytes:    int64(cfg.Limits.InFlightBytes),
		Origin:           secure.Origin,
		Admits:           n.producer.guard.Admits,
		Rules:            n.producer.guard.Rules,
		Sites:            sites{n.Engine, n.intake.Hop()},
		TakeReport:       n.board.Take,
		Receipt:          n.Receipt,
		Logger:           n.log,
	}
}

// bind opens l's socket at addr, and creates its HTTP server. key is the name of the config key that set addr, and is
// used in error messages.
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

// shutdown closes the port. Requests and streams that are in progress may continue until the given context ends.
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
	policy := secure.Policy{Token: cfg.Admin.Token, ReadToken: cfg.Admin.ReadToken, Hosts: cfg.Admin.Hosts}
	for _, t := range cfg.Admin.Tokens {
		policy.Tokens = append(policy.Tokens, secure.NamedToken(t))
	}
	return policy
}
