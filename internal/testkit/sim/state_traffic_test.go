package sim

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// noticeTopic is for the broadcasts with no key, which are queued beside the values.
const noticeTopic = "notices"

// A value is one version of a key. A value with a higher number was accepted later.
type value struct {
	id, topic, key string
	number         int
	size           int // zero for a delete
	expires        bool
}

func (v *value) name() string { return v.topic + "/" + v.key }

// A notice is an accepted broadcast with no key.
type notice struct {
	id     string
	losses map[*host]int // of each host, from before it was sent
}

// publishInBackground publishes values, one request at a time, until stop is called.
func (s *stateSim) publishInBackground() (stop func()) {
	r := newRand(s.rand.Uint64())
	ctx, cancel := context.WithCancel(s.ctx)
	var publisher sync.WaitGroup
	publisher.Go(func() {
		for ctx.Err() == nil {
			values := make([]*value, pick(r, 1, 1, 1, 2, 5, 12))
			for i := range values {
				values[i] = s.invent(r, 8)
			}
			if r.IntN(25) == 0 { // more keys than a site keeps in a note, and more than one block
				values = nil
				for range 100 {
					values = append(values, s.invent(r, 200))
				}
			}
			s.publish(values)
			if r.IntN(10) == 0 {
				s.sendNotice()
			}
			sleep(ctx, pick(r, 0, 3*time.Millisecond, 200*time.Millisecond, time.Second, 3*time.Second))
		}
	})
	return func() {
		cancel()
		publisher.Wait()
	}
}

func (s *stateSim) invent(r *rand.Rand, keys int) *value {
	v := &value{topic: pick(r, valueTopics...), key: fmt.Sprint("k", r.IntN(keys)), size: 1 + r.IntN(600)}
	switch r.IntN(12) {
	case 0:
		v.size = 0
	case 1:
		v.key = "offer-" + v.key
		v.expires = true
	}
	return v
}

// entrances returns the hosts to which the publisher posts.
func (s *stateSim) entrances() []*host {
	if s.feeder != nil {
		return []*host{s.feeder}
	}
	return s.offices
}

// publish posts values to every office, or to the feeder. It tries once, and reports whether all of them accepted.
func (s *stateSim) publish(values []*value) (everywhere bool) {
	s.mu.Lock()
	for _, v := range values {
		v.number = len(s.published) + 1
		v.id = fmt.Sprint("v", v.number)
		s.published[v.id] = v
		s.newest[v.name()] = v
	}
	losses := maps.Clone(s.losses)
	s.mu.Unlock()

	everywhere = true
	for _, entrance := range s.entrances() {
		time.Sleep(time.Millisecond) // Two offices cannot agree on the order of values with one time.
		var messages []*message
		for _, v := range values {
			messages = append(messages, v.messageFor(entrance))
		}
		if !s.post(messages...) {
			everywhere = false
			continue
		}
		s.mu.Lock()
		for _, office := range s.offices {
			for _, v := range values {
				if (entrance == office || entrance == s.feeder) && losses[office] == s.losses[office] {
					s.holds[office][v.name()] = v
				}
			}
		}
		s.mu.Unlock()
	}
	return everywhere
}

func (v *value) messageFor(h *host) *message {
	m := &message{ID: v.id, Topic: v.topic, Key: v.key, Data: make([]byte, v.size), primary: h}
	var seed [32]byte
	copy(seed[:], v.id)
	_, _ = rand.NewChaCha8(seed).Read(m.Data)
	if v.expires {
		m.ExpiresIn = "5s"
	}
	return m
}

// sendNotice sends a broadcast with no key, if the first shop has had its invite from the start.
func (s *stateSim) sendNotice() {
	s.mu.Lock()
	n := notice{id: fmt.Sprint("n", len(s.published)), losses: maps.Clone(s.losses)}
	s.mu.Unlock()
	if !s.firstIsInvited {
		return
	}
	if s.post(&message{ID: n.id, Topic: noticeTopic, Data: []byte("hello"), primary: s.entrances()[0]}) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.notices = append(s.notices, n)
	}
}

// republishLost publishes a new value for each key whose newest value may be at no office, as an operator must.
func (s *stateSim) republishLost() {
	var lost []*value
	for _, name := range slices.Sorted(maps.Keys(s.newest)) {
		v := s.newest[name]
		isHeld := slices.ContainsFunc(s.offices, func(office *host) bool { return s.holds[office][name] == v })
		if !isHeld && !v.expires {
			lost = append(lost, v)
		}
	}
	for part := range slices.Chunk(lost, 50) {
		s.await(5*time.Minute, time.Second, func() error {
			var again []*value
			for _, v := range part {
				again = append(again, new(*v))
			}
			if !s.publish(again) {
				return fmt.Errorf("REFUSED: the values from %s on are not accepted again", part[0].id)
			}
			return nil
		})
	}
}
