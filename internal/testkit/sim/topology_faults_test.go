package sim

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/node"
	"github.com/relay/relay/internal/testkit/memfs"
)

// These events of the model mark what may have happened to a tier's relays. Each text follows the tier's name.
const (
	interrupted   = " had a relay stop, fail or lose its way to a sink"
	lostDisk      = " lost a disk"
	lostUnsettled = " lost a disk while the message had no receipt"
	cameBack      = " was restored from a backup with the message, which was superseded by then"
)

// These are the ways in which a simulated relay can lose its disk. Each is appended to a tier's name to form the event
// that marks the messages which had no receipt at that moment.
const (
	wiped    = " was wiped"
	restored = " was restored"
	retired  = " was retired"
)

// chooseFaults picks the kinds of fault for one seed. It leaves out some kinds at random, but always keeps a way to
// lose a disk.
func (s *topology) chooseFaults() []func(*topology) {
	kinds := []func(*topology){
		(*topology).breakLink,
		(*topology).breakLink,
		(*topology).breakSink,
		(*topology).stall,
		(*topology).stall,
		(*topology).flood,
		(*topology).crash,
		(*topology).crashAtCall,
		(*topology).restart,
		(*topology).failCalls,
		(*topology).pause,
		(*topology).replayDead,
		(*topology).resend,
		(*topology).discardDead,
		(*topology).leave,
	}
	kinds = slices.DeleteFunc(kinds, func(func(*topology)) bool { return s.chance(2) })
	if s.chance(6) {
		kinds = append(kinds, (*topology).fillDisk)
	}
	for range 1 + s.rand.IntN(2) {
		loss := pick(
			s.rand,
			(*topology).wipe,
			(*topology).wipe,
			(*topology).replace,
			(*topology).restore,
			(*topology).restore,
			(*topology).retire,
			(*topology).flipBit,
		)
		kinds = append(kinds, loss, loss)
	}
	for _, f := range s.features {
		for _, fault := range f.faults {
			kinds = append(kinds, func(*topology) { fault() })
		}
	}
	return kinds
}

// anyReceiver returns a random relay that others send to.
func (s *topology) anyReceiver() *host {
	return pick(s.rand, slices.DeleteFunc(s.everyHost(), func(h *host) bool { return !s.receives(s.tierOf(h)) })...)
}

func (s *topology) breakLink() {
	senders := slices.DeleteFunc(s.everyHost(), func(h *host) bool { return s.tierOf(h).next == nil })
	if len(senders) == 0 {
		return
	}
	from := pick(s.rand, senders...)
	t := s.tierOf(from).next
	to := pick(s.rand, t.hosts...)
	r := route{from.ip, to.ip}
	if t.balanced {
		r = pick(s.rand, route{from.ip, s.balancerIP(t)}, route{s.balancerIP(t), to.ip})
	}
	s.impair(r, s.anyImpairment())
}

func (s *topology) breakSink() {
	if s.chance(2) {
		s.logf("the webhook answers 503")
		s.webhook.setOutage(http.StatusServiceUnavailable)
		s.after(func() { s.webhook.setOutage(0) })
		return
	}
	h := s.anyReceiver()
	t := s.tierOf(h)
	r := route{h.ip, pick(s.rand, webhookIP, redisIP)}
	t.lostSink.Add(1)
	s.setImpairment(r, s.anyImpairment())
	s.after(func() {
		s.setImpairment(r, unimpaired)
		time.Sleep(lateness + time.Second) // wait for the delayed traffic that is still on its way
		s.model.noteAll(t.name + interrupted)
		t.lostSink.Add(-1)
	})
}

// stall pauses all the relays of a tier for a while, so that the messages sent to them stay unsettled.
func (s *topology) stall() {
	t := s.tierOf(s.anyReceiver())
	length := 5*time.Second + s.upTo(30*time.Second)
	s.logf("tier %s is paused for %s", t.name, length)
	for _, h := range t.hosts {
		_ = h.setPaused(true)
		s.later(length, func() { _ = h.setPaused(false) })
	}
}

// flood pauses a tier, and sends more messages than a relay with little storage can hold. Senders must then drop their
// copies of forwarded messages to make room.
func (s *topology) flood() {
	if s.flooded || !slices.ContainsFunc(s.tiers, (*tier).small) {
		return
	}
	s.flooded = true
	s.stall()
	for range 24 {
		h := pick(s.rand, s.primaries...)
		if !s.offer(s.plain(h, "orders", 8<<10, ""), s.plain(h, "orders", 8<<10, ""), s.plain(h, "orders", 8<<10, "")) {
			return
		}
		time.Sleep(30 * time.Millisecond)
	}
}

func (t *tier) small() bool { return t.maxBytes < ample }

// resend acts as an operator who makes a random relay send its unsettled messages again.
func (s *topology) resend() { s.resendFrom(s.anyHost()) }

func (s *topology) resendFrom(h *host) {
	s.model.note(resent, s.model.find(func(m *message) bool { return !m.settled || m.requests > 1 })...)
	_ = h.operate(func(ctx context.Context, n *node.Node) error {
		result, err := n.Resend(ctx, "")
		h.logf("is told to resend: %d, %v", result.Count, err)
		return err
	})
}

