package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/relay/relay/internal/accept/inbound"
)

// Inbound is a path on the main listener that takes a provider's webhook calls, such as GitHub's, and makes messages of
// them.
type Inbound struct {
	Name string `key:"name"`
	// Topic is the topic of the messages. The default is Name.
	Topic    string   `key:"topic"`
	Provider string   `key:"provider"`
	Secrets  []string `key:"secrets,secret"`
	// IDHeader names the request header whose value becomes the message's id. By default the message gets the id that
	// the provider, such as GitHub, sends with each webhook call.
	IDHeader string `key:"id_header"`
}

// Options returns the options for inbound.New, without a logger.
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

		unverified := in.Provider == inbound.None && len(in.Secrets) == 0
		l.require(!unverified || !c.asksForToken(), path+".secrets",
			"listen needs a token, so provider none needs a secret of its own")

		holdsSecret := slices.Contains([]string{"authorization", "cookie"}, strings.ToLower(in.IDHeader))
		validHeader := httpguts.ValidHeaderFieldName(in.IDHeader) && !holdsSecret
		l.require(in.IDHeader == "" || validHeader, path+".id_header",
			"want the name of a header that holds no secret, such as X-Request-Id")
	}
}
