package redisconn

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// None of these errors quotes the URL, because that could reveal a password. If a password has one unescaped character,
// the parser can take the rest of the password for any other part of the URL.
var (
	errScheme    = errors.New("a Redis URL starts with redis://, rediss://, redis+sentinel:// or redis+cluster://")
	errMalformed = errors.New("malformed Redis URL: check its hosts and ports, and percent-encode its password")
	errDatabase  = errors.New("the database in a Redis URL is a number, as in redis://host:6379/0, " +
		"and a Cluster has only 0")
	errMaster   = errors.New("a Sentinel URL names its master, as in redis+sentinel://host1,host2/master")
	errHosts    = errors.New("only redis+sentinel:// and redis+cluster:// take several hosts")
	errRepeated = errors.New("a Redis URL's query gives a parameter twice")
	errOption   = errors.New("a Redis URL's query takes only stream, maxlen, db, username, password, " +
		"sentinel_username, sentinel_password, dial_timeout, read_timeout and write_timeout")
)

// A Target is a parsed Redis URL.
type Target struct {
	Query url.Values
	// Overrides names the query parameters that replace a different value given elsewhere in the URL. For example, in
	// redis://host/1?db=2, the parameter "db" replaces the 1 in the path.
	Overrides []string

	tls     bool
	options redis.UniversalOptions
}

// Parse parses a Redis URL. The scheme is redis or rediss (TLS), optionally followed by +sentinel or +cluster.
func Parse(rawURL string) (*Target, error) {
	scheme, rest, ok := strings.Cut(rawURL, "://")
	base, mode, _ := strings.Cut(strings.ToLower(scheme), "+")
	if !ok || (base != "redis" && base != "rediss") || !slices.Contains([]string{"", "sentinel", "cluster"}, mode) {
		return nil, errScheme
	}
	hosts, rest := cutHosts(rest)
	u, err := url.Parse("redis://" + rest)
	if err != nil || u.Fragment != "" || strings.Contains(u.Path, "@") {
		return nil, errMalformed
	}
	t := &Target{tls: base == "rediss"}
	t.Query, err = url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errMalformed
	}
	t.options.IsClusterMode = mode == "cluster" // otherwise go-redis treats a single address as a plain server
	t.setCredentials(u.User)
	if err := cmp.Or(t.setHosts(hosts, mode), t.setPath(u.Path, mode), t.setOptions()); err != nil {
		return nil, err
	}
	return t, nil
}

// Stream returns the name of the Redis stream in a sink's URL, and the number of entries to which the stream is
// trimmed. maxLen is zero if the stream is not trimmed.
func (t *Target) Stream() (name string, maxLen uint64, err error) {
	name = t.Query.Get("stream")
	if name == "" {
		return "", 0, errors.New("name the stream, as in redis://host:6379/0?stream=inbox")
	}
	maxLen, err = strconv.ParseUint(cmp.Or(t.Query.Get("maxlen"), "0"), 10, 63)
	if err != nil {
		return "", 0, errors.New("maxlen must be a whole number, 0 or more")
	}
	return name, maxLen, nil
}

// Database returns the number of the Redis database that the URL selects.
func (t *Target) Database() int { return t.options.DB }

// Redact returns the part of a URL that is safe to show: its scheme and its hosts.
func Redact(rawURL string) string {
	if _, err := Parse(rawURL); err != nil {
		return "(hidden URL)"
	}
	scheme, rest, _ := strings.Cut(rawURL, "://")
	hosts, _ := cutHosts(rest)
	return scheme + "://" + hosts
}

// cutHosts takes the part of a URL after "://". It returns the comma-separated hosts, and the same text with the hosts
// replaced by the word "host". It is needed because net/url cannot parse a list of hosts.
func cutHosts(s string) (hosts, rest string) {
	end := strings.IndexAny(s+"/", "/?#")
	start := strings.LastIndexByte(s[:end], '@') + 1
	return s[start:end], s[:start] + "host" + s[end:]
}

func (t *Target) setHosts(hosts, mode string) error {
	defaultPort := "6379"
	if mode == "sentinel" {
		defaultPort = "26379"
	}
	for host := range strings.SplitSeq(hosts, ",") {
		u, err := url.Parse("http://" + host)
		if err != nil || u.Hostname() == "" {
			return errMalformed
		}
		port := cmp.Or(u.Port(), defaultPort)
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return errMalformed
		}
		t.options.Addrs = append(t.options.Addrs, net.JoinHostPort(strings.ToLower(u.Hostname()), port))
	}
	if mode == "" && len(t.options.Addrs) > 1 {
		return errHosts
	}
	return nil
}

func (t *Target) setPath(path, mode string) error {
	path = strings.Trim(path, "/")
	if mode == "sentinel" {
		t.options.MasterName, path, _ = strings.Cut(path, "/")
		if t.options.MasterName == "" {
			return errMaster
		}
	}
	db, err := strconv.ParseUint(cmp.Or(t.parameterOr("db", path), "0"), 10, 31)
	if err != nil || (mode == "cluster" && db != 0) {
		return errDatabase
	}
	t.options.DB = int(db)
	return nil
}

func (t *Target) setCredentials(user *url.Userinfo) {
	password, _ := user.Password()
	t.options.Username = t.parameterOr("username", user.Username())
	t.options.Password = t.parameterOr("password", password)
	t.options.SentinelUsername = t.Query.Get("sentinel_username")
	t.options.SentinelPassword = t.Query.Get("sentinel_password")
}

// parameterOr returns the value of the named query parameter. If the parameter is not set, it returns the second
// argument, which is the same setting as given in the URL's user part or path. If both are set and differ, the
// parameter's name is added to t.Overrides.
func (t *Target) parameterOr(name, other string) string {
	value := cmp.Or(t.Query.Get(name), other)
	if other != "" && value != other {
		t.Overrides = append(t.Overrides, name)
	}
	return value
}

func (t *Target) setOptions() (err error) {
	timeouts := map[string]*time.Duration{
		"dial_timeout":  &t.options.DialTimeout,
		"read_timeout":  &t.options.ReadTimeout,
		"write_timeout": &t.options.WriteTimeout,
	}
	others := []string{"stream", "maxlen", "db", "username", "password", "sentinel_username", "sentinel_password"}
	for name, values := range t.Query {
		if len(values) > 1 {
			return errRepeated
		}
		if timeout := timeouts[name]; timeout != nil {
			*timeout, err = time.ParseDuration(t.Query.Get(name))
			if err != nil || *timeout <= 0 {
				return fmt.Errorf("%s in a Redis URL is a duration, such as 5s", name)
			}
		} else if !slices.Contains(others, name) {
			return errOption
		}
	}
	return nil
}
