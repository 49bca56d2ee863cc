package sim

import (
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/config"
)

var onlyFeatures = flag.String(
	"features",
	"",
	"give every scenario exactly these features, separated by commas; or none",
)

// The features that a scenario may combine.
const (
	withStuck    = "stuck"    // destinations that deliver nothing until the end
	withCap      = "cap"      // a small storage.max_bytes, and floods that pass it
	withDelays   = "delays"   // delayed messages
	withKeys     = "keys"     // ordering keys
	withRepeats  = "repeats"  // a producer's repeats
	withPoison   = "poison"   // single messages that the webhook fails
	withRuns     = "runs"     // long runs of them, and large ones
	withSlow     = "slow"     // slow calls, and token and timeout edits during them
	withMoves    = "moves"    // edits that move a topic between destinations
	withConvert  = "convert"  // an edit that makes a sink of the link
	withUnrouted = "unrouted" // a topic that the secondary takes only at the end
	withDiscards = "discards" // discard, and dead discard
	withResends  = "resends"  // those, and then the producer's resend
	withDeadAdd  = "dead-add" // dead add, and dead replay
	withReplays  = "replays"  // replays of delivered messages
	withSearches = "searches" // paged searches
	withRestarts = "restarts" // clean stops
	withInbox    = "inbox"    // an inbox in the webhook's place, whose workers die, nack and extend
	withKills    = "kills"    // kills and power cuts
)

// features lists each feature with the steps that it adds to a scenario.
var features = []struct {
	name  string
	steps []step
}{
	{withStuck, nil},
	{withCap, []step{(*scenario).flood, (*scenario).fillWithDeadLetters}},
	{withDelays, []step{(*scenario).sendManyDelayed}},
	{withKeys, nil},
	{withRepeats, []step{(*scenario).repeat, (*scenario).repeat}},
	{withPoison, []step{(*scenario).replayDead}},
	{withRuns, []step{(*scenario).sendPoisonRun}},
	{withSlow, []step{(*scenario).editDuringSlowCalls}},
	{withMoves, []step{(*scenario).moveTopic, (*scenario).moveTopic, (*scenario).replayDead}},
	{withConvert, []step{(*scenario).convertLink}},
	{withUnrouted, nil},
	{withDiscards, []step{(*scenario).discard}},
	{withResends, []step{(*scenario).discardAndResend}},
	{withDeadAdd, []step{(*scenario).addDead, (*scenario).replayDead}},
	{withReplays, []step{(*scenario).replay}},
	{withSearches, []step{(*scenario).search}},
	{withRestarts, []step{(*scenario).restart}},
	{withKills, []step{(*scenario).kill}},
	{withInbox, nil},
}

func TestSimulationOfFeatures(t *testing.T) {
	t.Parallel()
	runSeeds(t, runScenario)
}

// A scenario is one seed's mix of features, on a primary with several destinations. Its steps run
// one at a time while delivery goes on, so it knows exactly what each request and command did.
type scenario struct {
	*world
	rand *rand.Rand
	node *host // the primary
	has  map[string]bool

	destinations []*destination
	sent         []*message // those that were accepted, in order
	resent       map[*message]bool
	records      int    // accepted, with repeats
	duplicates   bounds // what the node's status must count

	hangingRun []*message // messages with no key, whose calls all hang

	replacing atomic.Bool // the node is being stopped or started
	killed    bool
	taken     map[string]int // the costly steps so far
}

// A step is something that a producer or an operator does.
type step func(*scenario)

// The ways in which a destination is stuck.
const (
	paused     = "paused"
	gated      = "gated" // by send_when
	down       = "down"
	unanswered = "unanswered" // its replies are lost, so a batch stays in doubt
)

// A destination is the model of one of the primary's destinations.
type destination struct {
	name      string
	ip        string   // empty for a file
	topics    []string // without movingTopic
	moving    bool     // it takes movingTopic now
	stuck     string
	converted bool // from a link to a file
	entries   map[*message]*entry
}

func ownTopic(destination string) string { return "only." + destination }

func (d *destination) takes(topic string) bool {
	return slices.Contains(d.topics, topic) || (topic == movingTopic && d.moving)
}

