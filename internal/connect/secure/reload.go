package secure

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/relay/relay/internal/base/vfs"
)

const (
	byteOrderMark = "\uFEFF"
)

// plainPEM removes byte order marks from PEM text, and turns all line endings into "\n". Text editors add such marks.
// If several files were joined into one, a mark can stand before any certificate, and encoding/pem would skip that
// certificate.
var plainPEM = strings.NewReplacer(byteOrderMark, "", "\r\n", "\n", "\r", "\n")

// A reloading holds a value, such as a certificate, that is parsed from PEM files and is updated when the files change.
// The files are read again at each TLS handshake. Reading them costs far less than the handshake itself, and does not
// rely on the files' timestamps.
type reloading[T any] struct {
	fs    vfs.FS
	log   *slog.Logger
	paths []string
	parse func(files [][]byte) (*T, error)

	mu      sync.Mutex
	files   [][]byte
	value   *T
	problem problemLog
}

// loadPair loads a certificate and its key, which are reloaded when they change. It
// returns nil if cert is empty.
func loadPair(fsys vfs.FS, log *slog.Logger, cert, key string) (*reloading[tls.Certificate], error) {
	if cert == "" {
		return nil, nil
	}
	// Refuse a setting that contains PEM text in place of a file's path. Otherwise the "file not found" error would
	// quote the private key.
	if strings.Contains(cert+key, "-----BEGIN") {
		return nil, errors.New("cert and key are the paths of files, not their contents")
	}
	r := &reloading[tls.Certificate]{fs: fsys, log: log, paths: []string{cert, key}, parse: parsePair}
	return r, r.reload()
}

// loadAuthorities loads a file of CA certificates, which is reloaded when it changes.
// It returns nil if path is empty.
func loadAuthorities(fsys vfs.FS, log *slog.Logger, path string) (*reloading[x509.CertPool], error) {
	if path == "" {
		return nil, nil
	}
	r := &reloading[x509.CertPool]{fs: fsys, log: log, paths: []string{path}, parse: parseAuthorities}
	return r, r.reload()
}

// get reads the PEM files again, and returns the newest valid value that was parsed from them. It returns nil if r is
// nil.
func (r *reloading[T]) get() *T {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.problem.note(r.log, "cannot use the changed TLS files; keeping the last good ones", r.reload())
	return r.value
}

func (r *reloading[T]) reload() error {
	files := make([][]byte, len(r.paths))
	for i, path := range r.paths {
		data, err := vfs.ReadFile(r.fs, path)
		if err != nil {
			return err
		}
		files[i] = []byte(plainPEM.Replace(string(data)))
	}
	if slices.EqualFunc(files, r.files, bytes.Equal) {
		return nil
	}
	value, err := r.parse(files)
	if err != nil {
		return fmt.Errorf("%s: %w", strings.Join(r.paths, " and "), err)
	}
	if r.value != nil {
		r.log.Info("reloaded TLS files", "paths", r.paths)
	}
	r.files = files
	r.value = value
	return nil
}

func parsePair(files [][]byte) (*tls.Certificate, error) {
	if err := checkWhole(files[0]); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(files[0], files[1])
	return &pair, err
}

func parseAuthorities(files [][]byte) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(files[0]) {
		return nil, errors.New("no PEM certificate found")
	}
	return pool, checkWhole(files[0])
}

// checkWhole returns an error if data ends in the middle of a PEM block. Without this check, Go's crypto packages would
// silently ignore the incomplete block, and use only the blocks before it.
func checkWhole(data []byte) error {
	block, rest := pem.Decode(data)
	for block != nil {
		block, rest = pem.Decode(rest)
	}
	if bytes.HasPrefix(bytes.TrimSpace(rest), []byte("-")) || bytes.Contains(rest, []byte("-----BEGIN")) {
		return errors.New("a PEM block is cut short")
	}
	return nil
}
