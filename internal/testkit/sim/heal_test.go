package sim

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/node"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/memfs"
)

// emptyJournal is an upper limit on the bytes of a journal that holds only notes, and no message.
const emptyJournal = 8 << 10

// unfreedNotes is how many bytes of outdated notes a journal may have before storage frees them by beginning a new
// segment.
const unfreedNotes = 64 << 10

// drain replays every dead letter, and waits until each node has had nothing to do for a while.
func (w *world) drain(calm time.Duration) {
	w.t.Helper()
	w.logf("draining")
	busyAt := w.freeTime()
	w.await(30*time.Minute, max(calm/4, 250*time.Millisecond), func() (err error) {
		for _, h := range w.everyHost() {
			err = errors.Join(err, h.drained())
		}
		if err != nil {
			busyAt = w.freeTime()
		} else if w.freeTime()-busyAt < calm {
			err = errors.New("work keeps turning up")
		}
		return err
	})
}

func (h *host) drained() error {
	s, err := h.status()
	if err != nil {
		return fmt.Errorf("%s: %w", h.name, err)
	}
	if s.Dead > 0 {
		if err := h.replayDead(); err != nil {
			return fmt.Errorf("%s cannot replay its dead letters: %w; %w", h.name, err, stuck(s))
		}
	}
	idle := s.Dead == 0 && s.Storage.Error == ""
	for _, d := range s.Destinations {
		idle = idle && d.Pending+d.Forwarded == 0 && d.PendingBytes == 0 && d.State == "ready"
	}
	for _, source := range s.Sources {
		idle = idle && source.Unsettled == 0 && (source.State == "ready" || source.State == "standby")
	}
	if h.table != nil && h.table.left() != nil {
		return fmt.Errorf("ROWS LEFT: %v; %w", h.table.left(), stuck(s))
	}
	if s.Storage.Damaged > 0 && !h.world.model.happened(bitFlipped) {
		h.world.problem("DAMAGE", "%s reports some, and no bit has flipped", h.name)
	}
	if !idle {
		return stuck(s)
	}
	return nil
}

// sentAll returns an error if a node still has pending messages. It does not demand that their receipts have come.
func (h *host) sentAll() error {
	if d := h.destination(); d.Pending > 0 {
		return fmt.Errorf("%s has %d pending", h.name, d.Pending)
	}
	return nil
}

type stuck api.Status

func (s stuck) Error() string {
	text, _ := json.Marshal(api.Status(s))
	return "STUCK: " + string(text)
}

// replayDead replays a node's dead letters. It first checks that each message had a reason to become one.
func (h *host) replayDead() error {
	w := h.world
	return h.operate(func(ctx context.Context, n *node.Node) error {
		page, err := n.Search(ctx, api.Query{Filter: api.Filter{State: api.Dead}, Limit: 1000})
		for _, dead := range page.Messages {
			// A reply to a site that has been forgotten is rightly unrouted.
			if dead.Topic == replyTopic && dead.Reason == api.Unrouted {
				continue
			}
			if m := w.unwantedCopyOf(&dead); m != nil {
				w.model.note(unwantedCopy, m)
				_, discardErr := n.DiscardDead(ctx, api.Selection{Filter: api.Filter{Ref: dead.Ref}})
				err = errors.Join(err, discardErr)
				continue
			}
			deserved := w.model.find(func(m *message) bool { return m.ID == dead.ID && m.mayDie(dead.Reason) })
			assert.NotEmpty(
				w.t,
				deserved,
				"BLAMED: %s made a dead letter of %s: %s, %s",
				h.name,
				dead.ID,
				dead.Reason,
				dead.LastError,
			)
		}
		if err == nil {
			_, err = n.ReplayDead(ctx, api.Selection{All: true})
		}
		return err
	})
}

func (m *message) mayDie(reason string) bool {
	return (reason == api.Refused && (strings.HasSuffix(m.ID, poison) || m.isBad())) ||
		(reason == api.Expired && m.ExpiresIn != "") ||
		(reason == api.Unrouted && (m.Topic == unroutedTopic || m.Topic == movingTopic || m.mayBeUnrouted)) ||
		(reason == api.Stopped && (m.Topic == withdrawnTopic || m.stopped))
}

