package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// notReplicated marks a message that a Redis stream had, and that the replica which took over did not have.
const notReplicated = "Redis failed over to a replica that lacked it"

// Replicas are the Redis servers that have held a tier's stream, one after the other, each at its own address.
type replicas struct {
	current   atomic.Int32
	server    *process
	switching atomic.Bool
}

func (r *replicas) ip() string { return fmt.Sprint("127.0.5.", 1+r.current.Load()) }

// addReplicas adds a fault to the seed: a stream sink's Redis fails over to a replica that lacks the latest entries.
// The operator edits the sink's URL.
func (s *topology) addReplicas() *feature {
	t := s.anyTier(func(t *tier) bool { return slices.Contains(t.sinks, toStream) })
	if t == nil {
		return nil
	}
	t.replicas = &replicas{}
	s.plan.retain = forever
	return &feature{faults: []func(){func() { s.failStreamOver(t) }}}
}

func (s *topology) startReplica(r *replicas) {
	r.server = s.network.spawn(r.ip())
	s.redis.serve(r.server)
}

func (s *topology) failStreamOver(t *tier) {
	r := t.replicas
	// Run one failover at a time. Otherwise a later copy of Redis would bring back what an earlier one lost.
	if r.switching.Swap(true) {
		return
	}
	s.logf("the stream's replica falls behind")
	replicated := s.redis.snapshot()
	hosts := t.running()
	s.after(func() {
		r.server.end(false)
		time.Sleep(time.Millisecond) // let Redis finish the commands that it has already read
		for _, lost := range s.redis.snapshot().stream[len(replicated.stream):] {
			s.model.note(notReplicated, s.model.find(func(m *message) bool { return m.ID == lost.ID })...)
		}
		s.redis.rollStreamBack(replicated)
		r.current.Add(1)
		s.logf("the stream fails over to %s", r.ip())
		s.startReplica(r)
		for _, h := range hosts {
			s.applyEdits(h)
		}
		r.switching.Store(false)
	})
}

// rollStreamBack replaces the fake Redis's stream, and the stream's marks, with older data. Dedupe's keys stay, as if
// they were on another server.
func (r *redis) rollStreamBack(older redisData) {
	r.mu.Lock()
	defer r.mu.Unlock()
	isMark := func(key string) bool { return strings.HasPrefix(key, "relay:mark:") }
	maps.DeleteFunc(r.keys, func(key string, _ redisValue) bool { return isMark(key) })
	for key, value := range older.keys {
		if isMark(key) {
			r.keys[key] = value
		}
	}
	r.stream = older.stream
}

// lostByReplica reports whether a Redis stream may lack a message for ever after a failover. A relay can send lost
// entries again only if its own journal still has them.
func (s *topology) lostByReplica(m *message, a app) bool {
	mayBeFreed := s.mayRunShort(a.tier) || m.atRisk[a.name+lostDisk] || m.atRisk[destroyedAtReceiver]
	return a.sink == toStream && m.atRisk[notReplicated] && mayBeFreed
}
