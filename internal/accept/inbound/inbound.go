// Package inbound verifies the webhook calls that other services make to relay, and turns each call into a message.
//
// A signature is compared in constant time, and no error contains a secret or a signature.
package inbound

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/relay/relay/envelope"
)

// None is the provider name for senders that do not sign requests. Such a sender passes the secret itself, as a bearer
// token or a Basic password.
const None = "none"

// tolerance is how old a request's signed timestamp may be. The libraries of Stripe and Standard Webhooks use the same
// value by default.
const tolerance = 5 * time.Minute

// Options configure a webhook. Logger may be nil.
type Options struct {
	Name, Topic, Provider string
	Secrets               []string // a request is accepted if it matches any one secret
	IDHeader              string   // the header with the message's id; if empty, the id that the provider sends is used
	Logger                *slog.Logger
}

// A Webhook verifies the requests that another service sends to one of relay's inbound URLs. It is safe for concurrent
// use.
type Webhook struct {
	opts     Options
	provider provider
	keys     [][]byte
	warn     rate.Sometimes
}

// CheckProvider returns an error if name is not a known provider, such as "github". The error lists the known names.
func CheckProvider(name string) error {
	if _, ok := providers[name]; !ok {
		return fmt.Errorf("want one of %s", strings.Join(slices.Sorted(maps.Keys(providers)), ", "))
	}
	return nil
}

// New checks the provider and the secrets in opts, and returns a webhook that uses them.
func New(opts Options) (*Webhook, error) {
	if err := CheckProvider(opts.Provider); err != nil {
		return nil, err
	}
	w := &Webhook{opts: opts, provider: providers[opts.Provider], warn: rate.Sometimes{Interval: time.Minute}}
	if len(opts.Secrets) == 0 && opts.Provider != None {
		return nil, fmt.Errorf("give the secret with which %s signs", opts.Provider)
	}
	for i, secret := range opts.Secrets {
		keys, err := w.provider.keys(secret)
		if strings.TrimSpace(secret) == "" {
			err = errors.New("it is empty, so anyone could sign with it")
		}
		if err != nil {
			return nil, fmt.Errorf("secret %d: %w", i+1, err)
		}
		w.keys = append(w.keys, keys...)
	}
	return w, nil
}

// Verifies reports whether the webhook has a secret. Without a secret, Open accepts every request.
func (w *Webhook) Verifies() bool { return len(w.keys) > 0 }

// Open verifies a request, and returns its message.
func (w *Webhook) Open(header http.Header, body []byte) (*envelope.Envelope, error) {
	if err := w.verify(header, body); err != nil {
		// Log the refusal. Otherwise only the sending service would see that a secret is wrong.
		if w.opts.Logger != nil {
			w.warn.Do(func() { w.opts.Logger.Warn("refused an inbound webhook", "inbound", w.opts.Name, "error", err) })
		}
		return nil, err
	}
	e := &envelope.Envelope{
		Topic:       w.opts.Topic,
		ID:          header.Get(w.opts.IDHeader),
		ContentType: header.Get("Content-Type"),
		Data:        body,
	}
	if w.opts.IDHeader == "" {
		e.ID = w.provider.id(header, body)
	}
	header = header.Clone()
	header.Set(envelope.InboundHeader, w.opts.Name)
	e.Headers = envelope.InboundHeaders(header)
	return e, nil
}

func (w *Webhook) verify(header http.Header, body []byte) error {
	if w.opts.Provider == None {
		return w.verifyToken(header)
	}
	c, err := w.provider.claim(header)
	if err != nil {
		return err
	}
	matches := func(key []byte) bool {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(c.prefix))
		mac.Write(body)
		want := mac.Sum(nil)
		return slices.ContainsFunc(c.signatures, func(got []byte) bool { return hmac.Equal(got, want) })
	}
	if !slices.ContainsFunc(w.keys, matches) {
		return errors.New("the signature is wrong: check the secret, and that no proxy changes the body")
	}
	if age := time.Since(c.signedAt); !c.signedAt.IsZero() && age.Abs() > tolerance {
		return fmt.Errorf("the signature's timestamp is %s from relay's clock, and may be at most %s",
			age.Abs().Round(time.Second), tolerance)
	}
	return nil
}

func (w *Webhook) verifyToken(header http.Header) error {
	_, token, _ := (&http.Request{Header: header}).BasicAuth()
	if scheme, bearer, _ := strings.Cut(header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		token = strings.TrimSpace(bearer)
	}
	// Compare the hashes of the tokens, so that the time of the comparison does not reveal the secret's length.
	presented := sha256.Sum256([]byte(token))
	matches := func(digest []byte) bool { return hmac.Equal(digest, presented[:]) }
	if w.Verifies() && !slices.ContainsFunc(w.keys, matches) {
		return errors.New("send this webhook's secret as a bearer token, or as the password of Basic authentication")
	}
	return nil
}
