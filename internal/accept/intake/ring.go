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

// Relays can forward to each other in a ring. Large messages and resends can take every link of the ring past its
// max_pending_bytes. Each relay would then wait for the next for ever. No fixed amount of extra room can prevent that,
// so the relays detect the deadlock and end it.
//
// Each link has a tag; see linkTag. When a relay refuses a batch because its own link is full, the error ends with a
// list of tags: that link's tag, and the tags in the last refusal that the link got. For example, relay a refuses with
// "(full links: A)", relay c then with "(full links: C A)", and relay b with "(full links: B C A)". When a's link gets
// that answer, it finds its own tag, so it is waiting for itself. It then takes one batch over its limit.

var fullLinks = regexp.MustCompile(`\(full links: ([0-9a-f]{8}(?: [0-9a-f]{8})*)\)`)

// A linkWait records which full links, on the relays further along, keep one of this node's links from sending. It is
// used to detect a deadlock in a ring of relays.
type linkWait struct {
	mu        sync.Mutex
	tags      []string // the linkTag of each full link that this link waits for, nearest first, without its own tag
	refusedAt time.Time
	// deadlocked is set if the link waits for itself through a ring of full links. It is cleared once the link has
	// taken one batch over its limit.
	deadlocked bool
}

// linkTag returns a short hash that identifies one of this node's links. A refusal lists the tags of the links that are
// full, so that relays in a ring can detect a deadlock.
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

// refuse returns the error refusal with the tags of the full links appended. If this link is in a deadlock, refuse
// returns nil instead, so that one batch passes the limit and ends the deadlock.
func (w *linkWait) refuse(ownTag string, refusal error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	tags := []string{ownTag}
	// An older refusal means that the link has stopped sending, for example because it is paused, so that refusal is
	// ignored.
	if time.Since(w.refusedAt) < refusalStands {
		if w.deadlocked {
			w.deadlocked = false
			return nil
		}
		tags = append(tags, w.tags...)
	}
	return fmt.Errorf("%w (full links: %s)", refusal, strings.Join(tags, " "))
}
