package config

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/connect/redisconn"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/internal/sink/webhook"
)

// This file finds the settings that have no effect. Such a setting is an error if someone may rely on it for safety,
// such as a limit on attempts or a certificate. Other unused settings give only a warning, so that different nodes can
// share one config template.

// unused adds a warning that the key at path has no effect, if the key was given and condition is true.
func (l *loader) unused(c *Config, condition bool, path, why string) {
	if condition && l.given(path) {
		c.warnUnused("%s has no effect: %s", path, why)
	}
}

func (c *Config) warnUnused(format string, args ...any) {
	c.Unused = append(c.Unused, fmt.Sprintf(format, args...))
}

// has reports whether the config has a destination of any of the given kinds.
func (c *Config) has(kinds ...Kind) bool {
	return slices.ContainsFunc(c.Destinations, func(d Destination) bool { return slices.Contains(kinds, d.Kind) })
}

func (c *Config) hasSink() bool {
	isSink := func(d Destination) bool { return d.Kind != KindRelay && d.Kind != KindSites }
	return slices.ContainsFunc(c.Destinations, isSink)
}

const onlyWebhooksCount = "only a webhook or an inbox counts a message's attempts, and not with batch; " +
	"other destinations retry until they deliver, so use stop_when or Relay-Expires-In to give up"

func (l *loader) checkUnused(c *Config) {
	l.require(c.Retry.MaxAttempts == 0 || c.has(KindWebhook, KindInbox), "retry.max_attempts", onlyWebhooksCount)
	l.unused(c, c.Heartbeat > 0 && !c.has(KindRelay), "heartbeat", "no destination is another relay")

	for _, key := range []string{"redis", "ttl", "group", "max_memory"} {
		sharesInvites := c.Auth.ShareInvites && (key == "redis" || key == "group")
		l.unused(c, !c.hasSink() && !sharesInvites, "dedupe."+key, "dedupe runs only on a node that has a sink")
	}
	l.unused(c, c.hasSink() && c.Dedupe.Redis != "", "dedupe.max_memory", "it bounds only the embedded store")
	l.unused(c, c.hasSink() && c.Dedupe.Redis == "", "dedupe.group", "nodes share a group only through dedupe.redis")
	l.unusedInRedisURL(c, "dedupe.redis", c.Dedupe.Redis, false)

	l.unused(c, c.Admin.hasToken(), "admin.hosts", "with an admin token, every Host is served")
	l.unused(c, c.Admin.TLS.Terminated, "admin.tls.terminated", "the admin listener has TLS only with admin.tls.cert")
	l.unused(c, c.TLS.Terminated && c.Role == Primary, "tls.terminated", "a primary has TLS only with tls.cert")
	l.unused(c, c.Auth.Open && secure.Loopback(c.Listen) && secure.Loopback(c.Admin.Listen), "auth.open",
		"both listeners are on loopback")

	l.misspeltVariables(c)
	l.require(!l.givesTLSFiles("dedupe") || usesTLS(c.Dedupe.Redis), "dedupe.tls",
		"needs a dedupe.redis that starts with rediss")

	trusts := usesTLS(c.Dedupe.Redis)
	for i := range c.Destinations {
		d := &c.Destinations[i]
		l.checkUnusedAt(c, destinationPath(i), d)
		trusts = trusts || d.verifiesChain() || d.conditionUsesTLS()
	}
	for i := range c.Sources {
		trusts = trusts || usesTLS(c.Sources[i].MQTT)
	}
	l.unused(c, !trusts, "tls.ca", "no server is checked against authorities; tls.client_ca is the key for clients")
}

// misspeltVariables warns about each RELAY_ variable whose name is very close to a known name. It ignores other RELAY_
// variables, which may belong to something else. For example, Kubernetes sets RELAY_PORT and RELAY_SERVICE_HOST for a
// service named relay.
func (l *loader) misspeltVariables(c *Config) {
	for _, name := range slices.Sorted(maps.Keys(l.env)) {
		if !strings.HasPrefix(name, "RELAY_") || l.env[name] == "" {
			continue
		}
		distance := func(known string) int { return levenshtein.ComputeDistance(name, known) }
		nearest := slices.MinFunc(l.known, func(a, b string) int { return distance(a) - distance(b) })
		if nearest != name && distance(nearest) <= len(nearest)/8 {
			c.warnUnused("%s has no effect: the nearest variable is %s", name, nearest)
		}
	}
}

