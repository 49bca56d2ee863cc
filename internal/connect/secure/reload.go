package secure

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/relay/relay/internal/base/vfs"
)

const (
	maxFileBytes  = 64 << 20
	byteOrderMark = "\uFEFF"
)

// plainPEM removes what editors add. A bundle that was joined from several files can have a byte
// order mark before any certificate, and encoding/pem would skip that one.
var plainPEM = strings.NewReplacer(byteOrderMark, "", "\r\n", "\n", "\r", "\n")

func readFile(fsys vfs.FS, path string) ([]byte, error) {
	f, err := fsys.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.NewSectionReader(f, 0, maxFileBytes+1))
	if err == nil && len(data) > maxFileBytes {
		err = &fs.PathError{Op: "read", Path: path, Err: errors.New("larger than 64 MiB")}
	}
	if err != nil {
		return nil, err
	}
	return data, nil
}

// A problemLog writes a line when a problem begins or changes, not each time that it is met.
type problemLog struct{ last string }

func (p *problemLog) note(log *slog.Logger, message string, err error) {
	if err == nil {
		p.last = ""
	} else if err.Error() != p.last {
		p.last = err.Error()
		log.Warn(message, "error", err)
	}
}

// A reloading value follows the PEM files that it is made from. They are read at each handshake,
// which costs far more than the reading, so no timestamp has to be trusted.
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

// loadPair follows a certificate and its key. With no certificate named, it returns nil.
func loadPair(fsys vfs.FS, log *slog.Logger, cert, key string) (*reloading[tls.Certificate], error) {
	if cert == "" {
		return nil, nil
	}
	if strings.Contains(cert+key, "-----BEGIN") { // an error that named this "path" would show the key
		return nil, errors.New("cert and key are the paths of files, not their contents")
	}
	r := &reloading[tls.Certificate]{fs: fsys, log: log, paths: []string{cert, key}, parse: parsePair}
	return r, r.reload()
}

// loadAuthorities follows a file of certificates. With no file named, it returns nil.
func loadAuthorities(fsys vfs.FS, log *slog.Logger, path string) (*reloading[x509.CertPool], error) {
	if path == "" {
		return nil, nil
	}
	r := &reloading[x509.CertPool]{fs: fsys, log: log, paths: []string{path}, parse: parseAuthorities}
	return r, r.reload()
}

// get returns the newest value that was good, or nil if r is.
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
		data, err := readFile(r.fs, path)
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

// checkWhole refuses a file that ends inside a block: the library would use the blocks before it.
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
