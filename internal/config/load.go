package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Load reads and checks a configuration. Its error has a line for each problem, which names the
// key and where that was set.
func Load(src Source) (*Config, error) {
	l := newLoader(src)
	c := Default(src.Role)
	c.Listen = ""
	c.Admin.Listen = "" // they follow from the role, which may not be known yet
	for _, step := range []func(*Config){l.read, l.complete, l.check} {
		step(c)
		if len(l.problems) > 0 {
			return nil, errors.Join(l.problems...)
		}
	}
	return c, nil
}

// AddDestination adds a destination with default settings. It takes a sink's URL, or else the
// URLs of relays.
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

// A loader gathers the problems of one Load. It knows a key by its path, as in "destinations[0].retry.max".
type loader struct {
	src      Source
	env      map[string]string
	known    []string          // the variables that name a key, or that the file refers to
	where    map[string]string // for each key that was given: its line, variable or flag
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

func (l *loader) given(path string) bool { return l.where[path] != "" }

// fail reports a problem with a key, at the place where it, or the nearest key above it, was set.
func (l *loader) fail(path, format string, args ...any) {
	above := path
	for above != "" && !l.given(above) {
		above = above[:max(0, strings.LastIndexAny(above, ".["))]
	}
	l.failAt(l.where[above], path, format, args...)
}

func (l *loader) failAt(where, path, format string, args ...any) {
	parts := slices.DeleteFunc(
		[]string{where, path, fmt.Sprintf(format, args...)},
		func(s string) bool { return s == "" },
	)
	l.problems = append(l.problems, errors.New(strings.Join(parts, ": ")))
}

func destinationPath(i int) string { return fmt.Sprintf("destinations[%d]", i) }

// read takes the sources strongest first, and the first to give a key wins. So a secret's file
// need not exist when a variable replaces it.
func (l *loader) read(c *Config) {
	flags := l.src.Flags
	retry := ""
	if flags.Retry != nil {
		retry = strconv.FormatBool(*flags.Retry)
	}
	byPath := map[string]flag{
		"listen":        {"--listen", flags.Listen},
		"admin.listen":  {"--admin", flags.Admin},
		"data_dir":      {"--data-dir", flags.DataDir},
		"name":          {"--name", flags.Name},
		"retry.enabled": {"--retry", retry},
		"dedupe.redis":  {"--redis", flags.Redis},
		"log.format":    {"--log-format", flags.LogFormat},
		"log.level":     {"--log-level", flags.LogLevel},
	}
	l.readOutsideFile(reflect.ValueOf(c).Elem(), "", byPath)
	if root := l.parseFile(); root != nil {
		l.readFile(root, c)
	}
	l.readDefaultDestination(c)
}

type flag struct{ name, value string }

// readOutsideFile sets the keys of a section from flags and variables.
func (l *loader) readOutsideFile(section reflect.Value, path string, flags map[string]flag) {
	for _, f := range fieldsOf(section) {
		path := join(path, f.key)
		switch flag := flags[path]; {
		case f.value.Kind() == reflect.Struct:
			l.readOutsideFile(f.value, path, flags)
		case flag.value != "":
			l.set(f, path, flag.name, scalar(flag.value))
		case f.value.Kind() != reflect.Slice || f.value.Type().Elem().Kind() != reflect.Struct: // a list of sections has no variable
			l.readVariable(f, path, "RELAY_"+strings.ToUpper(strings.ReplaceAll(path, ".", "_")))
		}
	}
}

// readVariable sets a key from its variable. An empty variable counts as unset, so that one left
// blank by a script cannot erase a token.
func (l *loader) readVariable(f field, path, name string) {
	value := l.env[name]
	file := l.env[name+"_FILE"]
	l.known = append(l.known, name)
	if f.secret {
		l.known = append(l.known, name+"_FILE")
	}
	switch {
	case f.secret && file != "" && value != "":
		l.failAt(name, path, "%s_FILE is set too; keep one of them", name)
	case f.secret && file != "":
		l.setFromFile(f, path, name+"_FILE", scalar(file))
	case value != "" && f.value.Kind() == reflect.Slice:
		l.set(f, path, name, sequence(strings.Split(value, ",")))
	case value != "":
		l.set(f, path, name, scalar(value))
	}
}

// readFile leaves the destinations for last, because their defaults come from the other keys.
func (l *loader) readFile(root *yaml.Node, c *Config) {
	var list *yaml.Node
	var rest []entry
	for _, e := range l.entries(root, "") {
		if e.key.Value == "destinations" {
			list = e.value
		} else {
			rest = append(rest, e)
		}
	}
	l.decodeFields(rest, reflect.ValueOf(c).Elem(), "")
	l.fitRetry("retry", &c.Retry)
	if list == nil || isNull(list) {
		return
	}
	if list.Kind != yaml.SequenceNode {
		l.failAt(l.line(list), "destinations", `want a list: start each destination with "- "`)
		return
	}
	for i, item := range list.Content {
		d := c.newDestination()
		path := destinationPath(i)
		l.where[path] = l.line(item)
		l.decode(item, reflect.ValueOf(&d).Elem(), path)
		c.Destinations = append(c.Destinations, d)
	}
}

// readDefaultDestination applies --to or --sink, or else their variables. They replace the URL of
// the destination named "default" and leave its other settings.
func (l *loader) readDefaultDestination(c *Config) {
	to := l.src.Flags.To
	sink := l.src.Flags.Sink
	toWhere := "--to"
	sinkWhere := "--sink"
	if len(to) == 0 && sink == "" {
		l.readVariable(field{value: reflect.ValueOf(&to).Elem(), secret: true}, "to", "RELAY_TO")
		l.readVariable(field{value: reflect.ValueOf(&sink).Elem(), secret: true}, "sink", "RELAY_SINK")
		toWhere = l.where["to"]
		sinkWhere = l.where["sink"]
	}
	key := "to"
	where := toWhere
	switch {
	case len(to) == 0 && sink == "":
		return
	case len(to) > 0 && sink != "":
		l.failAt("", "", "give %s or %s, not both; a config file can list several destinations", toWhere, sinkWhere)
		return
	case sink != "":
		key = "sink"
		where = sinkWhere
	}
	if len(c.Destinations) == 0 {
		l.fitRetry("retry", &c.Retry)
		c.Destinations = append(c.Destinations, c.newDestination())
	}
	i := slices.IndexFunc(c.Destinations, func(d Destination) bool { return d.Name == DefaultName })
	if i < 0 {
		l.failAt(
			where,
			"",
			"sets the destination named %q, but %s has only others; name one of them so, or set the URL there",
			DefaultName,
			l.src.File,
		)
		return
	}
	c.Destinations[i].To = to
	c.Destinations[i].Sink = sink
	l.where[join(destinationPath(i), key)] = where
}

// complete fills in the settings that follow from others.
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
			l.fail(
				"data_dir",
				"%v; set data_dir, RELAY_DATA_DIR or --data-dir to a directory that survives a restart",
				err,
			)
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

// fitRetry adjusts a default or inherited delay to one that was set at path.
func (l *loader) fitRetry(path string, r *Retry) {
	if !l.given(path+".max") && !l.given("retry.max") {
		r.Max = max(r.Max, r.Initial)
	}
	if !l.given(path+".initial") && r.Max > 0 {
		r.Initial = min(r.Initial, r.Max)
	}
}