// finish ends a test whose faults are over. It waits until everything is delivered, checks the sinks, and checks that
// the nodes free their disk space.
func (w *world) finish(calm time.Duration) tally {
	w.t.Helper()
	w.settle(calm)
	checked := w.check()
	w.checkCounters()
	w.reclaim()
	return checked
}

// settle waits until everything is delivered. It then cuts the power of every node, so that only what was synced
// counts, and waits for delivery again.
func (w *world) settle(calm time.Duration) {
	w.t.Helper()
	w.webhook.cure()
	w.drain(calm)
	w.tidyEvery.Store(0)
	for _, h := range w.everyHost() {
		h.disarm()
		h.crash(powerCut(memfs.KeepNone), 0)
	}
	w.drain(0)
}

// checkCounters compares each file sink's count of delivered messages in the status with the number of lines in the
// file.
func (w *world) checkCounters() {
	for _, h := range w.everyHost() {
		if h.diskReplaced.Load() || h.hasWithdrawn.Load() { // the node may have written lines that it never counted
			continue
		}
		if h.wasDamaged.Load() { // a damaged node may have lost the notes that hold its counts
			continue
		}
		status := h.mustStatus()
		// After a crash, a node asks Redis again about its last deliveries. If a claim has expired meanwhile, another
		// node may have made it, and the line that was written then counts as a duplicate.
		var recounted uint64
		if w.plan.redisDedupe && w.plan.ttl != forever {
			recounted = status.Duplicates
		}
		for _, d := range status.Destinations {
			if d.Kind != "file" {
				continue
			}
			lines := uint64(len(h.lines(sinkFiles()...)))
			if d.Delivered > lines || d.Delivered+recounted < lines {
				w.problem("MISCOUNTED", "%d delivered at %s, whose file has %d lines", d.Delivered, h.name, lines)
			}
		}
	}
}

func (w *world) reclaim() {
	w.t.Helper()
	for _, h := range w.everyHost() {
		require.NoError(w.t, h.reload(func(c *config.Config) {
			c.Storage.Retain = 0
			c.Storage.History = 0
		}))
	}
	w.await(10*time.Second, time.Second, func() (err error) {
		for _, h := range w.everyHost() {
			disk := h.peek()
			for _, folder := range []string{"messages", "parked", "history"} {
				allowed := int64(emptyJournal)
				if holdsNoRecord(disk, folder) {
					allowed += unfreedNotes
				}
				if files := segmentsIn(
					disk,
					folder,
				); len(files) > 1 ||
					bytesIn(disk, folder)-notedClaims(disk, folder) > allowed {
					err = fmt.Errorf(
						"PINNED: %s keeps %d bytes in %d files in %s",
						h.name,
						bytesIn(disk, folder),
						len(files),
						folder,
					)
				}
			}
		}
		return err
	})
	for _, h := range w.everyHost() {
		w.await(10*time.Second, time.Second, func() error {
			// Resume the node only because that syncs its notes, so that they can be counted.
			return errors.Join(h.setPaused(false), h.leftoverNotes(passingNotes...))
		})
	}
}

func holdsNoRecord(disk *memfs.FS, folder string) bool {
	j, err := journal.Open(journal.Options{FS: disk, Dir: dataDir + "/" + folder, ReadOnly: true})
	mustRead(err)
	return err == nil && j.First() == j.Head().Position
}

var claimKey = regexp.MustCompile("claim/at/")

// notedClaims returns how many bytes of a journal's files are notes that hold dedupe's newest claims. Those notes
// rightly stay for the time dedupe.ttl.
func notedClaims(disk *memfs.FS, journal string) (size int64) {
	for _, file := range segmentsIn(disk, journal) {
		content, err := disk.ReadFile(dataDir + "/" + journal + "/" + file.Name())
		mustRead(err)
		// A note is stored as the key's length, the key, the value's length and the value.
		for _, at := range claimKey.FindAllIndex(content, -1) {
			key := int(content[at[0]-1])
			value, n := binary.Uvarint(content[at[0]+key:])
			size += int64(1+key+n) + int64(value)
		}
	}
	return size
}

func (h *host) mustStatus() api.Status {
	s, err := h.status()
	require.NoError(h.world.t, err)
	return s
}
