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

// These are the features that one seed of TestSimulationOfFeatures may combine.
const (
	withStuck    = "stuck"    // destinations that deliver nothing until the end
	withCap      = "cap"      // a small storage.max_bytes, and more messages than fit
	withDelays   = "delays"   // delayed messages
	withKeys     = "keys"     // ordering keys
	withRepeats  = "repeats"  // messages that the producer sends twice
	withPoison   = "poison"   // single messages that the webhook fails
	withRuns     = "runs"     // long series of messages that the webhook fails, and large such messages
	withSlow     = "slow"     // slow calls, and token and timeout edits during them
	withMoves    = "moves"    // edits that move a topic between destinations
	withConvert  = "convert"  // a config edit that turns the link into a sink
	withUnrouted = "unrouted" // a topic that the secondary takes only at the end
	withDiscards = "discards" // the commands "discard" and "dead discard"
	withResends  = "resends"  // discards, after which the producer sends the message again
	withDeadAdd  = "dead-add" // the commands "dead add" and "dead replay"
	withReplays  = "replays"  // replays of delivered messages
	withSearches = "searches" // paged searches
	withRestarts = "restarts" // clean stops
	withInbox    = "inbox"    // an inbox in the webhook's place, whose workers die, nack and extend
	withKills    = "kills"    // kills and power cuts
)

// features lists each feature that a seed may test, with the actions that it adds for producers and operators.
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
	sent         []*message // the messages that the primary accepted, in order
	resent       map[*message]bool
	records      int    // how many messages the primary accepted, counting repeats
	duplicates   bounds // the least and the most duplicates that the node's status may show

	hangingRun []*message // a series of messages with no key, whose webhook calls all hang

	replacing atomic.Bool    // set while the node is being stopped or started
	taken     map[string]int // how many times each costly action has been tried, by name
}

// A step is something that a producer or an operator does.
type step func(*scenario)

// These are the reasons for which a simulated destination can be stuck.
const (
	paused     = "paused"
	gated      = "gated" // its send_when condition is false
	down       = "down"
	unanswered = "unanswered" // its replies are lost, so the node cannot tell whether a batch arrived
)

// A destination is the model of one of the primary's destinations.
type destination struct {
	name      string
	ip        string   // the address that the destination sends to; empty for a file
	topics    []string // the topics that the destination always takes
	moving    bool     // set while the destination takes the topic that config edits move around
	stuck     string
	converted bool // set once a reload has turned this link into a file sink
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
		s.model.noteAll(nodeKilled)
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

// atMost counts one more try of a costly action, and reports whether the action is still within the given number of
// times.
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

// choosePlan picks the destinations and settings for one seed. Each destination gets a topic of its own, and some that
// it shares. The file sink "alarms" shares none and is never stuck, so the node must never refuse its topic.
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

// anyDestination returns a random destination, other than the file sink "alarms", which must stay healthy.
func (s *scenario) anyDestination() *destination { return pick(s.rand, s.destinations[1:]...) }
