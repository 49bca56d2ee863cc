package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/node"
)

func TestSimulationOfTopologies(t *testing.T) {
	t.Parallel()
	runSeeds(t, runTopology)
}

// A topology is one seed's chain or ring of relays, whose disks and machines may be lost. Its requests
// and its looks at the senders run one at a time, while faults strike at any moment.
type topology struct {
	*simulation
	test  *testing.T // outside the bubble
	tiers []*tier

	topicsMu sync.Mutex // held to change a tier's topics, and to read them for a config

	features     []*feature
	featureNames []string
	clockAhead   time.Duration // of midnight, at the start
	crew         crew

	latest      bool // every link has keep: latest
	resendAfter time.Duration

	accepted [][]*message // requests
	flooded  bool
	outspent bool
	lastSeen map[*host]*node.Node // by noteRisks
	idOfLine map[string]string    // of the lines that idsAt has parsed
}

// A tier is relays that stand in for each other.
type tier struct {
	name     string
	hosts    []*host
	next     *tier   // nil at the end of a chain
	shops    []*tier // of a head office
	office   *tier   // of a shop
	produces bool
	balanced bool     // its senders know only a load balancer's address
	grouped  bool     // its relays share Redis dedupe
	sinks    []string // of each relay
	topics   []string // that they take
	inbox    bool     // in the webhook's place
	maxBytes config.Size
	postOnly bool

	// Features set these.
	twoAddresses bool // its senders also reach its one relay through a proxy
	renamed      *renamedSink
	replicas     *replicas
	replies      bool // it is a head office whose webhook replies to the shops

	lost      map[string]bool // the ways in which it has lost a disk
	lostSink  atomic.Int32    // how many of its routes to a sink or to Redis are broken
	forgotten bool            // it is a shop that head office has forgotten, at some time
}

// An app is an application: one kind of sink, at all of a tier's relays.
type app struct {
	*tier
	sink string
}

func (a app) String() string { return a.name + "'s " + a.sink }

// ample is a storage.max_bytes that no seed fills.
const ample = 8 * config.MiB

// newTopology returns one that has no tier yet.
func newTopology(t *testing.T, seed uint64) *topology {
	r := newRand(seed)
	s := &topology{
		simulation:  &simulation{rand: r},
		test:        t,
		lastSeen:    map[*host]*node.Node{},
		idOfLine:    map[string]string{},
		latest:      r.IntN(5) == 0,
		resendAfter: pick(r, 5*time.Second, 30*time.Second, 90*time.Second),
	}
	s.world = newWorld(t, seed, plan{
		ttl:       forever,
		retain:    pick(r, 0, 5*time.Second, forever),
		heartbeat: pick(r, 0, 0, 5*time.Second),
		connect:   s.connect,
	})
	return s
}

func runTopology(t *testing.T, seed uint64) tally {
	s := newTopology(t, seed)
	s.chooseTiers()
	return s.playWithFeatures()
}

func (s *topology) playWithFeatures() (checked tally) {
	s.chooseFeatures()
	s.varyHardware()
	s.runAt(s.test, s.clockAhead, func(*testing.T) { checked = s.play() })
	return checked
}

func (s *topology) play() tally {
	s.logf("%s", s.describe())
	defer s.startHelpers()()
	faults := s.chooseFaults()
	s.noteRisks()
	for range 12 + s.rand.IntN(16) {
		s.sendSome()
		time.Sleep(pick(s.rand, 0, time.Millisecond, 3*time.Millisecond, 30*time.Millisecond, time.Second))
		if s.chance(2) {
			pick(s.rand, faults...)(s)
		}
		time.Sleep(pick(s.rand, 0, 0, 5*time.Millisecond, 300*time.Millisecond, 2*time.Second, 4*time.Second))
		s.observe()
	}
	s.busy.Wait()
	s.observe()
	s.heal()
	s.drain(lateness + time.Second)
	s.observe()
	s.probe()
	checked := s.checkApps()
	s.settle(0)
	s.checkApps()
	s.checkSenders()
	s.reclaim()
	s.runSteps(func(f *feature) func() { return f.afterReclaim })
	return checked
}

// probe runs each feature's probe on a system that has nothing else to do.
func (s *topology) probe() {
	for _, f := range s.features {
		if f.probe != nil {
			f.probe()
			s.drain(4 * time.Second)
			s.observe()
		}
	}
}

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
	}
	s.tiers = append(s.tiers, t)
	return t
}