func runScenario(t *testing.T, seed uint64) (checked tally) {
	s := &scenario{rand: newRand(seed), resent: map[*message]bool{}, taken: map[string]int{}}
	names, steps := s.chooseFeatures(t)
	s.world = newWorld(t, seed, s.choosePlan())
	s.varyHardware()
	s.node = s.primaries[0]
	s.editDestinations(func(d *config.Destination) { d.Timeout = 10 * time.Second })
	s.useInbox()
	s.secondaries[0].edit(routeUnrouted(!s.has[withUnrouted]))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("features: %s", strings.Join(names, ","))
		}
	})
	s.run(t, func(*testing.T) {
		defer s.watchDisk()()
		if s.has[withInbox] {
			defer s.startWorkers(s.node, "", 3)()
		}
		s.sendToEach()
		s.sleepFree(time.Second)
		s.makeStuck()
		for range 20 + s.rand.IntN(20) {
			s.sendSome()
			s.pause()
			pick(s.rand, steps...)(s)
			s.pause()
		}
		s.awaitProgress()
		s.checkStillStuck()
		s.checkDiskAtRest()
		s.checkNotesAtPeak()
		s.checkTotals()

		s.repair()
		s.drain(time.Second)
		checked = s.checkSinks()
		s.killed = true
		s.replacing.Store(true)
		s.settle(0)
		s.replacing.Store(false)
		s.checkSinks()
		s.checkTotals()
		s.reclaim()
	})
	return checked
}

func (s *scenario) chance(n int) bool { return s.rand.IntN(n) == 0 }

// atMost counts a costly step, and reports whether it may still be taken.
func (s *scenario) atMost(times int, step string) bool {
	s.taken[step]++
	return s.taken[step] <= times
}

func (s *scenario) pause() {
	time.Sleep(pick(s.rand, 0, time.Millisecond, 5*time.Millisecond, 300*time.Millisecond, time.Second, 2*time.Second))
}

func (s *scenario) chooseFeatures(t *testing.T) (names []string, steps []step) {
	s.has = map[string]bool{}
	steps = []step{(*scenario).sendSome}
	asked := strings.Split(*onlyFeatures, ",")
	share := pick(s.rand, 0.3, 0.5, 0.8)
	for _, f := range features {
		chosen := s.rand.Float64() < share
		if *onlyFeatures != "" {
			chosen = slices.Contains(asked, f.name)
		}
		if chosen {
			s.has[f.name] = true
			names = append(names, f.name)
			steps = append(steps, f.steps...)
		}
	}
	if *onlyFeatures != "" && *onlyFeatures != "none" {
		require.ElementsMatch(t, asked, names, "-features names one that does not exist")
	}
	return names, steps
}

// choosePlan gives each destination a topic of its own, and some that it shares. The alarms file
// shares none and is never stuck, so nothing excuses a refusal of its topic.
func (s *scenario) choosePlan() plan {
	p := plan{
		primaries: 1, secondaries: 1, sinksOnPrimary: true, redisDedupe: s.chance(2), ttl: forever,
		retain: pick(s.rand, 0, 5*time.Second, forever, forever),
		topics: map[string][]string{toFile: {"orders", "audit", "only.*", movingTopic, unroutedTopic}},
	}
	p.postOnly = s.chance(3)
	if s.has[withCap] {
		p.maxBytes = pick(s.rand, 192*config.KiB, 512*config.KiB, config.MiB)
	}
	s.destinations = []*destination{
		{name: toAlarms}, {name: toLocal}, {name: toWebhook, ip: webhookIP},
		{name: toLink, ip: secondaryIP(0), topics: []string{unroutedTopic}},
	}
	if s.chance(2) {
		s.destinations = append(s.destinations, &destination{name: toStream, ip: streamIP})
	}
	for _, d := range s.destinations {
		d.topics = append(d.topics, ownTopic(d.name))
		d.entries = map[*message]*entry{}
		for _, topic := range []string{"orders", "audit"} {
			if d.name != toAlarms && !s.chance(3) {
				d.topics = append(d.topics, topic)
			}
		}
		d.moving = d.name != toAlarms && s.chance(2)
		p.topics[d.name] = d.patterns()
	}
	return p
}

func (d *destination) patterns() []string {
	if d.moving {
		return append(slices.Clone(d.topics), movingTopic)
	}
	return d.topics
}

func (s *scenario) destination(name string) *destination {
	return s.destinations[slices.IndexFunc(s.destinations, func(d *destination) bool { return d.name == name })]
}

// anyDestination returns any but the alarms file.
func (s *scenario) anyDestination() *destination { return pick(s.rand, s.destinations[1:]...) }
