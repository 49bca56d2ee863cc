package sim

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// A tally counts how much a simulation has checked: the pairs of a message and a sink, and how many of those had to
// arrive, to arrive only once, and to arrive in order.
type tally struct{ pairs, arrived, once, ordered int }

func (t *tally) add(other tally) {
	t.pairs += other.pairs
	t.arrived += other.arrived
	t.once += other.once
	t.ordered += other.ordered
}

// floors has, for each kind of simulation, the least number of deliveries that an average seed must check. So the test
// fails if too many checks are relaxed, or the traffic stops early. Each number is about three quarters of the average
// over many seeds.
var floors = map[string]tally{
	"TestSimulationOfFaults":     {pairs: 250, arrived: 240, once: 160, ordered: 190},
	"TestSimulationOfFeatures":   {pairs: 450, arrived: 400, once: 320, ordered: 190},
	"TestSimulationOfReplies":    {pairs: 25, arrived: 25, once: 25},
	"TestSimulationOfTopologies": {pairs: 230, arrived: 170, once: 75, ordered: 50},
	"TestSimulationOfTables":     {pairs: 180, arrived: 165, once: 70, ordered: 85},
	"TestSimulationOfFolders":    {pairs: 15, arrived: 15},
	"TestSimulationOfState":      {pairs: 450, arrived: 400, ordered: 480},
	"TestSimulationOfSites":      {pairs: 145, arrived: 105, once: 60, ordered: 45},
}

// manySeeds is how many seeds it takes for the average number of checked deliveries to be steady.
const manySeeds = 100

// checkFloor fails the test if its seeds have checked too few deliveries. With only a few seeds, it demands a fifth of
// the usual minimum.
func checkFloor(t *testing.T, total tally, seeds int) {
	floor, known := floors[t.Name()]
	assert.True(t, known, "this kind of seed has no floor")
	if seeds < manySeeds {
		seeds = max(seeds/5, 1)
	}
	assert.GreaterOrEqual(t, total.pairs, seeds*floor.pairs, "pairs of a message and a sink")
	assert.GreaterOrEqual(t, total.arrived, seeds*floor.arrived, "pairs that had to arrive")
	assert.GreaterOrEqual(t, total.once, seeds*floor.once, "pairs that had to arrive only once")
	assert.GreaterOrEqual(t, total.ordered, seeds*floor.ordered, "pairs that had to arrive in order")
}
