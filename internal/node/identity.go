package node

import (
	"cmp"
	"crypto/rand"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

// identity returns the id under which a data directory answers on the link, its age, and the node's name:
// the configured one, or else one that was made for the directory. All are notes, which reach the
// disk no later than the first message.
func identity(j *journal.Journal, configured string) (self intake.Identity) {
	keep := func(key string, value func() string) string {
		if j.Note(key) == nil {
			j.SetNote(key, []byte(value()))
		}
		return string(j.Note(key))
	}
	random := func(length int) string { return strings.ToLower(rand.Text()[:length]) }
	self.ID = keep(notekey.ID, func() string {
		j.SetNote(notekey.Born, wire.Uints(nil, uint64(time.Now().UnixMilli())))
		return random(16)
	})
	born := wire.Reader{Rest: j.Note(notekey.Born)} // Format 1 has no such note, so its directories date from 1970.
	self.Born = time.UnixMilli(int64(born.Uint()))
	self.Name = configured
	if configured != "" {
		return self
	}
	self.Name = keep(notekey.Name, func() string {
		host, _ := os.Hostname()
		return cmp.Or(regexp.MustCompile(`[A-Za-z0-9_-]{1,63}`).FindString(host), "relay") + "-" + random(8)
	})
	return self
}
