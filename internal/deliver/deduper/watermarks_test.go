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

func mark(position uint64, except ...uint64) Watermark { return Watermark{position, except} }

// both returns a node's two watermarks (for its own claims, and for claims that it took over) with the same value. They
// are equal when no message waits on another node.
func both(position uint64, except ...uint64) Watermarks {
	return Watermarks{mark(position, except...), mark(position, except...)}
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
		"nothing is parked": {want: both(5000)},
		"parked messages are listed once": {
			undelivered: parkedAt(3, 3, 4999),
			want:        both(5000, 3, 4999),
		},
		"later ones need no listing": {undelivered: parkedAt(5000), want: both(5000)},
		"a claim is listed where it is": {
			undelivered: []routing.Lineage{{Home: 1, Claim: 91}, {Home: 8, Claim: 8}},
			want:        both(5000, 7, 90),
		},
		"a message that was parked before dedupe saw it is claimed at its home": {
			undelivered: []routing.Lineage{{Home: 5}},
			want:        both(5000, 4),
		},
		"too many to list": {
			undelivered: parkedAt(many...),
			want:        both(2048, many[:maxExceptions]...),
		},
		"a waiting copy holds up no later claim, on which another node may wait": {
			undelivered: parkedAt(50),
			waiting:     parkedAt(40),
			want:        Watermarks{mark(5000, 50), mark(5000, 40, 50)},
		},
		"too many waiting copies stop only one": {
			undelivered: parkedAt(4000),
			waiting:     parkedAt(many...),
			want:        Watermarks{mark(5000, 4000), mark(2048, many[:maxExceptions]...)},
		},
		"format 1 kept no claim's place":   {undelivered: []routing.Lineage{{}}},
		"nor that of a copy that is there": {waiting: []routing.Lineage{{}}, want: Watermarks{Own: mark(5000)}},
	} {
		assert.Equal(t, c.want, watermarks(5000, c.undelivered, c.waiting), name)
	}
}

func TestAWatermarkNeverGoesBack(t *testing.T) {
	published := Watermarks{mark(50, 7), mark(40, 7, 30)}
	assert.Equal(t, published, Watermarks{}.After(published))
	assert.Equal(t, Watermarks{mark(60), mark(40, 7, 30)}, Watermarks{mark(60), mark(10)}.After(published))
	assert.True(t, published.Covers(7))
	assert.False(t, published.Covers(8))
}

func TestAnEpochIsPublishedUntilAllOfItIsDelivered(t *testing.T) {
	epochs := journal.Epochs{{ID: 1, End: 10}, {ID: 3, First: 10, End: 20}, {ID: 5, First: 20, End: 30}}
	assert.Equal(t, []dedupe.Progress{
		{Epoch: 3, Position: 20},
		{Epoch: takeoverID(3), Position: 20},
		{Epoch: 5, Position: 28, Except: []uint64{22}},
		{Epoch: takeoverID(5), Position: 21},
	}, Watermarks{mark(28, 22), mark(21)}.progress(epochs, Watermarks{mark(25, 12), mark(21, 12)}),
		"the group has yet to hear that 12 is delivered")
}
