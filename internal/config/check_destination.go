package config

import (
	"fmt"
	"net/http"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink/webhook"
)

var (
	destinationName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)
	allowRule       = regexp.MustCompile(`^([A-Z]+|\*) /\S*$`)
)

func (l *loader) checkDestinations(c *Config) {
	if len(c.Destinations) == 0 {
		l.failAt(l.src.File, "", "no destination: give --to URL or --sink URL, or list destinations in a config file")
	}
	names := map[string]bool{}
	files := map[string]bool{}
	for i := range c.Destinations {
		d := &c.Destinations[i]
		path := destinationPath(i)
		l.checkDestination(path, d)
		l.checkInboxAccess(c, path, d)
		if d.Kind == KindSites {
			l.checkSites(c, path, d)
		}

		l.checkName("destination", path, d.Name, names)
		if file, err := filepath.Abs(d.File); d.File != "" && err == nil {
			l.require(!files[file], path+".sink", "another destination writes to this file")
			files[file] = true
		}
	}
	for i := range c.Destinations {
		l.checkReceive(c, destinationPath(i), &c.Destinations[i])
	}
}

// checkName checks the name of one item of a list, and adds it to those that are taken.
func (l *loader) checkName(noun, path, name string, taken map[string]bool) {
	l.require(destinationName.MatchString(name) && strings.Trim(name, ".") != "", path+".name",
		"want 1 to 64 letters, digits and . _ -, and not only dots")
	folded := strings.ToLower(name) // a name becomes part of file names, and some filesystems ignore case
	l.require(!taken[folded], path+".name", "another %s is named %s; give each its own name", noun, quoteKey(name))
	taken[folded] = true
}

func (l *loader) checkDestination(path string, d *Destination) {
	l.require(len(d.Topics) > 0, path+".topics", "an empty list takes nothing; leave the key out to take every topic")
	l.checkPatterns(path+".topics", d.Topics)
	l.fitRetry(path+".retry", &d.Retry)
	l.checkPacing(path, d.Retry, d.Health)
	l.positive(path+".timeout", d.Timeout)
	l.checkPair(path+".tls", d.TLS.Cert, d.TLS.Key)
	l.require(token.MatchString(d.Token), path+".token", tokenRule)
	for key, condition := range d.Conditions() {
		l.checkCondition(join(path, key), condition, d)
	}

	l.resolve(path, d)
	l.checkLink(path, d)
	switch d.Kind {
	case "": // its URL has been reported
	case KindWebhook:
		l.checkWebhook(path, &d.Webhook)
		l.checkHeaders(path, d)
		l.checkOAuth2(path, d)
	case KindInbox:
		l.checkInbox(path, d)
	case KindTable:
		l.checkTable(path, d)
	default:
		l.refuseForeignKeys(path, d)
	}
}

// refuseForeignKeys reports keys that would have no effect on d, which is not a webhook. A key that
// only spells out its default passes, so that one template can serve every kind.
func (l *loader) refuseForeignKeys(path string, d *Destination) {
	l.refuseKeys(path, d.Webhook, new(Config).newDestination().Webhook, "a webhook", d.Kind)
	l.require(d.Token == "" || d.Kind == KindRelay, path+".token", "only a relay, a webhook or an inbox takes a token")
}

func (l *loader) refuseKeys(path string, section, defaults any, owner string, kind Kind) {
	others := fieldsOf(reflect.ValueOf(defaults))
	for i, f := range fieldsOf(reflect.ValueOf(section)) {
		// Printed, an empty list or map equals a nil one.
		l.require(
			fmt.Sprintf("%q", f.value) == fmt.Sprintf("%q", others[i].value),
			join(path, f.key),
			"only %s takes this key, and this is a %s destination",
			owner,
			kind,
		)
	}
}

func (l *loader) checkLink(path string, d *Destination) {
	if d.Kind != KindRelay && d.Kind != KindSites && d.Kind != "" {
		l.refuseKeys(path, d.Link, new(Config).newDestination().Link, "another relay, with `to`,", d.Kind)
		return
	}
	l.require(d.Keep == KeepAll || d.Keep == KeepLatest, path+".keep", "want %s or %s", KeepAll, KeepLatest)
	l.require(
		d.Carrier == CarrierStream || d.Carrier == CarrierPost,
		path+".carrier",
		"want %s or %s",
		CarrierStream,
		CarrierPost,
	)
}

func (l *loader) checkWebhook(path string, w *Webhook) {
	l.checkLeasing(path, w, 4096)
	for _, status := range w.SuccessOn {
		l.require(status >= 200 && status <= 599, path+".success_on", "want HTTP statuses from 200 to 599")
	}
	succeeds := func(status int) bool { return slices.Contains(w.SuccessOn, status) }
	if !l.given(path + ".dead_on") {
		w.DeadOn = slices.DeleteFunc(w.DeadOn, succeeds)
	}
	for _, status := range w.DeadOn {
		l.require(status >= 300 && status <= 599, path+".dead_on", "want HTTP statuses from 300 to 599")
		l.require(!succeeds(status), path+".dead_on", "%d is in success_on too", status)
	}
	for _, rule := range w.Allow {
		l.require(
			rule == webhook.AllowHeaders || allowRule.MatchString(rule),
			path+".allow",
			`want a method and a path, such as "PUT /orders/*", or %q`,
			webhook.AllowHeaders,
		)
	}
	for _, secret := range w.SigningSecrets {
		err := webhook.CheckSigningSecret(secret)
		l.require(err == nil, path+".signing_secrets", "%v", err)
	}
}

// checkHeaders also puts the names in canonical form, and adds the token.
func (l *loader) checkHeaders(path string, d *Destination) {
	headers := map[string]string{}
	if d.Token != "" {
		headers["Authorization"] = "Bearer " + d.Token
	}
	for name, value := range d.Headers {
		name = http.CanonicalHeaderKey(name)
		if err := webhook.CheckHeader(name, value); err != nil {
			l.fail(path+".headers", "%v", err)
		} else if _, twice := headers[name]; twice {
			l.fail(path+".headers", "%s is set twice (token sets Authorization)", name)
		}
		headers[name] = value
	}
	d.Headers = headers
}

// takes reports whether a destination takes a topic.
func (d *Destination) takes(topic string) bool {
	return envelope.MatchAny(d.Topics, topic)
}

// checkProduced checks a topic on which the node makes messages by itself.
func (l *loader) checkProduced(c *Config, path, topic string, from *Destination) {
	if err := envelope.CheckTopic(topic); err != nil {
		l.fail(path, "%v", err)
		return
	}
	taken := slices.ContainsFunc(
		c.Destinations,
		func(d Destination) bool { return d.takes(topic) && (from == nil || d.Name != from.Name) },
	)
	l.require(taken, path, "no destination would get %q; add it to the topics of one", topic)
}