func (s *topology) chooseTiers() {
	if s.chance(4) { // a ring, which of two is a pair that forward to each other
		for _, name := range []string{"a", "b", "c"}[:2+s.rand.IntN(2)] {
			s.addTier(name, 1, true, pick(s.rand, []string{toFile}, []string{toFile, toWebhook})...)
		}
		s.tiers[len(s.tiers)-1].next = s.tiers[0]
		return
	}
	s.addTier("p", pick(s.rand, 1, 1, 2), true)
	for _, name := range []string{"h", "i"}[:pick(s.rand, 0, 0, 1, 1, 1, 2)] {
		s.addTier(name, pick(s.rand, 1, 1, 2), false, pick(s.rand, nil, nil, []string{toFile})...)
	}
	sinks := pick(
		s.rand,
		[]string{toFile},
		[]string{toWebhook},
		[]string{toWebhook},
		[]string{toStream},
		[]string{toFile, toWebhook},
		[]string{toStream, toWebhook},
	)
	last := s.addTier("s", pick(s.rand, 1, 1, 1, 2, 2, 3), false, sinks...)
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

func (s *topology) balancerIP(t *tier) string {
	return fmt.Sprint("127.0.3.", 1+slices.Index(s.tiers, t))
}

// connect gives a relay its tier's destinations.
func (s *topology) connect(h *host, c *config.Config) (err error) {
	s.topicsMu.Lock()
	defer s.topicsMu.Unlock()
	t := s.tierOf(h)
	c.Storage.MaxBytes = t.maxBytes
	c.Dedupe.Group = t.name
	if t.grouped {
		c.Dedupe.Redis = "redis://" + redisIP + ":6379"
	}
	add := func(name, sink string, to ...string) *config.Destination {
		err = errors.Join(err, c.AddDestination(name, sink, to...))
		return &c.Destinations[len(c.Destinations)-1]
	}
	if t.next != nil {
		d := add(toLink, "", s.addresses(t.next)...)
		d.ResendAfter = s.resendAfter
		if t.postOnly {
			d.Carrier = config.CarrierPost
		}
		if s.latest {
			d.Keep = config.KeepLatest
		}
	}
	urls := map[string]string{
		toFile:    "file://" + sinkFile,
		toWebhook: "http://" + webhookIP + "/" + t.name,
		toStream:  "redis://" + redisIP + ":6379/0?stream=inbox",
	}
	if t.inbox {
		urls[toWebhook] = "inbox"
	}
	if t.replicas != nil {
		urls[toStream] = "redis://" + t.replicas.ip() + ":6379/0?stream=inbox"
	}
	for _, sink := range t.sinks {
		add(sink, urls[sink]).Topics = t.topics
	}
	err = errors.Join(err, s.connectSites(t, c))
	if t.renamed != nil {
		t.renamed.configure(h, c)
	}
	return err
}

func (s *topology) addresses(t *tier) (urls []string) {
	if t.balanced {
		return []string{"http://" + s.balancerIP(t)}
	}
	for _, h := range t.hosts {
		urls = append(urls, "http://"+h.address())
	}
	if t.twoAddresses {
		urls = append(urls, "http://"+secondAddressIP)
	}
	return urls
}

// startHelpers starts the proxies, a stream's own server, and the workers of the inboxes.
func (s *topology) startHelpers() (stop func()) {
	var stops []func()
	for _, t := range s.tiers {
		if t.balanced {
			stops = append(stops, s.startBalancer(s.balancerIP(t), t.hosts))
		}
		if t.twoAddresses {
			stops = append(stops, s.startBalancer(secondAddressIP, t.hosts))
		}
		if t.replicas != nil {
			s.startReplica(t.replicas)
			stops = append(stops, func() { t.replicas.server.end(false) })
		}
		for i := 0; i < len(t.hosts) && t.inbox; i++ {
			stops = append(stops, s.startCrew(&s.crew, t.hosts[i], t.name, 2))
		}
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

// path returns the tiers that a message reaches after its first.
func (s *topology) path(m *message) (tiers []*tier) {
	first := s.tierOf(m.primary)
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

// receives reports whether any relay sends to a tier.
func (s *topology) receives(t *tier) bool {
	return t.office != nil || slices.ContainsFunc(s.tiers, func(from *tier) bool { return from.next == t })
}

func appsOf(tiers ...*tier) (apps []app) {
	for _, t := range tiers {
		for _, sink := range t.sinks {
			apps = append(apps, app{t, sink})
		}
	}
	return apps
}

// offer posts a request, and tries a few times more if that fails.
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
	if len(s.accepted) > 0 && !s.latest && s.chance(8) { // under keep: latest a repeat would supersede a newer message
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

func (s *topology) heal() {
	s.logf("healing")
	s.webhook.cure()
	for _, h := range s.everyHost() {
		h.disarm()
		h.volume().SetCapacity(roomy)
	}
	s.runSteps(func(f *feature) func() { return f.heal })
	s.askForEveryTopic()
	for _, h := range s.everyHost() {
		s.await(
			5*time.Minute,
			time.Second,
			func() error { return errors.Join(h.setPaused(false), h.reload(routeUnrouted(true))) },
		)
	}
	s.drain(4 * time.Second)
	for _, h := range s.primaries { // which must all accept again
		s.send(s.plain(h, "orders", 100, ""))
	}
}