// checkUnusedAt finds the unused settings of one destination.
func (l *loader) checkUnusedAt(c *Config, path string, d *Destination) {
	if d.Retry.MaxAttempts > 0 && (d.Kind != KindWebhook && d.Kind != KindInbox || d.Batch != nil) {
		l.require(!l.given(path+".retry.max_attempts"), path+".retry.max_attempts", onlyWebhooksCount)
		why := fmt.Sprintf("destination %s does not count attempts, and retries until it delivers", d.Name)
		l.unused(c, true, "retry.max_attempts", why)
	}

	c.warnOfLiteralPatterns(path+".topics", d.Topics)
	c.warnOfLiteralPatterns(path+".receive", d.Receive)

	encrypted := d.verifiesChain() || slices.ContainsFunc(d.To, usesTLS)
	l.require(!l.givesTLSFiles(path) || encrypted || d.conditionUsesTLS(), path+".tls", needsTLSURL)
	l.unused(c, encrypted && !d.verifiesChain() && !d.conditionUsesTLS(), path+".tls.ca",
		"the pin in the URL is the whole check")

	local := d.Kind == KindFile || d.Kind == KindStdout
	l.unused(c, local, path+".timeout", "a write to a file or stdout has no time limit")
	l.unused(c, local && d.Bandwidth > 0, path+".bandwidth", "a file or stdout is not on the wire; use rate")
	l.unused(c, (local || d.Kind == KindInbox) && d.SendWhen == nil && d.StopWhen == nil, path+".health",
		"the destination has nothing to check")

	l.unused(c, d.PreferFirst && len(d.Peers) == 1, path+".prefer_first", "to has only one address")

	ownTokens := d.Kind == KindRelay && !slices.ContainsFunc(d.Peers, func(p Peer) bool { return p.Token == d.Token })
	l.unused(c, ownTokens, path+".token", "each URL has a token of its own")

	u, err := url.Parse(d.Sink)
	hasUserPart := err == nil && u.User != nil
	if hasUserPart && (d.Headers["Authorization"] != "" || d.OAuth2 != nil) {
		c.warnUnused("%s.sink has a user part with no effect: token, headers or oauth2 set Authorization", path)
	}
	for _, rule := range d.Allow {
		method, _, _ := strings.Cut(rule, " ")
		knownMethod := rule == webhook.AllowHeaders || method == "*" || slices.Contains(envelope.Methods, method)
		if !knownMethod || strings.Contains(rule, "?") {
			c.warnUnused("%q in %s.allow has no effect: a rule matches a path without its query, and one of %s",
				rule, path, strings.Join(envelope.Methods, ", "))
		}
	}

	l.unusedInRedisURL(c, path+".sink", d.Sink, true)
	for key, condition := range d.Conditions() {
		if condition.Redis != nil {
			l.unusedInRedisURL(c, join(path, key)+".redis.url", condition.Redis.URL, false)
		}
	}
}

// warnOfLiteralPatterns warns of each topic pattern that was probably meant as an MQTT filter. Such a pattern is
// valid, but matches only a topic that has those very signs.
func (c *Config) warnOfLiteralPatterns(path string, patterns []string) {
	for _, pattern := range patterns {
		levels := strings.Split(pattern, "/")
		if slices.Contains(levels, "#") || slices.Contains(levels, "+") {
			c.warnUnused("the # or + of %q in %s is no wildcard: write * there", pattern, path)
		}
	}
}

// unusedInRedisURL warns about each parameter of the Redis URL raw that has no effect. isStream is true if the URL is
// that of a Redis stream sink, and false if it is for dedupe or a condition.
func (l *loader) unusedInRedisURL(c *Config, path, raw string, isStream bool) {
	target, err := redisconn.Parse(raw)
	if err != nil {
		return
	}
	note := func(condition bool, why string, parameters ...string) {
		for _, name := range parameters {
			if condition && target.Query.Has(name) {
				c.warnUnused("%s in %s has no effect: %s", name, path, why)
			}
		}
	}
	for _, name := range target.Overrides {
		c.warnUnused("%s gives %s twice, and only the one in its query has an effect", path, name)
	}
	note(!isStream, "only a sink has a stream", "stream", "maxlen")
	hasSentinel := strings.HasSuffix(schemeOf(raw), "+sentinel")
	note(!hasSentinel, "the URL names no Sentinel", "sentinel_username", "sentinel_password")
	isCluster := strings.HasSuffix(schemeOf(raw), "+cluster")
	note(isStream && !isCluster, "set the destination's timeout", "read_timeout", "write_timeout")
}
