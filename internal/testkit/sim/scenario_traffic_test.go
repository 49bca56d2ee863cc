package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/store/parked"
)

const (
	longestDelay = 20 * time.Second

	// refusalLimit is how long a node may refuse a topic whose destinations have no backlog. It allows for freeing a
	// segment that is mostly unneeded, which takes up to 10 s.
	refusalLimit = 15 * time.Second

	// blockedKey is the only key that a failing message may have. So only messages with this key can be held up behind
	// a failure.
	blockedKey = "x"
)

// takers returns the destinations that take the topic of any of the given messages.
func (s *scenario) takers(request ...*message) []*destination {
	return slices.DeleteFunc(slices.Clone(s.destinations), func(d *destination) bool {
		return !slices.ContainsFunc(request, func(m *message) bool { return d.takes(m.Topic) })
	})
}

// routed reports whether some destination takes a topic now.
func (s *scenario) routed(topic string) bool { return len(s.takers(&message{Topic: topic})) > 0 }

// try sends messages in one request, without a retry. If the node accepts them, try tells the model.
func (s *scenario) try(request ...*message) bool {
	fresh := !request[0].accepted
	if !s.post(request...) {
		return false
	}
	for _, m := range request {
		s.noteAccepted(m, fresh)
	}
	return true
}

// offer sends messages in one request, and reports whether the node accepted them. A lasting refusal fails the test,
// unless one of the messages' own destinations is stuck or has a backlog.
func (s *scenario) offer(request ...*message) bool {
	takers := s.takers(request...)
	for began := s.freeTime(); !s.try(request...); {
		if s.plan.maxBytes != 0 && slices.ContainsFunc(takers, func(d *destination) bool { return d.stuck != "" }) {
			return false
		}
		time.Sleep(time.Second)
		if s.plan.maxBytes != 0 && slices.ContainsFunc(takers, s.holdsMessages) {
			return false
		}
		if limit := s.plusDelay(refusalLimit); s.freeTime()-began > limit {
			if s.exceedsRoom(request) || s.indexTakesTheLastTenth() {
				return false
			}
			const format = "topic %s for %s, though its destinations hold nothing: %s"
			s.problem("REFUSED", format, request[0].Topic, limit, s.room())
			return false
		}
	}
	return true
}

// exceedsRoom reports whether the node may refuse a request for its size alone. No request may use the last segment's
// worth of storage.max_bytes. A stuck destination stops before the last tenth, so only a request that is larger than
// the difference can be refused for this reason. Bytes that the node could free do not count as used.
func (s *scenario) exceedsRoom(request []*message) bool {
	whole := int64(s.plan.maxBytes)
	segment := whole / 16
	needs := s.roomFor(request)
	if whole == 0 || needs <= whole/10-segment {
		return false
	}
	status := s.node.mustStatus()
	var stored int64
	for _, d := range status.Destinations {
		stored += int64(d.StoredBytes)
	}
	overhead := bytesIn(s.node.peek(), "claims") + 2*emptyJournal
	taken := max(stored, min(status.Storage.Bytes, stored+overhead))
	return taken+needs > whole-segment
}

// roomFor returns about how much disk space a request's messages take. A delayed message also takes a row in the index
// of parked messages at each of its sinks.
func (s *scenario) roomFor(request []*message) (bytes int64) {
	const besidePayload = 64 // the bytes of a message's id, topic and claim
	for _, m := range request {
		bytes += int64(len(m.Data)) + besidePayload
		for _, d := range s.takers(m) {
			if m.Delay != "" && d.isSink() {
				bytes += parked.IndexBytes
			}
		}
	}
	return bytes
}

// indexTakesTheLastTenth reports whether the node may refuse all messages, as the manual allows for a very small
// storage.max_bytes. That happens when one destination has used all the room that it may, and the index of parked
// messages takes the rest.
func (s *scenario) indexTakesTheLastTenth() bool {
	all := s.node.mustStatus().Destinations
	return s.plan.maxBytes != 0 && s.plan.maxBytes < 256*config.KiB &&
		slices.ContainsFunc(all, func(d api.Destination) bool { return d.Retrying+d.Dead > 0 }) &&
		slices.ContainsFunc(all, func(d api.Destination) bool { return d.StoredBytes > uint64(s.plan.maxBytes*3/4) })
}

// room describes which journals and destinations use the node's disk space, for a failure message.
func (s *scenario) room() string {
	status := s.node.mustStatus()
	text := fmt.Sprintf("%d of %d bytes are in use", status.Storage.Bytes, status.Storage.MaxBytes)
	disk := s.node.peek()
	for _, folder := range []string{"messages", "parked", "claims", "history"} {
		text += fmt.Sprintf(", %d in %s", bytesIn(disk, folder), folder)
	}
	for _, d := range status.Destinations {
		if d.Pending+d.Dead+d.StoredBytes > 0 {
			text += fmt.Sprintf(
				"; %s has %d pending of %d bytes, %d dead, and %d bytes stored",
				d.Name,
				d.Pending,
				d.PendingBytes,
				d.Dead,
				d.StoredBytes,
			)
		}
	}
	return text
}

