// Package inbound verifies the webhook calls that other services make to relay, and turns each call into a message.
// Package provider knows how each service signs.
package inbound

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/connect/provider"
	"github.com/relay/relay/transport"
)

// These are the values of Options.Provider, besides the names in package provider.
const (
	// None is for senders that do not sign. Such a sender passes the secret itself, as a bearer token or a Basic
	// password.
	None = "none"
	// HMAC is for senders whose signature Options.Signature describes.
	HMAC = "hmac"
)

const (
	// EventMark stands for the type of the request's event, in Options.Topic.
	EventMark = "{event}"
	// UnknownEvent takes the place of an event's type that is missing, or that would not give a valid topic.
	UnknownEvent = "unknown"
)

// Options configure a webhook.
type Options struct {
	Name, Topic, Provider string
	Signature             provider.Signature // only for the provider HMAC
	Secrets               []string           // a request is accepted if it matches any one secret
	IDHeader              string             // the header with the message's id; if empty, the provider's id is used
	MaxBytes              int64              // the largest body
	Refusals              *Refusals          // records each refused request
}

// A Webhook verifies the requests that another service sends to one of relay's inbound URLs. It implements
// transport.Webhook, and is safe for concurrent use.
type Webhook struct {
	opts     Options
	provider *provider.Provider
	keys     [][]byte
}

// CheckProvider returns an error if name is not a known provider, such as "github". The error lists the known names.
func CheckProvider(name string) error {
	names := append(provider.Names(), HMAC, None)
	slices.Sort(names)
	if !slices.Contains(names, name) {
		return fmt.Errorf("want one of %s", strings.Join(names, ", "))
	}
	return nil
}

// New checks the provider and the secrets in opts, and returns a webhook that uses them.
func New(opts Options) (w *Webhook, err error) {
	w = &Webhook{opts: opts, provider: provider.Named(opts.Provider)}
	switch opts.Provider {
	case None:
		w.provider = &provider.Provider{Keys: tokenDigest, Event: provider.UsualEvent}
	case HMAC:
		w.provider, err = provider.ForSignature(opts.Signature)
	default:
		err = CheckProvider(opts.Provider)
	}
	if err != nil {
		return nil, err
	}

	if len(opts.Secrets) == 0 && opts.Provider != None {
		return nil, fmt.Errorf("give the secret with which %s signs", opts.Provider)
	}
	for i, secret := range opts.Secrets {
		keys, err := w.provider.Keys(secret)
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

// MaxBytes returns the size of the largest body that the webhook takes.
func (w *Webhook) MaxBytes() int64 { return w.opts.MaxBytes }

// Refused records that a request was answered with an error.
func (w *Webhook) Refused(status int, why error) { w.opts.Refusals.add(status, why) }

// Open verifies a request, and returns its message.
func (w *Webhook) Open(header http.Header, body []byte) (call transport.InboundCall, _ error) {
	if err := w.verify(header, body); err != nil {
		return call, err
	}
	if w.provider.Answer != nil {
		answer, isCheck := w.provider.Answer(body)
		call.Answer = new(string(answer))
		if isCheck {
			return call, nil
		}
	}

	header = header.Clone()
	header.Set(envelope.InboundHeader, w.opts.Name)
	header.Del(envelope.ProviderHeader)
	id := header.Get(w.opts.IDHeader)
	if w.opts.IDHeader == "" && w.provider.ID != nil {
		id = w.provider.ID(header, body)
		header.Set(envelope.ProviderHeader, w.opts.Provider)
	}
	call.Message = &envelope.Envelope{
		Topic:       w.topic(header, body),
		ID:          id,
		ContentType: header.Get("Content-Type"),
		Headers:     envelope.InboundHeaders(header),
		Data:        body,
	}
	return call, nil
}

func (w *Webhook) topic(header http.Header, body []byte) string {
	if !strings.Contains(w.opts.Topic, EventMark) {
		return w.opts.Topic
	}
	topic := TopicOf(w.opts.Topic, cmp.Or(w.provider.Event(header, body), UnknownEvent))
	if envelope.CheckTopic(topic) != nil {
		return TopicOf(w.opts.Topic, UnknownEvent)
	}
	return topic
}

// TopicOf returns a configured topic with the type of an event in place of EventMark.
func TopicOf(configured, event string) string {
	return strings.ReplaceAll(configured, EventMark, event[:min(len(event), envelope.MaxName+1)])
}

func (w *Webhook) verify(header http.Header, body []byte) error {
	if w.opts.Provider != None {
		return w.provider.Verify(w.keys, header, body)
	}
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

func tokenDigest(secret string) ([][]byte, error) {
	digest := sha256.Sum256([]byte(secret))
	return [][]byte{digest[:]}, nil
}
