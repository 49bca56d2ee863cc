package transport

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"
)

const (
	// connectTimeout limits a dial or a TLS handshake. Without the limit, either could continue for ever after its
	// request has been cancelled.
	connectTimeout = time.Minute
	// clientIdle is how long the client keeps an idle connection. It is shorter than serverIdle, so that the client
	// closes the connection before the server does.
	clientIdle = 90 * time.Second
	// replyGrace is the longest time that a failed write waits for the server's answer to be read: see patientConn.
	replyGrace = time.Second
)

// NewHTTPClient returns an HTTP/1.1 client that keeps up to conns idle connections for each host. The client obeys
// HTTPS_PROXY and the related variables, and follows no redirect. It sets no time limit on a request: use the context.
// A nil config trusts the system's root certificates.
func NewHTTPClient(dial DialFunc, config *tls.Config, conns int) *http.Client {
	return newHTTPClient(dial, config, conns, http.ProxyFromEnvironment)
}

func newHTTPClient(dial DialFunc, config *tls.Config, conns int, proxyOf proxyFunc) *http.Client {
	dial = orSystem(dial)
	return &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
				ctx, cancel := context.WithTimeout(ctx, connectTimeout)
				defer cancel()
				conn, err := dialThroughTunnel(ctx, dial, network, address)
				if err != nil {
					return nil, err
				}
				return newPatientConn(conn), nil
			},
			Proxy:                  exceptTunnels(proxyOf),
			Protocols:              onlyHTTP1(),
			TLSClientConfig:        config.Clone(),
			TLSHandshakeTimeout:    connectTimeout,
			MaxIdleConnsPerHost:    conns,
			IdleConnTimeout:        clientIdle,
			MaxResponseHeaderBytes: 256 << 10,
			DisableCompression:     true,
		},
	}
}

// A patientConn delays the error of a failed write until the peer's answer has been read. A server that answers early
// and then closes the connection makes the write fail. Without the delay, net/http would report the write's error and
// not the answer.
type patientConn struct {
	net.Conn
	finished chan struct{}
	finish   func()
}

func newPatientConn(conn net.Conn) *patientConn {
	finished := make(chan struct{})
	return &patientConn{conn, finished, sync.OnceFunc(func() { close(finished) })}
}

func (c *patientConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		c.finish()
	}
	return n, err
}

func (c *patientConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err != nil {
		select {
		case <-c.finished:
		case <-time.After(replyGrace):
		}
	}
	return n, err
}

func (c *patientConn) Close() error {
	c.finish()
	return c.Conn.Close()
}
