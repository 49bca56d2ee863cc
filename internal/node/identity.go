package node

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

// identity returns the node's name, and the id and creation time of its data directory. Other relays recognise the
// directory by this id. If the config gives no name, the node generates a name from the host's name, such as
// "till-3-k4xq7m2a".
//
// Each generated value is saved as a note, a small key-value record in the journal. The note reaches the disk no later
// than the first message.
func identity(j *journal.Journal, configuredName string) intake.Identity {
	if j.Note(notekey.ID) == nil {
		j.SetNote(notekey.Born, wire.Uints(nil, uint64(time.Now().UnixMilli())))
		j.SetNote(notekey.ID, []byte(randomText(16)))
	}
	if configuredName == "" && j.Note(notekey.Name) == nil {
		j.SetNote(notekey.Name, []byte(makeName()))
	}

	// A data directory that was created in format 1 did not store its creation time. The time then reads as zero, which
	// is the year 1970.
	born := wire.Reader{Rest: j.Note(notekey.Born)}
	return intake.Identity{
		Name: cmp.Or(configuredName, string(j.Note(notekey.Name))),
		ID:   string(j.Note(notekey.ID)),
		Born: time.UnixMilli(int64(born.Uint())),
	}
}

// checkLastingName returns an error if a node has sources and a new data directory, and its config gives no name. A
// generated name would be lost with the directory. The node would then read the same rows or files again under a new
// origin, and dedupe would not recognise their messages as repeats.
func checkLastingName(j *journal.Journal, cfg *config.Config) error {
	keepsItems := func(s config.SourceEntry) bool { return s.KeepsItems() }
	if !slices.ContainsFunc(cfg.Sources, keepsItems) || cfg.Name != "" || j.Note(notekey.Name) != nil {
		return nil
	}
	return fmt.Errorf(
		"%w: a node with a table or a folder as a source needs a name: "+
			"set `name`, to the same value on every relay that reads them, "+
			"so that a message keeps its origin and its Idempotency-Key if this data directory is lost",
		ErrConfig,
	)
}

func makeName() string {
	host, _ := os.Hostname()
	host = regexp.MustCompile(`[A-Za-z0-9_-]{1,63}`).FindString(host)
	return cmp.Or(host, "relay") + "-" + randomText(8)
}

func randomText(length int) string { return strings.ToLower(rand.Text()[:length]) }
