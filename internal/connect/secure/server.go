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
	// ClientCA, if set, is the path of a PEM file of certificate authorities. A client must then present a certificate
	// that one of those authorities signed.
	ClientCA string
}

// A Server holds a listener's TLS settings. It reads the certificate files again for each new connection, so a renewed
// certificate is used without a restart.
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

// Set makes the server use the given certificate files. If they cannot be loaded, Set returns an error, and the
// previous files stay in use.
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

// Config returns the TLS settings to pass to tls.NewListener. The settings offer only HTTP/1.1 to clients.
func (s *Server) Config() *tls.Config {
	secret := rand.Text()
	var latest atomic.Pointer[sharedConfig]
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		loaded := s.loaded.Load()
		inputs := configInputs{pair: loaded.pair.get(), clients: loaded.clients.get(), day: time.Now().Unix() / 86400}
		shared := latest.Load()
		if shared == nil || shared.inputs != inputs {
			shared = &sharedConfig{inputs, inputs.config(secret)}
			latest.Store(shared)
		}
		return shared.config, nil
	}}
}

// A sharedConfig serves every new connection until its inputs change. Each connection keeps its settings in memory, so
// thousands of connections should not have a copy each.
type sharedConfig struct {
	inputs configInputs
	config *tls.Config
}

type configInputs struct {
	pair    *tls.Certificate
	clients *x509.CertPool
	day     int64 // the days since 1970
}

func (in configInputs) config(secret string) *tls.Config {
	config := &tls.Config{
		Certificates: []tls.Certificate{*in.pair},
		ClientCAs:    in.clients,
		NextProtos:   []string{"http/1.1"},
	}
	config.SetSessionTicketKeys(ticketKeys(secret, in.day, in.pair.Leaf))
	if config.ClientCAs != nil {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		// Turn off TLS session resumption. A client that resumes a session would not have its certificate checked again
		// after the ClientCA file changes.
		config.SessionTicketsDisabled = true
	}
	return config
}

// ticketKeys returns today's and yesterday's keys for encrypting TLS session tickets, with which clients resume
// sessions. The keys depend on cert. So after the certificate is renewed, old tickets stop working, and clients see the
// new certificate at once.
func ticketKeys(secret string, today int64, cert *x509.Certificate) (keys [][32]byte) {
	for age := range int64(2) {
		keys = append(keys, sha256.Sum256(fmt.Append(nil, secret, today-age, cert.Signature)))
	}
	return keys
}

// Pin returns the SHA-256 hash of the public key in the server's current certificate. A client can use the hash to
// recognize the server: see ClientOptions.Pin.
func (s *Server) Pin() []byte { return pinOf(s.loaded.Load().pair.get().Leaf) }

// pinOf returns a certificate's pin, which is the SHA-256 hash of its public key. So the pin stays the same if the
// certificate is renewed with the same key.
func pinOf(cert *x509.Certificate) []byte {
	sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return sum[:]
}
