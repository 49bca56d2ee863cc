package sim

import (
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/config"
)

// moved follows a tier's name in an event of the model, which marks the messages that were unsettled when their sink
// was renamed.
const moved = " moved the topic to another destination while the message was unsettled"

// A renamedSink is one application whose destination gets new names. The application stays the same.
type renamedSink struct {
	*tier
	sink    string
	current atomic.Int32 // which of the sink's names now has the topics; 0 is its first name

	// dropsFormer is the relay whose config leaves out the sink's former names, if any. The other relays keep those
	// destinations, with topics that nobody sends.
	dropsFormer atomic.Pointer[host]
}

// addRenames adds a fault to the seed: an operator renames a sink, or moves its topics to a new destination, while it
// has dead, discarded and delayed messages.
func (s *topology) addRenames() *feature {
	t := s.anyTier(func(t *tier) bool { return t.sinks != nil && !t.inbox && t.shops == nil })
	if t == nil || t.sinks[len(t.sinks)-1] == toStream {
		return nil
	}
	r := &renamedSink{tier: t, sink: t.sinks[len(t.sinks)-1]}
	t.renamed = r
	return &feature{
		faults: []func(){
			func() { s.renameAndSendAgain(r) },
			func() { s.moveDelayed(r) },
		},
	}
}

func (r *renamedSink) app() app { return app{r.tier, r.sink} }

func (r *renamedSink) nameOf(number int32) string {
	if number == 0 {
		return r.sink
	}
	return fmt.Sprint(r.sink, "-", number+1)
}

// configure gives a renamed sink its present name in a relay's config, and adds a destination for each former name.
func (r *renamedSink) configure(h *host, c *config.Config) {
	at := slices.IndexFunc(c.Destinations, func(d config.Destination) bool { return d.Name == r.sink })
	current := r.current.Load()
	c.Destinations[at].Name = r.nameOf(current)
	if r.dropsFormer.Load() == h {
		return
	}
	for number := range current {
		former := c.Destinations[at]
		former.Name = r.nameOf(number)
		former.Topics = []string{"nothing"}
		c.Destinations = append(c.Destinations, former)
	}
}

// rename moves the sink's topics to a new name. If dropFormer is set, one relay is also asked to leave out the
// former names, which that relay refuses while they have a backlog.
func (s *topology) rename(r *renamedSink, dropFormer bool) {
	const mostNames = 3
	if r.current.Load() == mostNames-1 {
		return
	}
	have := s.holdings()
	s.model.note(r.name+moved, s.model.find(func(m *message) bool { return !m.settled || !have.has(r.app(), m) })...)
	r.dropsFormer.Store(nil)
	s.logf("%s is now named %s", r.app(), r.nameOf(r.current.Add(1)))

	// A backup may have a backlog under one of the sink's former names, so a relay that may be restored keeps all those
	// names in its config.
	h := pick(s.rand, r.running()...)
	if dropFormer && !r.lost[restored] && h.serving() != nil && h.trap.Load() == nil {
		r.dropsFormer.Store(h)
		err := h.reload(func(*config.Config) {})
		h.logf("leaves out the former names: %v", err)
		if err != nil {
			r.dropsFormer.Store(nil)
		}
	}
	for _, h := range r.running() {
		s.applyEdits(h)
	}
}

// renameAndSendAgain renames the sink while a message is dead or discarded there. It then has the same message sent
// again.
func (s *topology) renameAndSendAgain(r *renamedSink) {
	m := s.plain(s.anySenderTo(r.tier), "orders", 100, poison)
	if !s.offer(m) {
		return
	}
	time.Sleep(pick(s.rand, 100*time.Millisecond, time.Second))
	if r.sink == toWebhook && s.chance(2) {
		s.discardRefused(pick(s.rand, r.running()...))
	}
	s.rename(r, s.chance(2))
	// Under `keep: latest`, a producer's repeat would supersede a newer message, so use a resend instead.
	if s.latest || s.chance(2) {
		s.resendFrom(m.primary)
	} else {
		s.post(m)
	}
}

// moveDelayed moves the topics of many delayed messages to another destination. If syncs take time, the commit that
// moves them overlaps with the periodic search for missing receipts.
func (s *topology) moveDelayed(r *renamedSink) {
	h := s.anySenderTo(r.tier)
	var request []*message
	for range 20 {
		request = append(request, s.plain(h, "orders", 8, ""))
	}
	s.model.update(request, func(m *message) { m.Delay = "8s" })
	s.offer(request...)
	time.Sleep(s.upTo(2 * time.Second))
	s.rename(r, false)
}

// anySenderTo returns a random relay that has producers, and whose messages go toward the given tier.
func (s *topology) anySenderTo(t *tier) *host {
	senders := slices.DeleteFunc(slices.Clone(s.primaries), func(h *host) bool {
		return (s.tierOf(h) == t && !t.readsTable) || s.tierOf(h).office != nil
	})
	return pick(s.rand, senders...)
}
