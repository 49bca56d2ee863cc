package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/inbound"
	"github.com/relay/relay/internal/connect/provider"
)

// Inbound is a path on the main listener that takes a provider's webhook calls, such as GitHub's, and makes messages of
// them.
type Inbound struct {
	Name string `key:"name"`
	// Topic is the topic of the messages. The default is Name. In it, {event} stands for the event's type.
	Topic    string   `key:"topic"`
	Provider string   `key:"provider"`
	Secrets  []string `key:"secrets,secret"`
	// IDHeader names the request header whose value becomes the message's id. By default the message gets the id that
	// the provider, such as GitHub, sends with each webhook call.
	IDHeader string `key:"id_header"`
	// Signature describes how the provider "hmac" signs.
	Signature Signature `key:"signature"`
}

// Signature has the fields of provider.Signature.
type Signature struct {
	Header    string `key:"header"`
	Algorithm string `key:"algorithm"`
	Encoding  string `key:"encoding"`
	Prefix    string `key:"prefix"`
}

// Options returns the options for inbound.New that the config alone decides.
func (in *Inbound) Options() inbound.Options {
	return inbound.Options{
		Name:      in.Name,
		Topic:     in.Topic,
		Provider:  in.Provider,
		Secrets:   in.Secrets,
		IDHeader:  in.IDHeader,
		Signature: provider.Signature(in.Signature),
	}
}

func (l *loader) checkInbound(c *Config) {
	names := map[string]bool{}
	for i := range c.Inbound {
		in := &c.Inbound[i]
		path := fmt.Sprintf("inbound[%d]", i)
		l.checkName("inbound webhook", path, in.Name, names)
		in.Topic = cmp.Or(in.Topic, in.Name)
		l.checkInboundTopic(c, path+".topic", in.Topic)
		l.checkProvider(path, in)

		unverified := in.Provider == inbound.None && len(in.Secrets) == 0
		l.require(!unverified || !c.asksForToken(), path+".secrets",
			"listen needs a token, so provider none needs a secret of its own")

		holdsSecret := slices.Contains([]string{"authorization", "cookie"}, strings.ToLower(in.IDHeader))
		validHeader := httpguts.ValidHeaderFieldName(in.IDHeader) && !holdsSecret
		l.require(in.IDHeader == "" || validHeader, path+".id_header",
			"want the name of a header that holds no secret, such as X-Request-Id")
	}
}

// checkInboundTopic checks the topic of an inbound webhook. If the topic depends on the event, no destination needs to
// take it, because the events are not known yet.
func (l *loader) checkInboundTopic(c *Config, path, topic string) {
	if strings.Contains(topic, inbound.EventMark) {
		err := envelope.CheckTopic(inbound.TopicOf(topic, inbound.UnknownEvent))
		l.require(err == nil, path, "%v", err)
	} else if topic != "" {
		l.checkProduced(c, path, topic, nil)
	}
}

func (l *loader) checkProvider(path string, in *Inbound) {
	if err := inbound.CheckProvider(in.Provider); err != nil {
		l.fail(path+".provider", "%v", err)
		return
	}
	if in.Provider != inbound.HMAC {
		l.require(in.Signature == Signature{}, path+".signature", "only the provider %s takes this key", inbound.HMAC)
	} else if _, err := provider.ForSignature(provider.Signature(in.Signature)); err != nil {
		l.fail(path+".signature", "%v", err)
		return
	}
	_, err := inbound.New(in.Options())
	l.require(err == nil, path+".secrets", "%v", err)
}

// completeProviderSecrets gives a webhook sink the secrets of the node's inbound webhooks, unless it has its own. Only
// the providers that sign a timestamp count.
func (l *loader) completeProviderSecrets(c *Config, path string, d *Destination) {
	if d.Kind != KindWebhook || d.Batch != nil || l.given(path+".provider_secrets") {
		return
	}
	for _, in := range c.Inbound {
		if p := provider.Named(in.Provider); p != nil && p.SignsTime() {
			d.ProviderSecrets = append(d.ProviderSecrets, in.Secrets...)
		}
	}
}
