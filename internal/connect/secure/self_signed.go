package secure

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"path/filepath"
	"time"

	"github.com/relay/relay/internal/base/vfs"
)

// OwnCertificate returns the paths of the self-signed certificate and key that a node keeps in dir. If either file is
// missing or damaged, OwnCertificate creates that file again. Invites contain a pin, the hash of the public key. So
// they stay valid as long as the key file survives, even with a new certificate.
func OwnCertificate(fsys vfs.FS, dir string, log *slog.Logger) (ServerFiles, error) {
	files := ServerFiles{Cert: filepath.Join(dir, "cert.pem"), Key: filepath.Join(dir, "key.pem")}
	if _, err := loadPair(fsys, log, files.Cert, files.Key); err == nil {
		return files, nil
	}
	if err := vfs.MkdirAll(fsys, dir); err != nil {
		return ServerFiles{}, fmt.Errorf("make a certificate: %w", err)
	}
	key, err := ownKey(fsys, files.Key, log)
	if err != nil {
		return ServerFiles{}, fmt.Errorf("make a certificate's key: %w", err)
	}
	if err := selfSign(fsys, files.Cert, key); err != nil {
		return ServerFiles{}, fmt.Errorf("make a certificate: %w", err)
	}
	return files, nil
}

func ownKey(fsys vfs.FS, path string, log *slog.Logger) (*ecdsa.PrivateKey, error) {
	switch data, err := vfs.ReadFile(fsys, path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	default:
		if key := parseKey(data); key != nil {
			return key, nil
		}
		hash := sha256.Sum256(data)
		aside := fmt.Sprintf("%s.damaged-%x", path, hash[:4])
		if err := fsys.Rename(path, aside); err != nil {
			return nil, err
		}
		const advice = "restore it from a backup, or invite each primary again"
		log.Error("the certificate's key is damaged, so a new one is made; "+advice, "kept", aside)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return nil, err
	}
	return key, writePEM(fsys, path, "EC PRIVATE KEY", der)
}

func parseKey(data []byte) *ecdsa.PrivateKey {
	block, _ := pem.Decode(data)
	if block == nil {
		return nil
	}
	key, _ := x509.ParseECPrivateKey(block.Bytes) // key is nil if parsing fails, so the error is not needed
	return key
}

// selfSign writes a self-signed certificate for key. The certificate is valid from 1970 to 9999. Its dates do not
// depend on the current time, because the node's clock may be wrong.
func selfSign(fsys vfs.FS, path string, key *ecdsa.PrivateKey) error {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "relay"},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
		NotBefore:   time.Unix(0, 0),
		NotAfter:    time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC), // RFC 5280 uses this date for "no expiry"
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	return writePEM(fsys, path, "CERTIFICATE", der)
}

func writePEM(fsys vfs.FS, path, kind string, der []byte) error {
	return vfs.WriteFile(fsys, path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}
