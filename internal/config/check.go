package config

import (
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/internal/connect/secure"
)

var token = regexp.MustCompile(`^([!-~]([ -~]*[!-~])?)?$`)

const (
	tokenRule = "a token must be printable ASCII on one line, with no space at either end"
	tildeRule = "only a shell expands ~; write the whole path, or ${HOME}"
)

// NeedsToken reports whether the main listener (the address in Listen) must refuse every request that has no token.
// That is so when the address is not loopback, and neither auth.open nor tls.client_ca is set.
func (c *Config) NeedsToken() bool {
	return !secure.Loopback(c.Listen) && !c.Auth.Open && c.TLS.ClientCA == ""
}

// asksForToken reports whether the main listener refuses requests that have no token. It does so if NeedsToken is true,
// or if the operator has set auth.token.
func (c *Config) asksForToken() bool { return c.NeedsToken() || c.Auth.Token != "" }

// OwnCertificate reports whether the node generates its own TLS certificate for the main listener. A secondary does so
// if it listens beyond loopback, has no tls.cert, and has no proxy that handles TLS.
func (c *Config) OwnCertificate() bool {
	return c.Role == Secondary && !secure.Loopback(c.Listen) && c.TLS.Cert == "" && !c.TLS.Terminated
}

// require reports a problem with the key at path if ok is false.
func (l *loader) require(ok bool, path, format string, args ...any) {
	if !ok {
		l.fail(path, format, args...)
	}
}

func (l *loader) positive(path string, d time.Duration) {
	l.require(d > 0, path, "must be longer than 0")
}

// check reports the problems of a config. It also fills in the derived fields and remaining defaults of the
// destinations, sources and inbound webhooks.
func (l *loader) check(c *Config) {
	l.require(c.Name == "" || secure.ValidName(c.Name), "name", "%v", secure.ErrBadName)
	l.require(c.Log.Format == "text" || c.Log.Format == "json", "log.format", "want text or json")
	l.require(!strings.HasPrefix(c.DataDir, "~"), "data_dir", tildeRule)
	l.positive("loop.watch_every", c.Loop.WatchEvery)
	l.positive("loop.stall_after", c.Loop.StallAfter)
	l.checkListeners(c)
	l.checkSizes(c)
	l.require(c.Dedupe.TTL >= time.Millisecond, "dedupe.ttl", "must be at least 1ms")
	l.checkSharedInvites(c)
	if c.Dedupe.Redis != "" {
		l.checkRedisURL("dedupe.redis", c.Dedupe.Redis)
	}
	l.checkPair("dedupe.tls", c.Dedupe.TLS.Cert, c.Dedupe.TLS.Key)
	l.checkPacing("", c.Retry, c.Health)
	// Check the rest of the config only if the top-level settings are valid. Destinations inherit those settings, so a
	// problem in them would be reported again for each destination.
	if len(l.problems) == 0 {
		l.checkDestinations(c)
		l.checkRemote(c)
		l.checkSources(c)
		l.checkClientIDs(c)
		l.checkInbound(c)
		l.checkReplies(c)
	}
	if len(l.problems) == 0 {
		l.checkUnused(c)
	}
}

func (l *loader) checkListeners(c *Config) {
	l.checkServerTLS("tls", c.TLS.ServerTLS, c.OwnCertificate())
	l.checkServerTLS("admin.tls", c.Admin.TLS, false)
	l.require(token.MatchString(c.Auth.Token), "auth.token", tokenRule)
	l.checkAdminTokens(&c.Admin)
	for _, host := range c.Admin.Hosts {
		l.require(host != "" && !strings.ContainsAny(host, "/@* "), "admin.hosts",
			"want host names, with no scheme or wildcard")
	}

	listen := l.checkAddress("listen", c.Listen)
	admin := l.checkAddress("admin.listen", c.Admin.Listen)
	if !listen || !admin {
		return
	}
	l.require(c.Listen != c.Admin.Listen || strings.HasSuffix(c.Listen, ":0"), "admin.listen",
		"must differ from listen")

	const exposed = "%s is not a loopback address, so it needs %s or %s; " +
		"or set auth.open: true if the network is trusted"
	// A secondary may start with no token. The operator creates invites, which carry tokens, after the secondary has
	// started.
	listenIsSafe := c.Role == Secondary || !c.NeedsToken() || c.Auth.Token != ""
	l.require(listenIsSafe, "listen", exposed, c.Listen, "auth.token", "tls.client_ca")
	adminIsSafe := secure.Loopback(c.Admin.Listen) || c.Auth.Open || c.Admin.hasToken() || c.Admin.TLS.ClientCA != ""
	l.require(adminIsSafe, "admin.listen", exposed, c.Admin.Listen, "admin.token", "admin.tls.client_ca")
}

func (l *loader) checkAddress(path, address string) bool {
	host, port, err := net.SplitHostPort(address)
	ok := err == nil && validPort(port) && !strings.ContainsAny(host, "/@ ")
	l.require(ok, path, "want host:port, such as 127.0.0.1:7070")
	return ok
}

func validPort(port string) bool {
	_, err := strconv.ParseUint(port, 10, 16)
	return err == nil
}

func (l *loader) checkServerTLS(path string, t ServerTLS, ownCertificate bool) {
	l.checkPair(path, t.Cert, t.Key)
	l.require(t.ClientCA == "" || t.Cert != "" || ownCertificate, path+".client_ca",
		"needs %s.cert and %[1]s.key: relay can check clients only when it does TLS itself", path)
}

// checkPair checks that a certificate and its key are both given, or both left out.
func (l *loader) checkPair(path, cert, key string) {
	l.require(cert == "" || key != "", path+".cert", "needs key too")
	l.require(key == "" || cert != "", path+".key", "needs cert too")
}

func (l *loader) checkSizes(c *Config) {
	limits := c.Limits
	largest := max(limits.MessageBytes, limits.BatchBytes)
	l.require(c.Storage.MaxBytes >= 64*KiB, "storage.max_bytes", "must be at least 64KiB")
	l.require(c.Dedupe.MaxMemory > 0, "dedupe.max_memory", "must be more than 0")
	l.require(limits.MessageBytes > 0 && limits.MessageBytes <= 32*MiB, "limits.message_bytes",
		"must be from 1 to 32MiB")
	l.require(limits.BatchBytes > 0 && limits.BatchBytes <= GiB, "limits.batch_bytes", "must be from 1 to 1GiB")
	l.require(limits.InFlightBytes >= largest, "limits.in_flight_bytes",
		"must fit the largest request, which is %v", largest)
}

// checkPacing checks the settings for retries and for health checks. path is their parent section in the config, and is
// used in error messages.
func (l *loader) checkPacing(path string, r Retry, h Health) {
	l.positive(join(path, "retry.initial"), r.Initial)
	l.require(r.Max >= r.Initial, join(path, "retry.max"), "must be at least retry.initial, which is %v", r.Initial)
	l.require(r.Multiplier >= 1, join(path, "retry.multiplier"), "must be at least 1")
	l.require(r.Jitter <= 1, join(path, "retry.jitter"), "must be from 0 to 1")
	l.positive(join(path, "health.interval"), h.Interval)
	l.positive(join(path, "health.timeout"), h.Timeout)
}
