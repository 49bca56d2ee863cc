// Package provider knows how other services, such as GitHub and Stripe, sign and name their webhook requests. Inbound
// webhooks use it to verify a request. A webhook sink uses it to sign a late delivery again.
//
// A signature is compared in constant time, and no error contains a secret or a signature.
package provider

import (
	"crypto/hmac"
	"errors"
	"fmt"
	"hash"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// Tolerance is how old a request's signed timestamp may be. The libraries of Stripe, Slack and Standard Webhooks use
// the same value by default.
const Tolerance = 5 * time.Minute

// A Provider describes one service's webhook requests. Every provider signs with an HMAC.
type Provider struct {
	// Keys returns the HMAC keys that a secret stands for.
	Keys func(secret string) ([][]byte, error)
	// ID returns the provider's id of a request, or "". It is nil if the provider gives no ids.
	ID func(header http.Header, body []byte) string
	// Event returns the type of the event that a request reports, or "".
	Event func(header http.Header, body []byte) string
	// Answer returns the body of the answer to a request, and whether the request is only a check of the address, which
	// is not stored. It is nil if the provider does not read the answer.
	Answer func(body []byte) (answer []byte, isCheck bool)

	hash func() hash.Hash
	want string // describes the headers of a signed request, for an error
	read func(http.Header) signed

	// These two are nil unless the provider signs a timestamp. prefix returns the text that is signed before the body.
	// write puts a timestamp and signatures into the headers.
	prefix func(header http.Header, timestamp string) string
	write  func(header http.Header, timestamp string, signatures [][]byte)
}

// signed is what a request's headers say about its signature, before that is verified.
type signed struct {
	timestamp  string   // in Unix seconds
	signatures [][]byte // the request is genuine if at least one of these is right
}

// add takes the results of decoding a signature. It ignores a signature that is malformed.
func (s *signed) add(signature []byte, err error) {
	if err == nil && len(signature) > 0 {
		s.signatures = append(s.signatures, signature)
	}
}

// SignsTime reports whether the provider's signature covers a timestamp, and so grows stale.
func (p *Provider) SignsTime() bool { return p.prefix != nil }

// Verify returns nil if a request is signed with one of the keys, and is not older than Tolerance.
func (p *Provider) Verify(keys [][]byte, header http.Header, body []byte) error {
	_, signedAt, err := p.findKeys(keys, header, body)
	if age := time.Since(signedAt).Abs(); err == nil && p.SignsTime() && age > Tolerance {
		const text = "the signature's timestamp is %s from relay's clock, and may be at most %s"
		return fmt.Errorf(text, age.Round(time.Second), Tolerance)
	}
	return err
}

// findKeys returns the keys with which a request is signed, however long ago, and the time that is signed.
func (p *Provider) findKeys(keys [][]byte, header http.Header, body []byte) (used [][]byte, at time.Time, _ error) {
	s := p.read(header)
	seconds, err := strconv.ParseUint(s.timestamp, 10, 40)
	if len(s.signatures) == 0 || p.SignsTime() && err != nil {
		return nil, at, errors.New("the request is not signed: want " + p.want)
	}
	for _, key := range keys {
		want := p.sign(key, header, s.timestamp, body)
		if slices.ContainsFunc(s.signatures, func(got []byte) bool { return hmac.Equal(got, want) }) {
			used = append(used, key)
		}
	}
	if used == nil {
		return nil, at, errors.New("the signature is wrong: check the secret, and that no proxy changes the body")
	}
	return used, time.Unix(int64(seconds), 0), nil
}

func (p *Provider) sign(key []byte, header http.Header, timestamp string, body []byte) []byte {
	prefix := ""
	if p.SignsTime() {
		prefix = p.prefix(header, timestamp)
	}
	return hmacOf(p.hash, key, prefix, body)
}

// hmacOf returns the HMAC of a prefix followed by a body.
func hmacOf(h func() hash.Hash, key []byte, prefix string, body []byte) []byte {
	mac := hmac.New(h, key)
	mac.Write([]byte(prefix))
	mac.Write(body)
	return mac.Sum(nil)
}

// A Renewer gives old requests a signature of the present time. Its zero value does nothing.
type Renewer struct{ keys map[*Provider][][]byte }

// NewRenewer returns a Renewer for the requests that any provider has signed with one of the secrets.
func NewRenewer(secrets []string) Renewer {
	r := Renewer{keys: map[*Provider][][]byte{}}
	for _, p := range known {
		for _, secret := range secrets {
			if keys, err := p.Keys(secret); err == nil && p.SignsTime() && secret != "" {
				r.keys[p] = append(r.keys[p], keys...)
			}
		}
	}
	return r
}

// Renew signs a request again, with the present time and each key that its provider used. It changes nothing unless
// an old signature is right, so it never signs anything that the provider did not sign.
func (r Renewer) Renew(header http.Header, body []byte) {
	for p, keys := range r.keys {
		used, _, err := p.findKeys(keys, header, body)
		if err != nil {
			continue
		}
		now := strconv.FormatInt(time.Now().Unix(), 10)
		var signatures [][]byte
		for _, key := range used {
			signatures = append(signatures, p.sign(key, header, now, body))
		}
		p.write(header, now, signatures)
	}
}
