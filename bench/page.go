package main

import (
	"fmt"
	"os"
	"strings"
)

// These lines mark the start and the end of the benchmark results in a Markdown page. The flag -page replaces the text
// between them.
const (
	pageOpening = "<!-- figures -->\n"
	pageClosing = "<!-- end of figures -->\n"
)

// A section is a group of rows in the table of results, with a heading.
type section struct {
	heading string
	rows    []row
}

// pageTables returns a short table for each section: medians, without ranges or targets.
func pageTables(sections []section) string {
	var text strings.Builder
	figureOf := func(m *measurement, f figure) string {
		if values := m.values(f); len(values) > 0 {
			return f.format(median(values))
		}
		return ""
	}
	for _, s := range sections {
		fmt.Fprintf(&text, "\n## %s\n\n|workload|relay|peer|ratio|\n|---|--:|--:|--:|\n", s.heading)
		for _, r := range s.rows {
			peer := figureOf(r.base, r.figure)
			if peer != "" && r.base.system != natsDefault {
				peer += " (" + strings.TrimPrefix(r.base.system, natsDefault+" ") + ")"
			}
			fmt.Fprintf(&text, "|%s|%s|%s|%s|\n", r.title, figureOf(r.subject, r.figure), peer, ratioCell(r))
		}
	}
	return strings.ReplaceAll(text.String(), " "+perSecond, "/s")
}

// readPage reads a Markdown page, and returns the text before and after the page's benchmark results.
func readPage(path string) (before, after string, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", "", err
	}
	before, rest, _ := strings.Cut(string(text), pageOpening)
	_, after, found := strings.Cut(rest, pageClosing)
	if !found {
		return "", "", fmt.Errorf("%s needs the lines %q and %q", path, pageOpening, pageClosing)
	}
	return before + pageOpening, "\n" + pageClosing + after, nil
}

func writePage(path, machine string, sections []section) error {
	before, after, err := readPage(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, []byte(before+"\n"+machine+"\n"+pageTables(sections)+after), 0o644)
}
