package routing

import "math"

// A Location is a position in the journal, or Nowhere. It is stored as the position plus one, so that zero can mean
// Nowhere. Locations therefore sort like their positions, with Nowhere first.
type Location uint64

// These are the first and the last Location.
const (
	Nowhere     Location = 0              // the Location without a position
	MaxLocation Location = math.MaxUint64 // no Location is later
)

// LocationOf returns the Location of a position.
func LocationOf(position uint64) Location { return Location(min(position, math.MaxUint64-1) + 1) }

// Position returns the journal position that l stands for. For Nowhere it returns zero.
func (l Location) Position() uint64 { return uint64(max(l, 1) - 1) }

// Before reports whether l lies before a position. Nowhere lies before every position.
func (l Location) Before(position uint64) bool { return uint64(l) <= position }
