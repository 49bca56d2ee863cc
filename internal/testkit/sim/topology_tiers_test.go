package sim

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/relay/relay/internal/config"
)

// A tier is a set of simulated relays that stand in for each other, at one step of a message's way.
type tier struct {
	name       string
	hosts      []*host
	next       *tier   // the tier that this one forwards to; nil at the end of a chain
	shops      []*tier // the sites, if this tier is a head office
	office     *tier   // the head office, if this tier is a shop
	produces   bool
	readsTable bool     // set if the tier's messages come from the outbox table
	balanced   bool     // set if the tier's senders know only a load balancer's address
	grouped    bool     // set if the tier's relays share their claims in Redis
	sinks      []string // the names of the sinks that each relay has
	topics     []string // the topics that the tier's sinks take
	inbox      bool     // set if the relays have an inbox in place of the webhook
	maxBytes   config.Size
	postOnly   bool

	// The optional features of a seed set the fields below.
	twoAddresses  bool // set if senders also reach the tier's only relay through a proxy
	renamed       *renamedSink
	replicas      *replicas
	replies       bool // set for a head office whose webhook replies to the shops
	enrols        bool // set for a head office whose shops enrol, and whose relays share their invites
	writesInvites bool // set for a head office whose operator replaces the file of invites

	lost      map[string]bool // the ways, such as a wipe, in which the tier has lost a disk
	lostSink  atomic.Int32    // how many of the tier's network paths to a sink or to Redis are broken
	forgotten bool            // set for a shop that head office has forgotten at some time
}

// An app is one simulated application, which all of a tier's relays feed through the same kind of sink.
type app struct {
	*tier
	sink string
}

func (a app) String() string { return a.name + "'s " + a.sink }

// ample is a storage.max_bytes that no seed fills.
const ample = 8 * config.MiB

func (s *topology) addTier(name string, size int, produces bool, sinks ...string) *tier {
	t := &tier{
		name:     name,
		produces: produces,
		sinks:    sinks,
		balanced: size > 1 && !produces && s.chance(2),
		grouped:  sinks != nil && !s.chance(size+1),
		maxBytes: pick(
			s.rand,
			ample,
			ample,
			ample,
			192*config.KiB,
			512*config.KiB,
		),
		postOnly: s.chance(3),
		lost:     map[string]bool{},
		topics:   []string{"orders", "audit", unroutedTopic},
	}
	for i := range size {
		role := config.Secondary
		hosts := &s.secondaries
		ip := secondaryIP
		if produces {
			role = config.Primary
			hosts = &s.primaries
			ip = primaryIP
		}
		h := s.newHost(role, fmt.Sprint(name, i+1), ip(len(*hosts)))
		h.hasSiblings = size > 1
		t.hosts = append(t.hosts, h)
		*hosts = append(*hosts, h)
	}
	if n := len(s.tiers); n > 0 {
		s.tiers[n-1].next = t
	} else if s.table != nil {
		s.readTable(t)
	}
	s.tiers = append(s.tiers, t)
	return t
}

func (s *topology) chooseTiers() {
	if s.chance(4) { // make a ring of two or three relays; two simply forward to each other
		for _, name := range []string{"a", "b", "c"}[:2+s.rand.IntN(2)] {
			s.addTier(name, 1, true, pick(s.rand, []string{toFile}, []string{toFile, toWebhook})...)
		}
		s.tiers[len(s.tiers)-1].next = s.tiers[0]
		return
	}
	s.addTier("p", pick(s.rand, 1, 1, 2), true)
	s.addChain()
}

// addChain adds a chain of relays to the simulation: up to two hops, and then a tier that has the sinks.
func (s *topology) addChain() {
	for _, name := range []string{"h", "i"}[:pick(s.rand, 0, 0, 1, 1, 1, 2)] {
		s.addTier(name, pick(s.rand, 1, 1, 2), false, pick(s.rand, nil, nil, []string{toFile})...)
	}
	sinks := s.anySinks()
	s.addLastTier("s", pick(s.rand, 1, 1, 1, 2, 2, 3), false, sinks)
}

func (s *topology) anySinks() []string {
	choices := [][]string{{toFile}, {toWebhook}, {toWebhook}, {toStream}, {toFile, toWebhook}, {toStream, toWebhook}}
	return pick(s.rand, choices...)
}

// addLastTier adds a tier that forwards nothing. It takes the topic "unrouted" only once the faults have ended.
func (s *topology) addLastTier(name string, size int, produces bool, sinks []string) {
	last := s.addTier(name, size, produces, sinks...)
	last.inbox = slices.Contains(sinks, toWebhook) && s.chance(3)
	for _, h := range last.hosts {
		h.edit(routeUnrouted(false))
	}
}

func (s *topology) describe() string {
	text := []string{fmt.Sprintf("keep latest: %t, resend after %s, with %v", s.latest, s.resendAfter, s.featureNames)}
	for _, t := range s.tiers {
		text = append(
			text,
			fmt.Sprintf(
				"tier %s: %d of %d KiB, sinks %v, inbox %t, grouped %t, balanced %t, forwards %t, by POST %t",
				t.name,
				len(t.hosts),
				t.maxBytes/config.KiB,
				t.sinks,
				t.inbox,
				t.grouped,
				t.balanced,
				t.next != nil,
				t.postOnly,
			),
		)
	}
	return strings.Join(text, "\n")
}

func (s *topology) tierOf(h *host) *tier {
	return s.tiers[slices.IndexFunc(s.tiers, func(t *tier) bool { return slices.Contains(t.hosts, h) })]
}

// path returns the tiers that a message reaches after the relay that accepted it, or after its outbox table.
func (s *topology) path(m *message) (tiers []*tier) {
	first := s.tierOf(m.primary)
	if first.readsTable {
		tiers = append(tiers, first)
	}
	for t := first.next; t != nil && t != first; t = t.next {
		tiers = append(tiers, t)
	}
	for _, t := range s.tiers {
		if t.office != nil && t.takes(m) {
			tiers = append(tiers, t)
		}
	}
	return tiers
}

// takes reports whether a message is for a tier's sinks.
func (t *tier) takes(m *message) bool {
	return slices.Contains(t.topics, m.Topic) && (m.To == "" || m.To == t.site())
}

// receives reports whether a tier gets messages from another relay or from an outbox table.
func (s *topology) receives(t *tier) bool {
	linked := slices.ContainsFunc(s.tiers, func(from *tier) bool { return from.next == t })
	return linked || t.office != nil || t.readsTable
}

func appsOf(tiers ...*tier) (apps []app) {
	for _, t := range tiers {
		for _, sink := range t.sinks {
			apps = append(apps, app{t, sink})
		}
	}
	return apps
}

// pathTo returns the tiers of a message's path, up to and including an application's tier.
func (s *topology) pathTo(m *message, a app) []*tier {
	path := slices.DeleteFunc(s.path(m), func(t *tier) bool { return t.office != nil && t != a.tier })
	if i := slices.Index(path, a.tier); i >= 0 {
		return path[:i+1]
	}
	return path
}
