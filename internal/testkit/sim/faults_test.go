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
)

// A fault is a function that breaks something in the simulation. The fault begins at once, and ends by itself.
type fault func(*simulation)

// chooseFaults picks the kinds of fault for one seed. It leaves out some kinds at random, so that the others happen
// more often.
func (s *simulation) chooseFaults(strict bool) {
	kinds := []fault{
		(*simulation).breakLink, (*simulation).intercept, (*simulation).breakSink, (*simulation).breakRedis,
		(*simulation).crash, (*simulation).crashAtCall, (*simulation).crashAtCall, (*simulation).restart,
		(*simulation).failCalls, (*simulation).fillDisk, (*simulation).rotate, (*simulation).reroute,
		(*simulation).reload, (*simulation).pause, (*simulation).replayDead, (*simulation).replayOne,
	}
	if !strict {
		kinds = append(kinds, pick(s.rand,
			(*simulation).breakLink, (*simulation).withdraw, (*simulation).restorePrimary, (*simulation).clonePrimary,
			(*simulation).restoreSecondary, (*simulation).rollRedisBack, (*simulation).flipBit))
		kinds = append(kinds, kinds[len(kinds)-1], kinds[len(kinds)-1])
	}
	s.faults = append(slices.DeleteFunc(kinds, func(fault) bool { return s.chance(3) }), (*simulation).breakLink)
}

func (s *simulation) anyLink() route {
	return route{pick(s.rand, s.primaries...).ip, pick(s.rand, s.secondaries...).ip}
}

func (s *simulation) breakLink() { s.impair(s.anyLink(), s.anyImpairment()) }

func (s *simulation) intercept() {
	status := pick(
		s.rand,
		http.StatusOK,
		http.StatusOK,
		http.StatusFound,
		http.StatusBadRequest,
		http.StatusUnauthorized,
		http.StatusRequestEntityTooLarge,
		http.StatusTooManyRequests,
		http.StatusBadGateway,
	)
	s.logf("the middlebox answers %d", status)
	s.middlebox.set(answering(status, pick(s.rand, "", "{}", "<html>Sign in</html>")))
	s.impair(s.anyLink(), intercepted)
}

func (s *simulation) breakSink() {
	if s.chance(2) {
		s.impair(route{pick(s.rand, s.secondaries...).ip, webhookIP}, s.anyImpairment())
		return
	}
	status := pick(s.rand, http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusServiceUnavailable)
	s.logf("the webhook answers %d", status)
	s.webhook.setOutage(status)
	s.after(func() { s.webhook.setOutage(0) })
}

func (s *simulation) breakRedis() {
	s.model.note(secondarySilent)
	s.impair(route{pick(s.rand, s.secondaries...).ip, redisIP}, s.anyImpairment())
}

func (s *simulation) reload() {
	h := s.anyHost()
	timeout := time.Second + s.upTo(10*time.Second)
	concurrency := 1 + s.rand.IntN(8)
	rate := pick(s.rand, 0.0, 0, 30)
	_ = h.reload(func(c *config.Config) {
		for i := range c.Destinations {
			d := &c.Destinations[i]
			d.Timeout = timeout
			d.Concurrency = concurrency
			d.Rate = config.Rate(rate)
		}
	})
}

func (s *simulation) reroute() { _ = pick(s.rand, s.secondaries...).reload(routeUnrouted(s.chance(2))) }

// rotate renames a sink's file, as logrotate does.
func (s *simulation) rotate() {
	if h := s.anyHost(); h.rotations < maxRotations {
		h.rotations++
		h.logf("has its file rotated: %v", h.volume().Rename(sinkFile, fmt.Sprint(sinkFile, ".", h.rotations)))
	}
}

// withdraw acts as an operator who turns one topic's undelivered messages into dead letters.
func (s *simulation) withdraw() {
	h := s.anyHost()
	h.hasWithdrawn.Store(true)
	_ = h.operate(func(ctx context.Context, n *node.Node) error {
		_, err := n.AddDead(ctx, api.Selection{Filter: api.Filter{Topic: withdrawnTopic}})
		return err
	})
	s.model.note(withdrawn, s.model.find(func(m *message) bool { return m.Topic == withdrawnTopic })...)
}

// replayOne acts as an operator who makes a node send one delivered message again.
func (s *simulation) replayOne() {
	h := s.anyHost()
	sent := s.model.find(func(m *message) bool { return m.accepted })
	which := s.rand.Uint64()
	if len(sent) == 0 {
		return
	}
	m := sent[which%uint64(len(sent))]
	_ = h.operate(func(ctx context.Context, n *node.Node) error {
		result, err := n.Replay(ctx, api.Selection{Filter: api.Filter{ID: m.ID}})
		h.logf("replays %s: %d, %v", m.ID, result.Count, err)
		// A replay whose fsync failed may have been stored all the same, with a copy for each destination.
		if err != nil {
			result.Count = len(s.plan.topics)
		}
		s.model.update([]*message{m}, func(m *message) { m.replays += result.Count })
		return err
	})
}

func everything(*message) bool { return true }

// backUp copies a machine's disk, and a while later restores the machine from that copy.
func (s *simulation) backUp(h *host, restored func()) {
	h.logf("is backed up")
	backup := h.peek()
	downtime := s.upTo(time.Second)
	s.after(func() {
		h.diskReplaced.Store(true)
		h.crash(restoredFrom(backup), downtime)
		restored()
	})
}

func (s *simulation) restorePrimary() {
	h := pick(s.rand, s.primaries...)
	safe := s.model.find(func(m *message) bool { return m.primary == h && m.accepted })
	s.backUp(h, func() {
		s.model.note(primaryCopied, s.model.find(h.hasOriginal)...)
		s.model.note(
			primaryRestored,
			s.model.find(func(m *message) bool { return m.primary == h && !slices.Contains(safe, m) })...)
	})
}

func (s *simulation) restoreSecondary() {
	s.backUp(pick(s.rand, s.secondaries...), func() { s.model.noteAll(secondaryRestored) })
}

func (s *simulation) flipBit() {
	h := s.victim()
	folder := pick(s.rand, "messages", "messages", "parked", "claims")
	h.damage(damaged(folder, s.rand.Uint64()), s.length())
}

// clonePrimary starts a copy of a primary, with a producer of its own.
func (s *simulation) clonePrimary() {
	n := len(s.primaries)
	original := pick(s.rand, s.primaries...)
	if n > s.plan.primaries+1 {
		return
	}
	clone := s.newHost(config.Primary, fmt.Sprint("p", n+1), primaryIP(n))
	clone.origin = original.origin
	clone.disk = original.peek()
	clone.rotations = original.rotations
	clone.disk.SetCapacity(roomy)
	clone.logf("is a clone of %s", original.name)
	clone.diskReplaced.Store(true)
	s.model.note(primaryCopied, s.model.find(original.hasOriginal)...)
	s.primaries = append(s.primaries, clone)
	s.start(clone)
	s.produce(clone)
}

func (s *simulation) rollRedisBack() {
	// Run one rollback of Redis at a time. Otherwise a later snapshot would bring back what an earlier one lost.
	if s.rollingBack.Swap(true) {
		return
	}
	s.logf("Redis saves a snapshot")
	snapshot := s.redis.snapshot()
	empty := s.chance(4)
	if empty {
		snapshot = redisData{keys: map[string]redisValue{}}
	}
	s.after(func() {
		s.logf("Redis goes back to its snapshot; empty: %t", empty)
		s.redis.restore(snapshot)
		s.rollingBack.Store(false)
		s.model.noteAll(redisRolledBack)
	})
}