func (s *topology) discardDead() { s.discardRefused(s.anyReceiver()) }

// discardRefused discards one dead letter: a message that a webhook has refused, or an invalid row of an outbox table.
func (s *topology) discardRefused(h *host) {
	_ = h.operate(func(ctx context.Context, n *node.Node) error {
		page, err := n.Search(ctx, api.Query{Filter: api.Filter{State: api.Dead, Reason: api.Refused}, Limit: 1})
		for _, row := range page.Messages {
			m := s.model.withIDs(row.ID)[0]
			s.model.note(s.tierOf(h).name+discarded, m)
			if m.isBad() {
				s.model.note(badRowDiscarded, m)
			}
			result, err := n.DiscardDead(ctx, api.Selection{Filter: api.Filter{Ref: row.Ref}})
			h.logf("discards %s: %d, %v", row.ID, result.Count, err)
		}
		return err
	})
}

// strike crashes a relay: at once, within a second, or at one of its next filesystem calls.
func (s *topology) strike(h *host, e ending) {
	downtime := pick(s.rand, 0, s.length())
	if s.chance(2) {
		h.atCall(1+s.rand.IntN(12), changesDisk, h.crashing(e, downtime))
	} else {
		s.later(pick(s.rand, 0, s.upTo(10*time.Millisecond), s.upTo(time.Second)), func() { h.crash(e, downtime) })
	}
}

// losing returns a way to stop a relay after which its disk is replaced by a backup, which may be empty. The function
// safe picks the messages that the loss cannot affect, because they were settled before the backup's time.
func (s *topology) losing(h *host, way string, backup *memfs.FS, safe func(*message) bool) ending {
	t := s.tierOf(h)
	e := restoredFrom(backup)
	t.lost[way] = true
	return ending{"loses its disk: it" + way, s.chance(2), func(disk *memfs.FS) *memfs.FS {
		unsettled := s.model.find(func(m *message) bool { return !safe(m) })
		s.model.noteAll(t.name + lostDisk)
		s.model.note(t.name+lostUnsettled, unsettled...)
		s.model.note(t.name+way, unsettled...)
		s.model.note(primaryRestored, s.model.find(h.hasOriginal)...)
		h.losses.Add(1)
		h.diskReplaced.Store(true)
		h.goneBeforeLoss.Store(s.reportedGone(h))
		return e.disk(disk)
	}}
}

func isSettled(m *message) bool { return m.settled }

func (s *topology) wipe() {
	h := s.anyReceiver()
	s.strike(h, s.losing(h, wiped, memfs.New(), isSettled))
}

// replace wipes a random receiver's disk, and gives the relay another name too.
func (s *topology) replace() {
	h := s.anyReceiver()
	name := s.rand.Uint32()
	e := s.losing(h, wiped, memfs.New(), isSettled)
	s.later(s.upTo(time.Second), func() {
		// Do not rename a relay that has producers, because its name is the origin of their messages.
		if !s.tierOf(h).produces {
			h.edit(func(c *config.Config) { c.Name = fmt.Sprint(h.name, "-", name) })
		}
		h.crash(e, 0)
	})
}

func (s *topology) restore() {
	h := s.anyReceiver()
	h.logf("is backed up")
	// Keep the sink's former names in the config, because the backup may have a backlog under any of them.
	if r := s.tierOf(h).renamed; r != nil {
		r.dropsFormer.Store(nil)
	}
	safe := s.model.find(isSettled)
	e := s.losing(h, restored, h.peek(), func(m *message) bool { return slices.Contains(safe, m) })
	unsettled := s.model.find(func(m *message) bool { return !m.settled })
	downtime := s.upTo(time.Second)
	s.after(func() {
		h.crash(e, downtime)
		s.model.note(s.tierOf(h).name+cameBack, s.withNewerOfKey(unsettled)...)
	})
}

// withNewerOfKey returns those of the given messages that `keep: latest` may have superseded by now.
func (s *topology) withNewerOfKey(messages []*message) []*message {
	return slices.DeleteFunc(messages, func(m *message) bool {
		newer := s.model.find(func(other *message) bool {
			return other.sequence > m.sequence && other.requests > 0 && other.Key != "" && sameKey(m, other)
		})
		return !s.latest || len(newer) == 0
	})
}

// retire stops a relay for ever, if another relay can stand in for it. Otherwise it wipes a relay's disk.
func (s *topology) retire() {
	h := s.anyReceiver()
	if !slices.ContainsFunc(
		s.secondaries,
		func(other *host) bool { return other != h && s.tierOf(other) == s.tierOf(h) },
	) {
		s.wipe()
		return
	}
	s.secondaries = slices.DeleteFunc(s.secondaries, func(other *host) bool { return other == h })
	e := s.losing(h, retired, memfs.New(), isSettled)
	s.later(s.upTo(pick(s.rand, 10*time.Millisecond, time.Second)), func() {
		h.retired.Store(true)
		h.crash(e, 0)
	})
}

func (s *topology) flipBit() {
	h := s.anyReceiver()
	folder := pick(s.rand, "messages", "messages", "messages", "parked", "claims")
	h.damage(damaged(folder, s.rand.Uint64()), s.length())
}
