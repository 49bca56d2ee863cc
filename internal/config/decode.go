package config

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A field is one key of a config section, with the struct field that the key sets.
type field struct {
	key    string
	secret bool
	value  reflect.Value
}

// fieldsOf returns the keys of a section, which is a struct with `key` tags.
func fieldsOf(section reflect.Value) []field {
	var fields []field
	for _, f := range reflect.VisibleFields(section.Type()) {
		if key, option, _ := strings.Cut(f.Tag.Get("key"), ","); key != "" {
			fields = append(fields, field{key, option == "secret", section.FieldByIndex(f.Index)})
		}
	}
	return fields
}

func join(path, key string) string { return strings.TrimPrefix(path+"."+key, ".") }

type entry struct{ key, value *yaml.Node }

// entries returns a YAML mapping's keys and values. The keys that are written in the mapping come first. After them
// come the keys that YAML's merge key, "<<", brings in from other mappings.
func (l *loader) entries(n *yaml.Node, path string) []entry {
	if n.Kind != yaml.MappingNode {
		l.failAt(l.line(n), path, `want "key: value" pairs`)
		return nil
	}

	var own, merged []entry
	seen := map[string]*yaml.Node{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := pair[0]
		value := pair[1]
		switch first := seen[key.Value]; {
		case first != nil:
			l.failAt(l.line(key), path, "duplicate key %s, first set on line %d", quoteKey(key.Value), first.Line)
		case key.Tag == "!!merge" && value.Kind == yaml.SequenceNode:
			for _, source := range value.Content {
				merged = append(merged, l.entries(source, path)...)
			}
		case key.Tag == "!!merge":
			merged = append(merged, l.entries(value, path)...)
		default:
			own = append(own, entry{key, value})
		}
		seen[key.Value] = key
	}

	for _, e := range merged {
		if seen[e.key.Value] == nil {
			own = append(own, e)
			seen[e.key.Value] = e.key
		}
	}
	return own
}

// decodeFields stores YAML entries in the fields of section, which is a config struct. path is the section's path in
// the config. A key with no value leaves its field at the default.
func (l *loader) decodeFields(entries []entry, section reflect.Value, path string) {
	fields := fieldsOf(section)
	inFile := map[string]bool{}
	for _, e := range entries {
		name := e.key.Value
		where := l.line(e.key)
		i := slices.IndexFunc(fields, func(f field) bool { return name == f.key || f.secret && name == f.key+"_file" })
		if i < 0 {
			l.failAt(where, path,
				"unknown key %s; the nearest valid key is %q", quoteKey(name), nearestKey(name, section))
			continue
		}

		f := fields[i]
		switch path := join(path, f.key); {
		case isNull(e.value), f.secret && e.value.Kind == yaml.ScalarNode && e.value.Value == "":
			continue
		case inFile[f.key]:
			l.failAt(where, path, "give %s or %[1]s_file, not both", f.key)
		// A flag or a variable has already set the key, and overrides the file.
		case l.given(path):
		case name == f.key:
			l.set(f, path, where, e.value)
		default:
			l.setFromFile(f, path, where, e.value)
		}
		inFile[f.key] = true
	}
}

func (l *loader) set(f field, path, where string, n *yaml.Node) {
	l.where[path] = where
	if f.key == "exec" && n.Kind != yaml.SequenceNode {
		l.fail(path, "want a list such as [program, argument]; no shell is run")
		return
	}
	// A topic may have a comma, so "a, b" would be taken for one topic, which nobody sends.
	if slices.Contains([]string{"topics", "receive", "subscribe"}, f.key) && strings.Contains(n.Value, ",") {
		l.fail(path, `want a list of patterns, such as [a, b]; write one that has a comma as ["a,b"]`)
		return
	}
	l.decode(n, f.value, path)
}

// setFromFile sets the secret field f from the file whose path is in n. If f is a list, each line of the file is one
// item. If f is a map of headers, each line is "Name: value".
func (l *loader) setFromFile(f field, path, where string, n *yaml.Node) {
	text, err := readText(n.Value)
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		// The error must not show the path, because a user may have written the secret itself, and not a path, as the
		// value of a key such as token_file.
		err = pathErr.Err
	}
	lines := sequence(strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' }))
	switch kind := f.value.Kind(); {
	case err != nil:
		l.failAt(where, path+"_file", "cannot read the file: %v", err)
	case len(lines.Content) == 0:
		l.failAt(where, path+"_file", "the file is empty")
	case kind == reflect.Slice:
		l.set(f, path, where, lines)
	case kind == reflect.Map:
		l.set(f, path, where, headerLines(lines))
	case len(lines.Content) > 1:
		l.failAt(where, path+"_file", "the file has more than one line")
	default:
		l.set(f, path, where, lines.Content[0])
	}
}

func headerLines(lines *yaml.Node) *yaml.Node {
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	for _, line := range lines.Content {
		name, value, ok := strings.Cut(line.Value, ":")
		if !ok {
			// The line has no colon, so it is not a header. Give the header an empty name, which checkHeaders refuses
			// later. The error from checkHeaders does not quote the line, which may be a secret.
			name = ""
		}
		mapping.Content = append(mapping.Content, scalar(name), scalar(strings.TrimSpace(value)))
	}
	return mapping
}

func (l *loader) decode(n *yaml.Node, v reflect.Value, path string) {
	switch v.Kind() {
	case reflect.Struct:
		l.decodeFields(l.entries(n, path), v, path)
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		l.decode(n, v.Elem(), path)
	case reflect.Slice:
		items := n.Content
		if n.Kind != yaml.SequenceNode {
			// A list of one item may be written without brackets.
			items = []*yaml.Node{n}
		}
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		for i, item := range items {
			itemPath := fmt.Sprintf("%s[%d]", path, i)
			if item.Kind == yaml.MappingNode {
				l.where[itemPath] = l.line(item)
			}
			l.decode(item, v.Index(i), itemPath)
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for _, e := range l.entries(n, path) {
			value := reflect.New(v.Type().Elem()).Elem()
			l.decode(e.value, value, path)
			v.SetMapIndex(reflect.ValueOf(e.key.Value), value)
		}
	default:
		if n.Kind != yaml.ScalarNode {
			l.fail(path, "want a single value")
		} else if err := parseValue(n.Value, v); err != nil {
			l.fail(path, "%v", err)
		}
	}
}
