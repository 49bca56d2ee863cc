package config

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"github.com/relay/relay/internal/connect/redisconn"
	"github.com/relay/relay/internal/connect/secure"
)

// Routing describes, for people, where the node listens and where each topic goes. It holds no secret.
func (c *Config) Routing() string {
	var b strings.Builder
	row := func(label, value string) { fmt.Fprintf(&b, "  %-10s %s\n", label, value) }

	fmt.Fprintln(&b, strings.TrimSpace(string(c.Role)+" "+c.Name))
	row("listen", c.Listen)
	row("admin", c.Admin.Listen)
	row("data", c.DataDir)
	if c.hasSink() {
		row("dedupe", c.Dedupe.describe())
	}
	c.describeInbound(&b, row)
	for _, s := range c.Sources {
		fmt.Fprintf(&b, "\nsource %s\n", s.Name)
		row("postgres", describeTable(s.Postgres))
	}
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
		if d.Keep == KeepLatest {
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

// Target says where the destination delivers. It holds no secret.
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
	case KindStream:
		return fmt.Sprintf("%q on %s", d.Stream, redisconn.Redact(d.Sink))
	}
	return cmp.Or(d.File, "standard output")
}

func (d Dedupe) describe() string {
	store := "embedded"
	if d.Redis != "" {
		store = redisconn.Redact(d.Redis)
	}
	return fmt.Sprintf("%s, for %v", store, d.TTL)
}

// describe leaves out a program's arguments and the value that a key must equal: either may be a secret.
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

// RestartOnly names the keys that differ between the running config and the next one, and that
// a reload cannot change.
func RestartOnly(running, next *Config) []string {
	var changed []string
	note := func(key string, differs bool) {
		if differs {
			changed = append(changed, key)
		}
	}
	section := func(path string, a, b any) {
		others := fieldsOf(reflect.ValueOf(b))
		for i, f := range fieldsOf(reflect.ValueOf(a)) {
			note(join(path, f.key), !f.value.Equal(others[i].value))
		}
	}
	note("role", running.Role != next.Role)
	note("name", running.Name != next.Name)
	note("listen", running.Listen != next.Listen)
	note("admin.listen", running.Admin.Listen != next.Admin.Listen)
	note("data_dir", running.DataDir != next.DataDir)
	// Its default moves with data_dir, which has then been named.
	note("auth.invites_file", running.Auth.InvitesFile != next.Auth.InvitesFile && running.DataDir == next.DataDir)
	note("tls.cert", (running.TLS.Cert == "") != (next.TLS.Cert == ""))
	note("tls.terminated", running.TLS.Terminated != next.TLS.Terminated)
	note("admin.tls.cert", (running.Admin.TLS.Cert == "") != (next.Admin.TLS.Cert == ""))
	// Connections that are already open would escape a new client_ca.
	note("tls.client_ca", (running.TLS.ClientCA == "") != (next.TLS.ClientCA == ""))
	note("admin.tls.client_ca", (running.Admin.TLS.ClientCA == "") != (next.Admin.TLS.ClientCA == ""))
	note("log.format", running.Log.Format != next.Log.Format)
	section("dedupe", running.Dedupe, next.Dedupe)
	section("limits", running.Limits, next.Limits)
	section("loop", running.Loop, next.Loop)
	return changed
}
