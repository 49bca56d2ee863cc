package config

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// SourceEntry is one entry under `sources`: a place that messages are taken from. Each kind of source has a section of
// its own keys, and only the section of the entry's Kind is set.
type SourceEntry struct {
	Name string `key:"name"`
	// Kind is the key that gives the source's address, such as "postgres". Load works it out.
	Kind SourceKind

	Outbox
	Broker
	Folder
}

// SourceKind says what a source takes its messages from.
type SourceKind string

// A sourceKind is what this package knows of one kind of source.
type sourceKind struct {
	kind SourceKind
	// section returns the part of an entry that has the kind's keys.
	section func(*SourceEntry) any
	// check fills in the defaults of an entry, and reports its problems.
	check    func(l *loader, c *Config, path string, s *SourceEntry)
	describe func(c *Config, s *SourceEntry, row func(label, value string))
	// shares lists the keys of other kinds that this kind takes too.
	shares []string
	// keepsItems is set if the source keeps each item until its message is settled.
	keepsItems bool
	// onlyTopic returns the topic of all the source's messages. It is nil if they may have any topic.
	onlyTopic func(*SourceEntry) string
}

// sourceKinds lists every kind of source.
var sourceKinds = []sourceKind{
	outboxKind,
	brokerKind,
	folderKind,
}

func (s *SourceEntry) kind() sourceKind {
	for _, k := range sourceKinds {
		if k.kind == s.Kind {
			return k
		}
	}
	return sourceKind{}
}

// KeepsItems reports whether the source keeps each item until its message is settled, as a table does.
func (s *SourceEntry) KeepsItems() bool { return s.kind().keepsItems }

func (l *loader) checkSources(c *Config) {
	names := map[string]bool{}
	for i := range c.Sources {
		s := &c.Sources[i]
		path := fmt.Sprintf("sources[%d]", i)
		s.Name = cmp.Or(s.Name, DefaultName)
		l.checkName("source", path, s.Name, names)
		l.resolveSource(path, s)
		if s.Kind != "" {
			l.refuseOtherSourceKeys(path, s)
			s.kind().check(l, c, path, s)
			l.refuseDropping(c, s)
		}
	}
}

// resolveSource sets s.Kind. It reports a problem, and leaves Kind empty, unless the entry has exactly one address.
func (l *loader) resolveSource(path string, s *SourceEntry) {
	var keys []string
	var given []SourceKind
	for _, k := range sourceKinds {
		keys = append(keys, string(k.kind))
		if l.given(join(path, string(k.kind))) {
			given = append(given, k.kind)
		}
	}
	if len(given) != 1 {
		l.fail(path, "want exactly one of these keys: %s", strings.Join(keys, ", "))
		return
	}
	s.Kind = given[0]
}

// refuseOtherSourceKeys reports a problem for each key of an entry that belongs to another kind of source.
func (l *loader) refuseOtherSourceKeys(path string, s *SourceEntry) {
	for _, other := range sourceKinds {
		if other.kind == s.Kind {
			continue
		}
		for _, f := range fieldsOf(reflect.ValueOf(other.section(s))) {
			key := join(path, f.key)
			isShared := slices.Contains(s.kind().shares, f.key)
			l.require(isShared || !l.given(key), key, "only a source with `%s` takes this key", other.kind)
		}
	}
}

func (c *Config) describeSources(b *strings.Builder, row func(label, value string)) {
	for i := range c.Sources {
		s := &c.Sources[i]
		fmt.Fprintf(b, "\nsource %s\n", s.Name)
		s.kind().describe(c, s, row)
		if c.Name == "" && s.KeepsItems() {
			row("warning", "the node has no name, so it will not start on a new data directory")
		}
	}
}