func (s *scenario) holdsMessages(d *destination) bool {
	status := s.statusOf(d)
	return status.Pending+status.Dead > 0
}

func (s *scenario) statusOf(d *destination) api.Destination {
	all := s.node.mustStatus().Destinations
	return all[slices.IndexFunc(all, func(status api.Destination) bool { return status.Name == d.name })]
}

// many returns n messages that differ only in their ids and payloads.
func (s *scenario) many(n int, topic string, size int, idSuffix string) (request []*message) {
	for range n {
		request = append(request, s.compose(s.node, topic, size, idSuffix))
	}
	return request
}

func (s *scenario) anyTopic() string {
	topic := pick(
		s.rand,
		"orders",
		"orders",
		"audit",
		movingTopic,
		movingTopic,
		unroutedTopic,
		ownTopic(pick(s.rand, s.destinations...).name),
	)
	if !s.routed(topic) {
		return ownTopic(toWebhook)
	}
	return topic
}

func (s *scenario) invent() *message {
	suffix := ""
	if s.has[withPoison] && s.chance(8) {
		suffix = pick(s.rand, poison, poison, stubborn, notFound, gateway, hanging)
	}
	m := s.compose(s.node, s.anyTopic(), s.rand.IntN(300), suffix)
	if s.has[withKeys] {
		m.Key = pick(s.rand, "", "", blockedKey)
		if suffix == "" && s.chance(2) {
			m.Key = pick(s.rand, "a", "b")
		}
	}
	if s.has[withDelays] && m.Topic != ownTopic(toAlarms) && s.chance(4) {
		m.Delay = s.anyDelay()
	}
	return m
}

func (s *scenario) anyDelay() string {
	return pick(s.rand, time.Second, 8*time.Second, longestDelay).String()
}

// sendSome sends one request with a few random messages on different topics.
func (s *scenario) sendSome() {
	request := make([]*message, pick(s.rand, 1, 1, 3, 12))
	for i := range request {
		request[i] = s.invent()
	}
	s.offer(request...)
}

func (s *scenario) sendToEach() {
	for _, d := range s.destinations {
		s.offer(s.many(1, ownTopic(d.name), 100, "")...)
	}
}

// repeat acts as a producer that sends some recent messages again. It leaves out the messages that an operator has
// discarded.
func (s *scenario) repeat() {
	for range 4 {
		if m := pick(
			s.rand,
			s.sent[max(0, len(s.sent)-30):]...); s.routed(m.Topic) && !s.discarded(m) &&
			len(m.Data) < 1<<10 {
			s.offer(m)
		}
	}
}

// sendManyDelayed sends messages that take far more room once they are parked.
func (s *scenario) sendManyDelayed() {
	topic := s.anyTopic()
	delay := s.anyDelay()
	if topic == ownTopic(toAlarms) || !s.atMost(2, "delayed") {
		return
	}
	count := pick(s.rand, 40, 40, 400)
	// Limit the count, or the request could be larger than the node's whole storage.
	if s.plan.maxBytes != 0 {
		count = min(count, int(s.plan.maxBytes/config.KiB)/len(s.takers(&message{Topic: topic})))
	}
	request := s.many(count, topic, 8, "")
	s.model.update(request, func(m *message) { m.Delay = delay })
	s.offer(request...)
}

// fill sends messages on a topic until the node refuses one, or they total one and a half times storage.max_bytes. It
// returns the accepted messages.
func (s *scenario) fill(topic, idSuffix string) (accepted []*message) {
	for range 96 {
		request := s.many(1, topic, int(s.plan.maxBytes/64), idSuffix)
		if !s.offer(request...) {
			break
		}
		accepted = append(accepted, request...)
		time.Sleep(10 * time.Millisecond)
	}
	return accepted
}

// flood may first fill the room of a random destination. It then sends the healthy file sink "alarms" more messages
// than the node could hold at once.
func (s *scenario) flood() {
	if !s.atMost(2, "flood") {
		return
	}
	if s.chance(2) {
		s.fill(ownTopic(s.anyDestination().name), "")
	}
	s.fill(ownTopic(toAlarms), "")
}

// sendPoisonRun sends the webhook a series of messages that all fail in the same way, and good messages after them.
func (s *scenario) sendPoisonRun() {
	if !s.atMost(1, "run") {
		return
	}
	topic := ownTopic(toWebhook)
	suffix := pick(s.rand, stubborn, stubborn, notFound, gateway, hanging)
	count := pick(s.rand, 40, 200, 200)
	size := 20
	switch {
	case s.plan.maxBytes != 0:
	case s.chance(4):
		count = pick(s.rand, 1, 2)
		size = 3 << 20
	case suffix != hanging && s.chance(3):
		count = 1500
	}
	run := s.many(count, topic, size, suffix)
	key := pick(s.rand, "", "", blockedKey)
	for _, m := range run {
		m.Key = key
	}
	s.logf("a run of %d messages of %d bytes, with the key %q, ends in %s", count, size, key, suffix)
	for request := range slices.Chunk(run, max(1, 800/(size+1))) {
		s.offer(request...)
	}
	if suffix == hanging && key == "" {
		s.hangingRun = run
	}
	s.offer(s.many(5, topic, 100, "")...)
	s.awaitProgress()
}
