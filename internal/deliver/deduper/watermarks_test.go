package deduper

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// parkedAt returns a Lineage for each position. It describes a record that was first stored there, and made its claim
// there.
func parkedAt(positions ...uint64) (all []routing.Lineage) {
	for _, p := range positions {
		all = append(all, routing.Lineage{Home: routing.LocationOf(p), Claim: routing.LocationOf(p)})
	}
	return all
}

func TestAWatermarkPassesNoUndeliveredClaimThatItDoesNotList(t *testing.T) {
	var many []uint64
	for p := range uint64(maxExceptions + 1) {
		many = append(many, 2*p)
	}
	for name, c := range map[string]struct {
		undelivered, waiting []routing.Lineage
		want                 Watermarks
	}{
		"nothing is parked": {want: Watermarks{5000, 5000, nil}},
		"parked messages are listed once": {
			undelivered: parkedAt(3, 3, 4999),
			want:        Watermarks{5000, 5000, []uint64{3, 4999}},
		},
		"later ones need no listing": {undelivered: parkedAt(5000), want: Watermarks{5000, 5000, nil}},
		"a claim is listed where it is": {
			undelivered: []routing.Lineage{{Home: 1, Claim: 91}, {Home: 8, Claim: 8}},
			want:        Watermarks{5000, 5000, []uint64{7, 90}},
		},
		"a message that was parked before dedupe saw it is claimed at its home": {
			undelivered: []routing.Lineage{{Home: 5}},
			want:        Watermarks{5000, 5000, []uint64{4}},
		},
		"too many to list": {
			undelivered: parkedAt(many...),
			want:        Watermarks{2048, 2048, many[:maxExceptions]},
		},
		"a waiting copy holds only one":    {waiting: parkedAt(40), want: Watermarks{5000, 40, nil}},
		"format 1 kept no claim's place":   {undelivered: []routing.Lineage{{}}},
		"nor that of a copy that is there": {waiting: []routing.Lineage{{}}, want: Watermarks{Own: 5000}},
	} {
		assert.Equal(t, c.want, watermarks(5000, c.undelivered, c.waiting), name)
	}
}

func TestAWatermarkNeverGoesBack(t *testing.T) {
	published := Watermarks{50, 40, []uint64{7}}
	assert.Equal(t, published, Watermarks{}.After(published))
	assert.Equal(t, Watermarks{60, 40, nil}, Watermarks{60, 10, nil}.After(published))
	assert.True(t, published.Covers(7))
	assert.False(t, published.Covers(8))
}

func TestAnEpochIsPublishedUntilAllOfItIsDelivered(t *testing.T) {
	epochs := journal.Epochs{{ID: 1, End: 10}, {ID: 3, First: 10, End: 20}, {ID: 5, First: 20, End: 30}}
	assert.Equal(t, []dedupe.Progress{
		{Epoch: 3, Position: 20, Except: []uint64{}},
		{Epoch: takeoverID(3), Position: 20, Except: []uint64{}},
		{Epoch: 5, Position: 28, Except: []uint64{22}},
		{Epoch: takeoverID(5), Position: 21, Except: []uint64{}},
	}, Watermarks{28, 21, []uint64{22}}.progress(epochs, Watermarks{25, 21, []uint64{12}}),
		"the group has yet to hear that 12 is delivered")
}
