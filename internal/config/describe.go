package config

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/connect/redisconn"
	"github.com/relay/relay/internal/connect/secure"
)

// Routing returns text for a person that says where the node listens and where each topic goes. The text contains no
// secret.
func (c *Config) Routing() string {
	var b strings.Builder
	row := func(label, value string) { fmt.Fprintf(&b, "  %-10s %s\n", label, value) }

	fmt.Fprintln(&b, strings.TrimSpace(string(c.Role)+" "+c.Name))
	row("listen", c.Listen)
	row("admin", c.Admin.Listen)
	if c.Admin.Remote != api.RemoteOff {
		row("remote", "head office may "+c.Admin.Remote)
	}
	row("data", c.DataDir)
	if c.hasSink() {
		row("dedupe", c.Dedupe.describe())
	}

	c.describeInbound(&b, row)
	c.describeSources(&b, row)

	for _, d := range c.Destinations {
		fmt.Fprintf(&b, "\ndestination %s\n", d.Name)
		row("topics", strings.Join(d.Topics, ", "))
		row(string(d.Kind), d.Target())
		if len(d.Receive) > 0 {
			row("receive", strings.Join(d.Receive, ", "))
		}
		if d.ReplyTopic != "" {
			row("replies", d.ReplyTopic)
		}
		if d.Batch != nil {
			row("batch", fmt.Sprintf("up to %d messages, as %s", d.Batch.Max, d.Batch.Format))
		}
		if d.OAuth2 != nil {
			row("oauth2", secure.Redact(d.OAuth2.TokenURL))
		}
		if d.SendWhen != nil {
			row("send when", d.SendWhen.describe())
		}
		if d.StopWhen != nil {
			row("stop when", d.StopWhen.describe())
		}
		if size, _, _ := d.Budget.Parts(); size > 0 {
			row("budget", string(d.Budget))
		}
		if len(d.Unmetered) > 0 {
			row("unmetered", strings.Join(d.Unmetered, ", "))
		}
		if d.WhenFull == DropOldest {
			row("when full", "drops its oldest messages")
		}
		if d.Keep == KeepLatest || d.Keep == KeepState {
			row("keep", d.Keep)
		}
		if !d.Retry.Enabled {
			row("retry", "off")
		}
	}
	if len(c.Unused) > 0 {
		fmt.Fprintf(&b, "\nunused settings\n  %s\n", strings.Join(c.Unused, "\n  "))
	}
	return b.String()
}

// Target says where the destination delivers, in text that contains no secret.
func (d *Destination) Target() string {
	switch d.Kind {
	case KindRelay:
		hosts := make([]string, len(d.Peers))
		for i, peer := range d.Peers {
			hosts[i] = secure.Redact(peer.URL)
		}
		return strings.Join(hosts, ", then ")
	case KindSites:
		return strings.Join(d.Sites, ", ")
	case KindWebhook:
		return secure.Redact(d.Sink)
	case KindInbox:
		return "/v1/inbox/" + d.Name
	case KindTable:
		return describeTable(d.Sink)
	case KindBroker:
		return redactBroker(d.Sink)
	case KindStream:
		return fmt.Sprintf("%q on %s", d.Stream, redisconn.Redact(d.Sink))
	}
	return cmp.Or(d.File, d.Folder, "standard output")
}

func (d Dedupe) describe() string {
	store := "embedded"
	if d.Redis != "" {
		store = redisconn.Redact(d.Redis)
	}
	return fmt.Sprintf("%s, for %v", store, d.TTL)
}

// describe returns a condition as one line of text. It leaves out a program's arguments and the value that a Redis key
// must equal, because either may be a secret.
func (c *Condition) describe() string {
	list := func(parts []Condition, word string) string {
		texts := make([]string, len(parts))
		for i := range parts {
			texts[i] = parts[i].describe()
		}
		return "(" + strings.Join(texts, word) + ")"
	}
	switch {
	case c.HTTP != "":
		return "http " + secure.Redact(c.HTTP)
	case c.TCP != "":
		return "tcp " + c.TCP
	case c.Redis != nil:
		return fmt.Sprintf("redis %q on %s", c.Redis.Key, redisconn.Redact(c.Redis.URL))
	case c.File != "":
		return "file " + c.File
	case c.Exec != nil:
		return "exec " + c.Exec[0]
	case c.Not != nil:
		return "not " + c.Not.describe()
	case c.All != nil:
		return list(c.All, " and ")
	}
	return list(c.Any, " or ")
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

func describeTable(url string) string {
	target, err := postgres.Parse(url)
	// The URL was valid when the config was loaded. So an error here means that a certificate file that the URL names
	// has been removed since then.
	if err != nil {
		return "a Postgres table"
	}
	return target.String()
}
