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

// A feature is what a seed adds to its tiers: settings, and the steps that go with them. Any step may be nil.
type feature struct {
	faults []func() // are picked at random, among all other faults

	begin        func() // prepares the running system, before any traffic
	heal         func() // is the operator's part in ending the feature's faults
	probe        func() // checks progress on the healed system, where no other fault excuses a wait
	afterReclaim func() // checks what is left at the very end
}

// topologyFeatures lists the functions that add a feature. Each returns nil if its feature does not fit the tiers.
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

// chooseFeatures adds some features at random. A feature's settings depend only on the seed, so that -with can
// narrow a failure.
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

// runSteps runs one step of each feature that has that step.
func (s *topology) runSteps(stepOf func(*feature) func()) {
	for _, f := range s.features {
		if step := stepOf(f); step != nil {
			step()
		}
	}
}

// anyTier returns a tier for which fits is true, or nil.
func (s *topology) anyTier(fits func(*tier) bool) *tier {
	fitting := slices.DeleteFunc(slices.Clone(s.tiers), func(t *tier) bool { return !fits(t) })
	if len(fitting) == 0 {
		return nil
	}
	return pick(s.rand, fitting...)
}

// running returns the relays of a tier that are not retired.
func (t *tier) running() []*host {
	return slices.DeleteFunc(slices.Clone(t.hosts), func(h *host) bool { return h.retired.Load() })
}

// editing returns an edit of the destination with a name.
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

// applyEdits has a relay take its edited config now. If a reload fails, the operator kills the relay.
func (s *topology) applyEdits(h *host) {
	err := h.reload(func(*config.Config) {})
	h.logf("is reloaded: %v", err)
	if err != nil {
		h.crash(killed(), 0)
	}
}

// probeMessage returns a message that some application takes, and that no operator has a reason to stop.
func (s *topology) probeMessage(h *host, idSuffix string) *message {
	m := s.plain(h, "orders", 100, idSuffix)
	s.model.update([]*message{m}, func(m *message) { m.To = "" })
	return m
}

// within reports whether a condition comes true before a limit. The time of syncs does not count.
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
