//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// anchors returns the link anchors that GitHub generates for the headings of a Markdown page.
func anchors(page string) (all []string) {
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.+)$`).FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return all
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	readme := readFile(t, "../README.md")
	others := []string{"../README.md", "../CHANGELOG.md", "../examples/README.md", "../bench/README.md"}
	for _, path := range append(filesIn("../docs"), others...) {
		if filepath.Ext(path) != ".md" {
			continue
		}
		if page, ok := strings.CutPrefix(path, "../docs/"); ok {
			assert.True(t, strings.Contains(readme, "(docs/"+page+")"), "the README does not list %s", page)
		}
		for _, match := range link.FindAllStringSubmatch(readFile(t, path), -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			if _, err := os.Stat(target); assert.NoError(t, err, path) && match[2] != "" {
				assert.Contains(t, anchors(readFile(t, target)), match[2], "%s links to %s", path, target)
			}
		}
	}
}
