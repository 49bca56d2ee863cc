package config

import (
	"fmt"
	"iter"
	"reflect"
	"slices"
)

// Condition is a check, or a combination of checks. Exactly one field besides TLS is set.
type Condition struct {
	// HTTP is a URL that must answer a GET with 2xx.
	HTTP string `key:"http,secret"`
	// TCP is a host:port that must accept a connection.
	TCP   string          `key:"tcp"`
	Redis *RedisCondition `key:"redis"`
	// File is a path. The condition is true while a file exists at that path.
	File string `key:"file"`
	// Exec is a program and its arguments, which must exit with 0.
	Exec []string    `key:"exec"`
	All  []Condition `key:"all"`
	Any  []Condition `key:"any"`
	Not  *Condition  `key:"not"`

	// TLS applies to an HTTP or Redis check. By default it uses the destination's CA, certificate and key files.
	TLS ClientTLS `key:"tls"`
}

// RedisCondition is true when Key exists in the Redis at URL. If Equals is not nil, the key must also have that value.
type RedisCondition struct {
	URL    string  `key:"url,secret"`
	Key    string  `key:"key"`
	Equals *string `key:"equals"`
}

// URL returns the URL of an HTTP or Redis check. It returns "" for any other condition, and does not look at nested
// conditions.
func (c *Condition) URL() string {
	if c.Redis != nil {
		return c.Redis.URL
	}
	return c.HTTP
}

// Conditions yields each of d's conditions, including nested conditions, together with the condition's path in the
// config file, such as "send_when.all[0]".
func (d *Destination) Conditions() iter.Seq2[string, *Condition] {
	return func(yield func(string, *Condition) bool) {
		_ = d.SendWhen.walk("send_when", yield) && d.StopWhen.walk("stop_when", yield)
	}
}

func (c *Condition) walk(path string, yield func(string, *Condition) bool) bool {
	if c == nil {
		return true
	}
	more := yield(path, c) && c.Not.walk(path+".not", yield)
	for i := range c.All {
		more = more && c.All[i].walk(fmt.Sprintf("%s.all[%d]", path, i), yield)
	}
	for i := range c.Any {
		more = more && c.Any[i].walk(fmt.Sprintf("%s.any[%d]", path, i), yield)
	}
	return more
}

// checkCondition checks one condition, but not the conditions that are nested in it.
func (l *loader) checkCondition(path string, c *Condition, d *Destination) {
	isNoCheck := func(f field) bool { return f.value.IsZero() || f.key == "tls" }
	set := slices.DeleteFunc(fieldsOf(reflect.ValueOf(*c)), isNoCheck)
	if len(set) != 1 {
		l.fail(path,
			"want exactly one of http, tcp, redis, file, exec, all, any and not; combine checks with all or any")
		return
	}

	keyPath := join(path, set[0].key)
	switch set[0].key {
	case "http":
		var err error
		c.HTTP, err = requestURL(c.HTTP)
		if err != nil {
			l.fail(keyPath, "%v", err)
			return
		}
	case "tcp":
		l.checkAddress(keyPath, c.TCP)
	case "redis":
		l.checkRedisURL(keyPath+".url", c.Redis.URL)
		l.require(c.Redis.Key != "", keyPath+".key", "name the key to read")
	case "exec":
		l.require(len(c.Exec) > 0 && c.Exec[0] != "", keyPath, "want a program, and then its arguments")
	case "all", "any":
		l.require(len(c.All)+len(c.Any) > 0, keyPath, "want at least one check")
	}

	l.checkPair(path+".tls", c.TLS.Cert, c.TLS.Key)
	if usesTLS(c.URL()) {
		c.TLS.inherit(d.TLS)
	} else {
		l.require(c.TLS == ClientTLS{}, path+".tls", needsTLSURL)
	}
}
