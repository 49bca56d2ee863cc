package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/relay/relay/internal/accept/inbound"
)

// Inbound is an address, on the main listener, for somebody else's webhook.
type Inbound struct {
	Name string `key:"name"`
	// Topic is that of its messages. Default: its name.
	Topic    string   `key:"topic"`
	Provider string   `key:"provider"`
	Secrets  []string `key:"secrets,secret"`
	// IDHeader holds a message's id. Empty, the default: the provider's own delivery id.
	IDHeader string `key:"id_header"`
}

// Options returns the webhook's options, less its logger.
func (in *Inbound) Options() inbound.Options {
	return inbound.Options{
		Name:     in.Name,
		Topic:    in.Topic,
		Provider: in.Provider,
		Secrets:  in.Secrets,
		IDHeader: in.IDHeader,
	}
}

func (l *loader) checkInbound(c *Config) {
	names := map[string]bool{}
	for i := range c.Inbound {
		in := &c.Inbound[i]
		path := fmt.Sprintf("inbound[%d]", i)
		l.checkName("inbound webhook", path, in.Name, names)
		in.Topic = cmp.Or(in.Topic, in.Name)
		if in.Topic != "" {
			l.checkProduced(c, path+".topic", in.Topic, nil)
		}
		if err := inbound.CheckProvider(in.Provider); err != nil {
			l.fail(path+".provider", "%v", err)
		} else if _, err := inbound.New(in.Options()); err != nil {
			l.fail(path+".secrets", "%v", err)
		}
		l.require(
			in.Provider != inbound.None || len(in.Secrets) > 0 || !c.NeedsToken() && c.Auth.Token == "",
			path+".secrets",
			"listen needs a token, so provider none needs a secret of its own",
		)
		l.require(
			in.IDHeader == "" ||
				httpguts.ValidHeaderFieldName(in.IDHeader) &&
					!slices.Contains([]string{"authorization", "cookie"}, strings.ToLower(in.IDHeader)),
			path+".id_header",
			"want the name of a header that holds no secret, such as X-Request-Id",
		)
	}
}

func (c *Config) describeInbound(b *strings.Builder, row func(label, value string)) {
	for _, in := range c.Inbound {
		fmt.Fprintf(b, "\ninbound %s\n", in.Name)
		row("path", "/v1/inbound/"+in.Name)
		row("provider", in.Provider)
		row("topic", in.Topic)
		if c.TLS.ClientCA != "" {
			row("warning", "tls.client_ca shuts out any provider that has no client certificate from it")
		}
	}
}
