package provider

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// A Signature describes a header that holds the HMAC of a request's body. Only Header is required.
type Signature struct {
	Header    string
	Algorithm string // sha1, sha256, sha384 or sha512; the default is sha256
	Encoding  string // hex or base64; the default is hex
	Prefix    string // the text before the signature, such as "sha256="
}

var (
	algorithms = map[string]func() hash.Hash{
		"sha1":   sha1.New,
		"sha256": sha256.New,
		"sha384": sha512.New384,
		"sha512": sha512.New,
	}
	decoders = map[string]func(string) ([]byte, error){"hex": hex.DecodeString, "base64": decodeBase64}
)

// ForSignature returns a provider that signs as described.
func ForSignature(s Signature) (*Provider, error) {
	encoding := cmp.Or(s.Encoding, "hex")
	p := &Provider{
		Keys:  plainKey,
		Event: UsualEvent,
		hash:  algorithms[cmp.Or(s.Algorithm, "sha256")],
		want:  fmt.Sprintf("%s: %s%s", s.Header, s.Prefix, strings.ToUpper(encoding)),
		read:  readHeader(s.Header, s.Prefix, decoders[encoding]),
	}
	switch {
	case !httpguts.ValidHeaderFieldName(s.Header):
		return nil, errors.New("header must name the header that holds the signature, such as X-Signature")
	case p.hash == nil:
		return nil, errors.New("algorithm must be sha1, sha256, sha384 or sha512")
	case decoders[encoding] == nil:
		return nil, errors.New("encoding must be hex or base64")
	}
	return p, nil
}

// UsualEvent returns the type of an event whose provider is not known: the field "type" or "event" of its JSON body.
func UsualEvent(header http.Header, body []byte) string { return inBody("type", "event")(header, body) }

// decodeBase64 takes both alphabets, with or without padding.
func decodeBase64(text string) ([]byte, error) {
	return base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(text))
}
