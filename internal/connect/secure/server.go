package secure

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/base/vfs"
)

// ServerFiles names a listener's PEM files.
type ServerFiles struct {
	Cert, Key string
	// ClientCA, if set, admits only clients with a certificate that it signed.
	ClientCA string
}

// A Server holds a listener's TLS settings. Each new connection uses what the files
// contain at that time.
type Server struct {
	fs     vfs.FS
	log    *slog.Logger
	loaded atomic.Pointer[serverState]
}

type serverState struct {
	pair    *reloading[tls.Certificate]
	clients *reloading[x509.CertPool]
}

// NewServer returns the TLS settings for a listener. It fails if the files cannot be
// used now.
func NewServer(fsys vfs.FS, files ServerFiles, log *slog.Logger) (*Server, error) {
	s := &Server{fs: fsys, log: log}
	if err := s.Set(files); err != nil {
		return nil, err
	}
	return s, nil
}

// Set moves to other files. If it fails, the earlier ones stay in use.
func (s *Server) Set(files ServerFiles) error {
	if files.Cert == "" {
		return errors.New("a TLS listener needs a certificate")
	}
	pair, pairErr := loadPair(s.fs, s.log, files.Cert, files.Key)
	clients, clientsErr := loadAuthorities(s.fs, s.log, files.ClientCA)
	if err := errors.Join(pairErr, clientsErr); err != nil {
		return err
	}
	s.loaded.Store(&serverState{pair, clients})
	return nil
}

// Config returns the settings to give tls.NewListener. They offer HTTP/1.1 only.
func (s *Server) Config() *tls.Config {
	secret := rand.Text()
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		loaded := s.loaded.Load()
		config := &tls.Config{
			Certificates: []tls.Certificate{*loaded.pair.get()},
			ClientCAs:    loaded.clients.get(),
			NextProtos:   []string{"http/1.1"},
		}
		config.SetSessionTicketKeys(ticketKeys(secret, config.Certificates[0].Leaf))
		if config.ClientCAs != nil {
			config.ClientAuth = tls.RequireAndVerifyClientCert
			// a resumed session would not be checked against changed authorities
			config.SessionTicketsDisabled = true
		}
		return config, nil
	}}
}

// ticketKeys returns today's and yesterday's keys for resuming sessions. They change with the certificate,
// so a renewal is seen at once.
func ticketKeys(secret string, cert *x509.Certificate) (keys [][32]byte) {
	for age := range int64(2) {
		keys = append(keys, sha256.Sum256(fmt.Append(nil, secret, time.Now().Unix()/86400-age, cert.Signature)))
	}
	return keys
}

// Pin returns the pin of the certificate in use.
func (s *Server) Pin() []byte { return pinOf(s.loaded.Load().pair.get().Leaf) }

// pinOf hashes only the public key, so that a pin outlasts a renewal that keeps the key.
func pinOf(cert *x509.Certificate) []byte {
	sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return sum[:]
}
