package intake

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/storage"
)

// Relays can forward to each other in a ring. Every relay of the ring can become full, by its max_pending_bytes or by
// its storage. Each would then wait for the next for ever. Keeping some room for messages that pass through does not
// prevent that, because relays outside the ring can fill that room too. So the relays detect the deadlock and end it.
//
// Each link has a tag; see linkTag. When a relay is full, its refusal ends with a list of tags: its own link's tag, and
// the tags in the last refusal that the link got. For example, relay a refuses with "(full links: A)", relay c then
// with "(full links: C A)", and relay b with "(full links: B C A)". When a's link gets that answer, it finds its own
// tag, so it is waiting for itself through b and c.
//
// Relay a then gives more room to batches from b and c, and to no other sender:
//   - They may take the link to twice its max_pending_bytes. Beyond that, one batch passes for each such answer.
//   - They may use storage that all other messages must leave free; see storage.Dir.AdmitFromLink.
//
// A failed health check of a full relay has the same list. A link that finds its own tag there sends anyway.

var fullLinks = regexp.MustCompile(`\(full links: ([0-9a-f]{10}(?: [0-9a-f]{10})*)\)`)

// relayTag returns the six hex digits that begin the tag of each of a relay's links. A tag identifies a link in the
// refusals of full relays. The argument identifies the relay; see Intake.Hop.
func relayTag(hop uint64) string { return fmt.Sprintf("%06x", hop>>40) }

// linkTag returns the tag of one of this node's links: ten hex digits that identify the link in the refusals of full
// relays.
func (in *Intake) linkTag(destination string) string {
	return fmt.Sprintf("%s%04x", relayTag(in.Hop()), uint16(xxhash.Sum64String(destination)))
}

// withTags adds the tags (ids) of some full links to the end of an error's text, in the form "(full links: ...)".
func withTags(refusal error, tags []string) error {
	if len(tags) == 0 {
		return refusal
	}
	return fmt.Errorf("%w (full links: %s)", refusal, strings.Join(tags[:min(len(tags), envelope.MaxHops)], " "))
}

// A linkWait is what a link has learnt from the last refusal that it got from a full relay.
type linkWait struct {
	// tags has the ids of the full links that this link waits for, nearest first. This link's own id is left out.
	tags   []string
	inRing bool // set if the refusal listed this link too, so that the link waits for itself
	at     time.Time

	moved  bool // set if the receiver has taken a batch of this link since the refusal
	passed bool // set if a batch was allowed to exceed this link's max_pending_bytes since the refusal
}

// waitsFor reports whether the link is part of a ring of full relays, and the given relay is in that ring too. The
// argument identifies the relay; see Intake.Hop.
func (w linkWait) waitsFor(hop uint64) bool {
	relay := relayTag(hop)
	return w.inRing && slices.ContainsFunc(w.tags, func(tag string) bool { return strings.HasPrefix(tag, relay) })
}

// linkWaits holds the linkWait of each link that a full relay has refused.
type linkWaits struct {
	mu sync.Mutex
	by map[string]linkWait // keyed by the name of the link's destination
}

// of returns what a destination's link has learnt from its last refusal by a full relay. The result is empty if that
// refusal is older than refusalStands. The link is then either moving freely, or has stopped sending, for example
// because it is paused.
func (ws *linkWaits) of(destination string) linkWait {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w := ws.by[destination]; time.Since(w.at) < refusalStands {
		return w
	}
	return linkWait{}
}

// failed records the full links that are listed in an error that a link got. It reports whether the list has the link's
// own tag (id), which means that the link waits for itself in a ring of full relays.
func (ws *linkWaits) failed(destination, ownTag string, err error) (inRing bool) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	match := fullLinks.FindStringSubmatch(err.Error())
	if match == nil {
		delete(ws.by, destination)
		return false
	}
	tags := strings.Fields(match[1])
	own := slices.Index(tags, ownTag)
	if own >= 0 {
		tags = tags[:own]
	}
	ws.by[destination] = linkWait{tags: tags, inRing: own >= 0, at: time.Now()}
	return own >= 0
}

// taken records that the receiving relay has accepted a batch from the destination's link.
func (ws *linkWaits) taken(destination string) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if w, ok := ws.by[destination]; ok {
		w.moved = true
		ws.by[destination] = w
	}
}

// pass reports whether a batch from the given relay may exceed a link's max_pending_bytes, to end a deadlock in a ring
// of full relays. It returns true at most once for each refusal that the link gets.
func (ws *linkWaits) pass(destination string, hop uint64) bool {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.by[destination]
	if w.moved || w.passed || time.Since(w.at) >= refusalStands || !w.waitsFor(hop) {
		return false
	}
	w.passed = true
	ws.by[destination] = w
	return true
}

// LinkAnswered records the result of a batch that a destination has sent to another relay.
func (in *Intake) LinkAnswered(destination string, result error) {
	if result == nil {
		in.waits.taken(destination)
	} else {
		in.waits.failed(destination, in.linkTag(destination), result)
	}
	in.answers.Add(1)
}

// LinkChecked takes the result of a link's health check, and returns the result that the link must act on. It turns an
// error into nil if the receiver is unhealthy only because it waits for this link, in a ring of full relays. The link
// then sends anyway.
func (in *Intake) LinkChecked(destination string, result error) error {
	if result == nil || in.waits.failed(destination, in.linkTag(destination), result) {
		return nil
	}
	return result
}

// Health returns an error if the node can accept no message at all.
func (in *Intake) Health() error { return in.tagFullStorage(in.dir.Health()) }

// tagFullLink takes the error of a link that has reached its max_pending_bytes. It adds a list of full links to the
// error: this link, and the links that this link waits for. Senders use the list to detect a ring of full relays.
func (in *Intake) tagFullLink(destination string, refusal error) error {
	tags := []string{in.linkTag(destination)}
	if w := in.waits.of(destination); !w.moved {
		tags = append(tags, w.tags...)
	}
	return withTags(refusal, tags)
}

// tagFullStorage adds a list of full links to an error that says that the storage is full. Senders use the list to
// detect a ring of full relays. Every link with a backlog is listed, because delivering any backlog would make room.
// Any other error is returned unchanged.
//
// The list includes the links from a link's last refusal, even if the receiver has taken a batch since. A ring with
// almost no room left moves a few messages now and then, but it needs more room just as much as a ring that has
// stopped.
func (in *Intake) tagFullStorage(err error) error {
	if !errors.Is(err, storage.ErrFull) {
		return err
	}
	var tags []string
	for _, rule := range in.Table() {
		if rule.Sink || in.dir.Bill(rule.Destination) == 0 {
			continue
		}
		tags = append(tags, in.linkTag(rule.Destination))
		for _, tag := range in.waits.of(rule.Destination).tags {
			if !slices.Contains(tags, tag) {
				tags = append(tags, tag)
			}
		}
	}
	return withTags(err, tags)
}

// inFullRing reports whether this node and the given relay wait for each other, in a ring of full relays. The argument
// identifies the relay; see Intake.Hop.
func (in *Intake) inFullRing(hop uint64) bool {
	for _, rule := range in.Table() {
		if !rule.Sink && in.waits.of(rule.Destination).waitsFor(hop) {
			return true
		}
	}
	return false
}
