package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// Source holds the inputs from which Load builds a Config: the role, the file, the environment and the flags.
type Source struct {
	// Role is the role of the command that was run. If it is empty, the role in the config file applies. If the file
	// has no role either, a node that has a destination with "to" is a primary, and any other node is a secondary.
	Role Role
	// File is the YAML file's path, or "" if there is no file.
	File string
	// Text, if set, is the YAML itself. File must then be empty.
	Text string
	// Env is the environment, as os.Environ gives it.
	Env   []string
	Flags Flags
}

// Flags are the settings that the command line can give. A field with its zero value means that the flag was not given.
type Flags struct {
	To        []string
	Sink      string
	Listen    string
	Admin     string
	DataDir   string
	Name      string
	Retry     *bool
	Redis     string
	LogFormat string
	LogLevel  string
}

// Load reads and checks a config. Its error has one line for each problem. The line names the key, and the place where
// the key was set.
func Load(src Source) (*Config, error) {
	l := newLoader(src)
	c := Default(src.Role)
	// Clear the default addresses, because they depend on the role, and the config file may still set the role.
	// l.complete fills them in later.
	c.Listen = ""
	c.Admin.Listen = ""
	for _, step := range []func(*Config){l.read, l.complete, l.check} {
		step(c)
		if len(l.problems) > 0 {
			return nil, errors.Join(l.problems...)
		}
	}
	return c, nil
}

// AddDestination adds a destination with default settings. Pass either the URL of a sink or the URLs of other relays,
// but not both.
func (c *Config) AddDestination(name, sink string, to ...string) error {
	d := c.newDestination()
	d.Name = name
	d.Sink = sink
	d.To = to
	l := newLoader(Source{})
	l.resolve(destinationPath(len(c.Destinations)), &d)
	if len(l.problems) > 0 {
		return errors.Join(l.problems...)
	}
	c.Destinations = append(c.Destinations, d)
	return nil
}

// A loader holds the state of one call of Load, and collects its problems. It names each key by a path, such as
// "destinations[0].retry.max".
type loader struct {
	src   Source
	env   map[string]string
	known []string // the environment variables that set a key, or that the file refers to
	// where maps the path of each config key that was set to the place that set it: a line of the file, a variable or a
	// flag.
	where    map[string]string
	problems []error
}

func newLoader(src Source) *loader {
	l := &loader{src: src, env: map[string]string{}, where: map[string]string{}}
	for _, entry := range src.Env {
		name, value, _ := strings.Cut(entry, "=")
		l.env[name] = value
	}
	return l
}

// given reports whether the file, a variable or a flag has set the key at path.
func (l *loader) given(path string) bool { return l.where[path] != "" }

// fail reports a problem with the config key at path, and names the line, variable or flag that set the key. If the key
// was not set, fail names the place where the nearest enclosing section was set.
func (l *loader) fail(path, format string, args ...any) {
	above := path
	for above != "" && !l.given(above) {
		above = above[:max(0, strings.LastIndexAny(above, ".["))]
	}
	l.failAt(l.where[above], path, format, args...)
}

func (l *loader) failAt(where, path, format string, args ...any) {
	parts := []string{where, path, fmt.Sprintf(format, args...)}
	parts = slices.DeleteFunc(parts, func(s string) bool { return s == "" })
	l.problems = append(l.problems, errors.New(strings.Join(parts, ": ")))
}

func destinationPath(i int) string { return fmt.Sprintf("destinations[%d]", i) }

// complete fills in the defaults that depend on other settings.
func (l *loader) complete(c *Config) {
	if l.src.Role != "" && c.Role != l.src.Role {
		l.fail("role", "this config is not for a %s; run it under its own role, or remove the key", l.src.Role)
	}
	c.Role = cmp.Or(c.Role, likelyRole(c.Destinations))
	if c.Role != Primary && c.Role != Secondary {
		l.fail("role", "want primary or secondary")
		return
	}
	listen, admin := c.Role.addresses()
	c.Listen = cmp.Or(c.Listen, listen)
	c.Admin.Listen = cmp.Or(c.Admin.Listen, admin)

	if c.DataDir == "" {
		var err error
		c.DataDir, err = defaultDataDir(c.Role, l.env)
		if err != nil {
			l.fail("data_dir",
				"%v; set data_dir, RELAY_DATA_DIR or --data-dir to a directory that survives a restart", err)
		}
	}
	c.Auth.InvitesFile = cmp.Or(c.Auth.InvitesFile, filepath.Join(c.DataDir, "invites"))
	if usesTLS(c.Dedupe.Redis) {
		c.Dedupe.TLS.inherit(ClientTLS{CA: c.TLS.CA})
	}
	if !l.given("limits.in_flight_bytes") {
		c.Limits.InFlightBytes = max(c.Limits.InFlightBytes, 2*c.Limits.BatchBytes)
	}
}

func likelyRole(destinations []Destination) Role {
	if slices.ContainsFunc(destinations, func(d Destination) bool { return len(d.To) > 0 }) {
		return Primary
	}
	return Secondary
}

// fitRetry keeps retry.initial at or below retry.max when the user has set only one of them at path. For example,
// "initial: 1m" raises the default max from 30 s to 1 min, and "max: 500ms" lowers the default initial from 1 s to 500
// ms.
func (l *loader) fitRetry(path string, r *Retry) {
	if !l.given(path+".max") && !l.given("retry.max") {
		r.Max = max(r.Max, r.Initial)
	}
	if !l.given(path+".initial") && r.Max > 0 {
		r.Initial = min(r.Initial, r.Max)
	}
}
