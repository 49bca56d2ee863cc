package node

import (
	"cmp"
	"crypto/rand"
	"os"
	"regexp"
	"strings"

	"github.com/relay/relay/internal/journal"
)

// identity returns the id under which a data directory answers on the link, and the node's name:
// the configured one, or else one that was made for the directory. Both are notes, which reach the
// disk no later than the first message.
func identity(j *journal.Journal, configured string) (id, name string) {
	keep := func(key string, value func() string) string {
		if j.Note(key) == nil {
			j.SetNote(key, []byte(value()))
		}
		return string(j.Note(key))
	}
	random := func(length int) string { return strings.ToLower(rand.Text()[:length]) }
	id = keep("id", func() string { return random(16) })
	if configured != "" {
		return id, configured
	}
	return id, keep("name", func() string {
		host, _ := os.Hostname()
		return cmp.Or(regexp.MustCompile(`[A-Za-z0-9_-]{1,63}`).FindString(host), "relay") + "-" + random(8)
	})
}
