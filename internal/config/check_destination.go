package config

import (
	"fmt"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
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
		l.checkUnmetered(c, path, d)
		l.checkWhenFull(path, d)
		l.completeProviderSecrets(c, path, d)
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
		// The "receive" setting is checked last, after every destination's URLs have been parsed, because its check
		// compares destinations with each other.
		l.checkReceive(c, destinationPath(i), &c.Destinations[i])
	}
}

// checkName checks that the name of a destination, a source or an inbound webhook is valid and unique. The map "taken"
// is the set of names that are already in use, and checkName adds the new name to it. The argument "noun" is the word
// for the named thing in error messages, such as "source".
func (l *loader) checkName(noun, path, name string, taken map[string]bool) {
	l.require(destinationName.MatchString(name) && strings.Trim(name, ".") != "", path+".name",
		"want 1 to 64 letters, digits and . _ -, and not only dots")
	// Names are compared without case, because a name becomes part of file names, and some filesystems ignore case.
	folded := strings.ToLower(name)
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
	// An empty Kind means that the destination's URL is invalid. l.resolve has already reported that problem.
	case "":
	case KindWebhook:
		l.checkWebhook(path, &d.Webhook)
		l.checkHeaders(path, d)
		l.checkOAuth2(path, d)
		l.checkBatch(path, d)
	case KindInbox:
		l.checkInbox(path, d)
	case KindTable:
		l.checkTable(path, d)
	default:
		l.refuseForeignKeys(path, d)
	}
}

// refuseForeignKeys reports a problem for each webhook-only config key that is set on d, which is not a webhook. A key
// that is set to its default value is allowed, so that one config template can serve every kind of destination.
func (l *loader) refuseForeignKeys(path string, d *Destination) {
	allowed := new(Config).newDestination().Webhook
	if d.Kind == KindDir {
		allowed.ReplyTopic = d.ReplyTopic
	}
	l.refuseKeys(path, d.Webhook, allowed, "a webhook", d.Kind)
	l.require(d.Token == "" || d.Kind == KindRelay, path+".token", "only a relay, a webhook or an inbox takes a token")
}

// refuseKeys refuses config keys that do not apply to a destination of the given kind. It compares a section of the
// destination's config with that section's defaults, and reports a problem for each key that differs. For the error
// message, the argument "owner" names the kind of destination that the keys do apply to, such as "a webhook".
func (l *loader) refuseKeys(path string, section, defaults any, owner string, kind Kind) {
	others := fieldsOf(reflect.ValueOf(defaults))
	for i, f := range fieldsOf(reflect.ValueOf(section)) {
		// The values are compared as text, so that an empty list or map counts as equal to nil.
		isDefault := fmt.Sprintf("%q", f.value) == fmt.Sprintf("%q", others[i].value)
		l.require(isDefault, join(path, f.key), "only %s takes this key, and this is a %s destination", owner, kind)
	}
}

func (l *loader) checkLink(path string, d *Destination) {
	if d.Kind != KindRelay && d.Kind != KindSites && d.Kind != "" {
		l.refuseKeys(path, d.Link, new(Config).newDestination().Link, "another relay, with `to`,", d.Kind)
		return
	}
	switch {
	case d.Keep == KeepAll || d.Keep == KeepLatest:
	case d.Kind == KindSites:
		l.require(d.Keep == KeepState, path+".keep", "want %s, %s or %s", KeepAll, KeepLatest, KeepState)
	case d.Keep == KeepState:
		l.require(false, path+".keep", "%s is for a destination with `sites`; a link takes %s or %s",
			KeepState, KeepAll, KeepLatest)
	default:
		l.require(false, path+".keep", "want %s or %s", KeepAll, KeepLatest)
	}
	l.require(d.Carrier == CarrierStream || d.Carrier == CarrierPost, path+".carrier",
		"want %s or %s", CarrierStream, CarrierPost)
}

// checkProduced checks the topic of messages that the node creates itself, from a webhook's replies or from calls to an
// inbound webhook. The topic must be valid, and some destination must take it. The argument "from" is the webhook that
// replies, or nil. That webhook does not count as a destination for its own replies.
func (l *loader) checkProduced(c *Config, path, topic string, from *Destination) {
	if err := envelope.CheckTopic(topic); err != nil {
		l.fail(path, "%v", err)
		return
	}
	gets := func(d Destination) bool { return d.takes(topic) && (from == nil || d.Name != from.Name) }
	l.require(slices.ContainsFunc(c.Destinations, gets), path,
		"no destination would get %q; add it to the topics of one", topic)
}

func (l *loader) checkPatterns(path string, patterns []string) {
	for _, pattern := range patterns {
		l.require(envelope.CheckPattern(pattern) == nil, path,
			`want a list of patterns of printable text with no space at either end, such as ["orders.*", "alarm"]`)
	}
}
