package intake

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
)

// Large messages and resends can take every link of a ring past its max_pending_bytes. Each relay would then wait
// for the next for ever. No fixed extra room rules that out, so the relays find the deadlock and end it.
//
// A full link's refusal ends with a list of tags: its own tag, and the tags in the last refusal that the link got.
// For example, a refuses with "(full links: A)", c then with "(full links: C A)", and b with "(full links: B C A)".
// When a's link gets that answer, it finds its own tag, so it waits for itself. It then takes one batch over its limit.

var fullLinks = regexp.MustCompile(`\(full links: ([0-9a-f]{8}(?: [0-9a-f]{8})*)\)`)

// A linkWait is what one link knows of the full links that it waits for.
type linkWait struct {
	mu         sync.Mutex
	tags       []string // the tags of those links, nearest first, without this link's own tag
	refusedAt  time.Time
	deadlocked bool // the link waits for itself, and has taken no batch over its limit since it found that out
}

// linkTag returns the name of one of this node's links in a list of full links.
func (in *Intake) linkTag(destination string) string {
	return fmt.Sprintf("%08x", uint32(in.Hop()^xxhash.Sum64String(destination)))
}

// LinkAnswered records the result of a batch that a destination has sent to another relay.
func (in *Intake) LinkAnswered(destination string, result error) {
	for _, l := range in.routes.Load().Limits {
		if l.Destination == destination {
			l.wait.note(in.linkTag(destination), result)
		}
	}
}

func (w *linkWait) note(ownTag string, result error) {
	var tags []string
	if result != nil {
		if match := fullLinks.FindStringSubmatch(result.Error()); match != nil {
			tags = strings.Fields(match[1])
		}
	}
	own := slices.Index(tags, ownTag)
	if own >= 0 {
		tags = tags[:own]
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.tags = tags[:min(len(tags), envelope.MaxHops)]
	w.refusedAt = time.Now()
	w.deadlocked = own >= 0
}

// refuse adds the list of full links to a refusal. It returns nil if the batch must pass, to end a deadlock.
func (w *linkWait) refuse(ownTag string, refusal error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	tags := []string{ownTag}
	if time.Since(w.refusedAt) < refusalStands { // After that, the link has stopped trying, as in a pause.
		if w.deadlocked {
			w.deadlocked = false
			return nil
		}
		tags = append(tags, w.tags...)
	}
	return fmt.Errorf("%w (full links: %s)", refusal, strings.Join(tags, " "))
}
