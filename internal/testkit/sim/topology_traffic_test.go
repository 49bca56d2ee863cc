package sim

import "time"

// offer sends messages in one request as a producer would, and tries a few more times if that fails. It reports whether
// they were accepted.
func (s *topology) offer(request ...*message) bool {
	for range 3 {
		if s.post(request...) {
			s.accepted = append(s.accepted, request)
			return true
		}
		time.Sleep(300 * time.Millisecond)
	}
	return false
}

func (s *topology) sendSome() {
	// Sometimes repeat an earlier request, but not under `keep: latest`, where a repeat would supersede a newer
	// message.
	if len(s.accepted) > 0 && !s.latest && s.chance(8) {
		s.post(pick(s.rand, s.accepted...)...)
	}
	h := pick(s.rand, s.primaries...)
	for range pick(s.rand, 1, 1, 3) {
		request := make([]*message, pick(s.rand, 1, 1, 2, 5, 12))
		for i := range request {
			request[i] = s.invent(h)
		}
		s.offer(request...)
	}
}

func (s *topology) invent(h *host) *message {
	topic := pick(s.rand, "orders", "orders", "audit")
	size := s.rand.IntN(300)
	suffix := ""
	var delay, expiresIn string
	switch s.rand.IntN(32) {
	case 0:
		topic = unroutedTopic
	case 1:
		size = 9 << 10
	case 2:
		suffix = poison
	case 3:
		suffix = stubborn
	case 4, 5, 6:
		delay = pick(s.rand, "1s", "8s", "40s")
	case 7:
		expiresIn = pick(s.rand, "1s", "5s", "20s")
	}
	m := s.plain(h, topic, size, suffix)
	key := pick(s.rand, "", "", "a", "b")
	s.model.update([]*message{m}, func(m *message) {
		m.Key = key
		m.Delay = delay
		m.ExpiresIn = expiresIn
	})
	return m
}

func (s *topology) plain(h *host, topic string, size int, idSuffix string) *message {
	m := s.compose(h, topic, size, idSuffix)
	s.model.update([]*message{m}, s.address)
	s.noteUnroutable()
	return m
}
