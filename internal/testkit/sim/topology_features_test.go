package sim

import (
	"flag"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/config"
)

var onlyTopologyFeatures = flag.String(
	"with",
	"",
	"give every topology exactly these features, where they fit it, separated by commas; or none",
)

// A feature is something extra that a seed tests, such as a budget: its settings, and the functions that exercise and
// check it. Any of the functions may be nil.
type feature struct {
	faults []func() // the feature's own faults, which are picked at random among all others

	begin        func() // prepares the running system, before any traffic
	heal         func() // does what an operator must do to end the feature's faults
	probe        func() // checks that messages move once all faults have ended
	afterReclaim func() // checks what is left at the very end, after the nodes have freed their space
}

// topologyFeatures lists the functions that add a feature, such as a budget, to a seed. Each returns nil if its feature
// does not fit the seed's relays.
var topologyFeatures = []struct {
	name string
	add  func(*topology) *feature
}{
	{"budget", (*topology).addBudget},
	{"prefer-first", (*topology).addPreferFirst},
	{"two-addresses", (*topology).addSecondAddress},
	{"max-pending", (*topology).addMaxPending},
	{"renames", (*topology).addRenames},
	{"replicas", (*topology).addReplicas},
	{"lost-invites", (*topology).addLostInvites},
	{"forget", (*topology).addForget},
	{"dying-workers", (*topology).addDyingWorkers},
	{"enrolment", (*topology).addEnrolment},
}

// chooseFeatures adds some random features, such as a budget, to the seed. A feature's settings depend only on the
// seed, so that the flag -with can narrow a failure to some features.
func (s *topology) chooseFeatures() {
	asked := strings.Split(*onlyTopologyFeatures, ",")
	known := []string{"", "none"}
	share := pick(s.rand, 0, 0.3, 0.5, 0.8)
	for _, kind := range topologyFeatures {
		known = append(known, kind.name)
		chosen := s.rand.Float64() < share
		if *onlyTopologyFeatures != "" {
			chosen = slices.Contains(asked, kind.name)
		}
		seedsRand := s.rand
		s.rand = newRand(seedsRand.Uint64())
		if chosen {
			s.addFeature(kind.name, kind.add(s))
		}
		s.rand = seedsRand
	}
	require.Subset(s.test, known, asked, "-with names a feature that does not exist")
}

func (s *topology) addFeature(name string, f *feature) {
	if f != nil {
		s.features = append(s.features, f)
		s.featureNames = append(s.featureNames, name)
	}
}

// runSteps calls the same function, such as the one that ends faults, of each of the seed's features. stepOf picks that
// function, which may be nil.
func (s *topology) runSteps(stepOf func(*feature) func()) {
	for _, f := range s.features {
		if step := stepOf(f); step != nil {
			step()
		}
	}
}

// anyTier returns a random tier for which the given function returns true, or nil.
func (s *topology) anyTier(fits func(*tier) bool) *tier {
	fitting := slices.DeleteFunc(slices.Clone(s.tiers), func(t *tier) bool { return !fits(t) })
	if len(fitting) == 0 {
		return nil
	}
	return pick(s.rand, fitting...)
}

// running returns the relays of a tier that have not been stopped for ever.
func (t *tier) running() []*host {
	return slices.DeleteFunc(slices.Clone(t.hosts), func(h *host) bool { return h.retired.Load() })
}

// editing returns a config edit that changes the destination with the given name.
func editing(name string, change func(*config.Destination)) func(*config.Config) {
	return func(c *config.Config) {
		for i := range c.Destinations {
			if c.Destinations[i].Name == name {
				change(&c.Destinations[i])
			}
		}
	}
}

// edit changes a destination at all of a tier's relays, for their next start or reload.
func (t *tier) edit(name string, change func(*config.Destination)) {
	for _, h := range t.hosts {
		h.edit(editing(name, change))
	}
}

// applyEdits makes a relay use its edited config now, by a reload. If the reload fails, it kills the relay, which then
// restarts with that config.
func (s *topology) applyEdits(h *host) {
	err := h.reload(func(*config.Config) {})
	h.logf("is reloaded: %v", err)
	if err != nil {
		h.crash(killed(), 0)
	}
}

// probeMessage returns a new test message that some application takes, and that no simulated operator will discard or
// make a dead letter.
func (s *topology) probeMessage(h *host, idSuffix string) *message {
	m := s.plain(h, "orders", 100, idSuffix)
	s.model.update([]*message{m}, func(m *message) { m.To = "" })
	return m
}

// within reports whether a condition comes true within a time limit. Time during which a disk syncs does not count.
func (w *world) within(limit time.Duration, condition func() bool) bool {
	for deadline := w.freeTime() + limit; !condition(); w.sleepFree(250 * time.Millisecond) {
		if w.freeTime() > deadline {
			return false
		}
	}
	return true
}

// arrivedEverywhere reports whether each application that takes a message has the message.
func (s *topology) arrivedEverywhere(m *message) bool {
	have := s.holdings()
	return !slices.ContainsFunc(appsOf(s.path(m)...), func(a app) bool { return a.takes(m) && !have.has(a, m) })
}
