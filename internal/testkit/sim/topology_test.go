package sim

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/relay/relay/internal/node"
)

func TestSimulationOfTopologies(t *testing.T) {
	t.Parallel()
	runSeeds(t, runTopology)
}

// A topology is one seed's chain or ring of relays, whose disks and machines may be lost. The producers' requests and
// the checks of the senders run one at a time, while faults strike at any moment.
type topology struct {
	*world
	*injector
	test  *testing.T // the test itself, outside virtual time
	tiers []*tier

	topicsMu sync.Mutex // held to change a tier's topics, and to read them for a config

	features     []*feature
	featureNames []string
	clockAhead   time.Duration // how long after midnight the simulated clock starts
	crew         crew

	latest      bool // set if every link has `keep: latest`
	resendAfter time.Duration

	table     *table     // the outbox table that the first tier reads, or nil
	deletions []deletion // the rows deleted since the table was last checked; guarded by table.mu

	accepted [][]*message // the messages of each request that was accepted
	flooded  bool
	outspent bool
	lastSeen map[*host]*node.Node // each machine's node at the last check; a different node means a restart

	parsing  sync.Mutex
	idOfLine map[string]string // caches the message id in each line of a file sink
}

// newTopology returns the simulation of a chain or ring of relays for one seed, with no relays yet.
func newTopology(t *testing.T, seed uint64) *topology {
	r := newRand(seed)
	s := &topology{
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
	s.injector = &injector{world: s.world, rand: r}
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
	s.runSteps(func(f *feature) func() { return f.begin })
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
	s.checkHealth()
	s.reclaim()
	s.runSteps(func(f *feature) func() { return f.afterReclaim })
	return checked
}

// probe runs each feature's check that messages move, on a system that has no faults and nothing else to do.
func (s *topology) probe() {
	for _, f := range s.features {
		if f.probe != nil {
			f.probe()
			s.drain(4 * time.Second)
			s.observe()
		}
	}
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
	for _, h := range s.primaries { // check that every primary accepts messages again
		s.send(s.plain(h, "orders", 100, ""))
	}
}
