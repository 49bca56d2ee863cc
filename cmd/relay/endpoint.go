package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/transport"
)

// credentials are the flags for a connection to a daemon: the token to send, and the TLS files.
type credentials struct {
	token string
	// variable names the environment variable that gives the token, if neither --token nor the URL has a token.
	variable string
	tls      secure.ClientOptions
}

func (c *credentials) flags(cmd *cobra.Command, variable string) {
	c.variable = variable
	f := cmd.Flags()
	f.StringVar(&c.token, "token", "", "the bearer `TOKEN` (default: the URL's user part, or $"+variable+")")
	f.StringVar(&c.tls.CA, "ca", "", "trust the authorities in this PEM `FILE`, not the system's")
	f.StringVar(&c.tls.Cert, "tls-cert", "", "for mutual TLS, the certificate's PEM `FILE`")
	f.StringVar(&c.tls.Key, "tls-key", "", "for mutual TLS, the key's PEM `FILE`")
}

// An endpoint has what a command needs to call one port of a daemon: the URL, the token and an HTTP client. The port is
// either the admin port or the port that takes messages.
type endpoint struct {
	url   string // the port's URL, with any token removed
	token string
	// variable names the environment variable that can give the token. The advice after a 401 mentions this name.
	variable string
	http     *http.Client
}

// endpoint prepares a client for an address, which is host:port or a URL in the format of --to. It uses the first token
// that it finds, in this order: --token, the URL, the environment variable that c names, and the file whose path is in
// that variable's _FILE form, such as RELAY_ADMIN_TOKEN_FILE.
func (a *app) endpoint(address string, c credentials) (*endpoint, error) {
	peer, err := parsePeer(address, c.tls.CA != "" || c.tls.Cert != "")
	if err != nil {
		return nil, err
	}

	e := &endpoint{url: peer.URL, token: cmp.Or(c.token, peer.Token, a.getenv(c.variable)), variable: c.variable}
	if file := a.getenv(c.variable + "_FILE"); e.token == "" && file != "" {
		token, err := os.ReadFile(file)
		if err != nil {
			return nil, usagef("%s_FILE: %w", c.variable, err)
		}
		e.token = strings.TrimSpace(strings.TrimPrefix(string(token), byteOrderMark))
	}

	_, c.tls.Host, _ = strings.Cut(secure.Redact(peer.URL), "://")
	c.tls.Pin = peer.Pin
	trust, err := secure.ClientTLS(vfs.OS{}, c.tls, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, usageError{err}
	}
	e.http = transport.NewHTTPClient(nil, trust, 1)
	return e, nil
}

const byteOrderMark = "\ufeff"

// parsePeer parses a daemon's address. An address with no host, such as ":7071", means 127.0.0.1. An address with no
// scheme gets https if useTLS is true, and http otherwise.
func parsePeer(address string, useTLS bool) (config.Peer, error) {
	if strings.HasPrefix(address, ":") {
		address = "127.0.0.1" + address
	}
	switch {
	case strings.Contains(address, "://"):
	case useTLS:
		address = "https://" + address
	default:
		address = "http://" + address
	}
	c := config.Default(config.Primary)
	if c.AddDestination(config.DefaultName, "", address) != nil {
		return config.Peer{}, usagef("the address must look like 127.0.0.1:7071 or https://TOKEN@host:7071")
	}
	return c.Destinations[0].Peers[0], nil
}

// explain adds advice on what to try next to the error of a failed call. flag names the command's flag for the address,
// such as "--admin".
func (e *endpoint) explain(err error, flag string) error {
	if problem, ok := errors.AsType[*transport.Problem](err); ok && problem.Status == http.StatusUnauthorized {
		return fmt.Errorf("%w\ngive the token with --token or %s", err, e.variable)
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%w\nname its authority with --ca, or use the URL from 'relay invite'", secure.Scrub(err))
	}
	if unreached(err) {
		const format = "cannot reach %s: %w\nstart relay there, or give its address with %s"
		return fmt.Errorf(format, secure.Redact(e.url), secure.Scrub(err), flag)
	}
	return err
}

// unreached reports whether err is a failure to connect. The server has then received nothing.
func unreached(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "dial"
}
