package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileBytes = 1 << 20
	// maxNodes and maxDepth limit the size and depth of the YAML tree. Without limits a small file could make a huge
	// tree, because a YAML alias can be used many times, or can refer to a node that contains the alias.
	maxNodes = 200_000
	maxDepth = 64

	// While the file is parsed, these private-use characters replace the braces of ${VAR}. Inside [...] and {...},
	// YAML would otherwise read those braces as its own syntax.
	openBrace  = "\uE000"
	closeBrace = "\uE001"
)

var (
	variable  = regexp.MustCompile(`\$\{(\w+)\}`)
	reference = regexp.MustCompile(`\$\$\{|\$\{(\w+\})?`)
	braces    = strings.NewReplacer(openBrace, "{", closeBrace, "}")
)

// readText reads a text file of at most 1 MiB. It converts UTF-16 to UTF-8 if the file starts with a byte order mark.
func readText(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	decoded := transform.NewReader(f, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, maxFileBytes+1))
	if len(text) > maxFileBytes {
		return "", &os.PathError{Op: "read", Path: path, Err: errors.New("larger than 1 MiB")}
	}
	return string(text), err
}

// parseFile returns the config file's YAML tree, with each ${VAR} replaced by the variable's value. It returns nil if
// there is no file, if the file is empty, or if it has reported a problem with the file.
func (l *loader) parseFile() *yaml.Node {
	text := l.src.Text
	var err error
	if l.src.File != "" {
		text, err = readText(l.src.File)
	}
	if err != nil {
		l.failAt("", "", "config file: %v", err)
		return nil
	}
	root, err := parseYAML(variable.ReplaceAllString(text, "$$"+openBrace+"${1}"+closeBrace))
	if err != nil {
		l.failAt(l.src.File, "", "%v", err)
		return nil
	}
	if root == nil {
		return nil
	}

	before := len(l.problems)
	l.expand(root)
	// A variable that is not set leaves its value blank. Stop here, or the blank value would be reported as a second
	// problem.
	if len(l.problems) > before {
		return nil
	}
	return root
}

func parseYAML(text string) (root *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		switch err := decoder.Decode(&doc); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil && strings.Contains(err.Error(), "unknown anchor"):
			// Replace the YAML parser's error, because it quotes the value, which may be a secret.
			return nil, errors.New("a value starts with * but names no anchor; put it in quotes")
		case err != nil:
			return nil, fmt.Errorf("not valid YAML: %s%s", strings.TrimPrefix(err.Error(), "yaml: "), pasteHint(text))
		case isNull(doc.Content[0]):
			continue
		case root != nil:
			return nil, fmt.Errorf("line %d: a second YAML document starts here; remove the ---", doc.Line)
		}
		root = doc.Content[0]
		if budget := maxNodes; !followAliases(root, maxDepth, &budget) {
			return nil, errors.New("too large or too deeply nested, once its aliases are followed")
		}
	}
}

// pasteHint returns advice about the first tab indent, Markdown code fence or no-break space in text, or "" if there is
// none. These often get into text that is pasted from an editor or a web page, and the YAML parser's errors do not
// mention them.
func pasteHint(text string) string {
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimLeft(line, " ")
		switch {
		case strings.HasPrefix(line, "\t"):
			return fmt.Sprintf(" (line %d is indented with a tab; use spaces)", i+1)
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf(" (line %d is a Markdown fence; remove it)", i+1)
		case strings.Contains(line, "\u00a0"):
			return fmt.Sprintf(" (line %d has a no-break space; type a plain one)", i+1)
		}
	}
	return ""
}

// followAliases replaces each YAML alias under n with the node that the alias names. It returns false if the tree is
// too large. The argument "depth" limits the tree's levels, and "budget" limits its number of nodes.
func followAliases(n *yaml.Node, depth int, budget *int) bool {
	*budget--
	if *budget < 0 || depth == 0 {
		return false
	}
	for i, child := range n.Content {
		if child.Kind == yaml.AliasNode {
			n.Content[i] = child.Alias
		}
		if !followAliases(n.Content[i], depth-1, budget) {
			return false
		}
	}
	return true
}

// expand replaces ${VAR} in the values under root. The file has already been parsed, so a variable's value cannot
// change the file's structure.
func (l *loader) expand(root *yaml.Node) {
	// An alias puts the same node in several places, and the node must be expanded only once.
	seen := map[*yaml.Node]bool{}
	var walk func(n *yaml.Node, isKey bool)
	walk = func(n *yaml.Node, isKey bool) {
		if seen[n] {
			return
		}
		seen[n] = true
		if !strings.HasPrefix(n.ShortTag(), "!!") {
			l.failAt(l.line(n), "", "a value that starts with ! must be in quotes")
		}
		n.Value = braces.Replace(n.Value)
		if !isKey {
			n.Value = reference.ReplaceAllStringFunc(n.Value, func(ref string) string { return l.lookUp(n, ref) })
		}
		for i, child := range n.Content {
			walk(child, n.Kind == yaml.MappingNode && i%2 == 0)
		}
	}
	walk(root, false)
}

// lookUp returns the text that replaces ref, which is "${NAME}", the escape "$${", or an unfinished "${".
func (l *loader) lookUp(n *yaml.Node, ref string) string {
	switch ref {
	case "$${":
		return "${"
	case "${":
		l.failAt(l.line(n), "", "write a variable as ${NAME}, or $${ for the characters themselves")
		return ""
	}
	name := strings.Trim(ref, "${}")
	l.known = append(l.known, name)
	value, ok := l.env[name]
	if !ok {
		l.failAt(l.line(n), "", "the variable %s is not set", name)
	}
	return value
}

func (l *loader) line(n *yaml.Node) string {
	return fmt.Sprintf("%s: line %d", cmp.Or(l.src.File, "config"), n.Line)
}

func isNull(n *yaml.Node) bool { return n.Tag == "!!null" }

func scalar(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }

// sequence makes a YAML list of the items that are not blank.
func sequence(items []string) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, item := range items {
		item = strings.TrimSpace(item)
		if item != "" {
			list.Content = append(list.Content, scalar(item))
		}
	}
	return list
}
