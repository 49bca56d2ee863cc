package config

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// read sets each config key from the first of these places that has the key: a flag, an environment variable, the
// config file. The later places are not read for that key. For example, if a variable gives a token, the config file's
// token_file need not exist.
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
		// A list of sections, such as destinations, cannot be set by an environment variable.
		isSectionList := f.value.Kind() == reflect.Slice && f.value.Type().Elem().Kind() == reflect.Struct
		switch flag := flags[path]; {
		case f.value.Kind() == reflect.Struct:
			l.readOutsideFile(f.value, path, flags)
		case flag.value != "":
			l.set(f, path, flag.name, scalar(flag.value))
		case !isSectionList:
			l.readVariable(f, path, "RELAY_"+strings.ToUpper(strings.ReplaceAll(path, ".", "_")))
		}
	}
}

// readVariable sets a key from its environment variable. An empty variable counts as unset, so that a script that
// leaves a variable blank cannot erase a token.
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

// readFile sets the keys that the file gives. It reads the destinations last, because their defaults come from the
// other keys.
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

// readDefaultDestination applies --to or --sink, or else RELAY_TO or RELAY_SINK. These replace the URL of the
// destination named "default", and leave its other settings as they are.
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
		const format = "sets the destination named %q, but %s has only others; " +
			"name one of them so, or set the URL there"
		l.failAt(where, "", format, DefaultName, l.src.File)
		return
	}
	c.Destinations[i].To = to
	c.Destinations[i].Sink = sink
	l.where[join(destinationPath(i), key)] = where
}
