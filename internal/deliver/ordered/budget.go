package ordered

import (
	"time"

	"github.com/relay/relay/internal/base/wire"
)

const (
	// budgetSlack is how far one message may pass a budget. With what frames and TLS add, that stays under 64 KiB.
	budgetSlack = 32 << 10
	// reserveAhead is what a crash may count as spent although it was not. It spares most batches a sync.
	reserveAhead = 32 << 10
)

// A Budget is the wire bytes that a destination may use in each calendar day or month, in UTC.
type Budget struct {
	Bytes   uint64 // zero: no limit
	Monthly bool
}

func (b Budget) period(now time.Time) (start, end time.Time) {
	year, month, day := now.UTC().Date()
	if b.Monthly {
		start = time.Date(year, month, 1, 0, 0, 0, 0, time.UTC)
		return start, start.AddDate(0, 1, 0)
	}
	start = time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	return start, start.AddDate(0, 0, 1)
}

// Spending is how much of a budget is used.
//
// Bytes are reserved, and that is synced, before they are sent. After a crash all that was reserved counts as spent.
type Spending struct {
	Budget
	Spent    uint64
	since    time.Time // the start of its period
	reserved uint64
}

// Add counts some bytes. A clock that has gone back begins no new period, and one that was far ahead does.
func (s *Spending) Add(now time.Time, bytes uint64) {
	start, end := s.period(now)
	if start.After(s.since) || s.since.After(end.AddDate(0, 1, 0)) {
		s.since = start
		s.Spent = 0
		s.reserved = 0
	}
	s.Spent += bytes
}

// Left returns the bytes that are left.
func (s *Spending) Left() uint64 { return s.Bytes - min(s.Spent, s.Bytes) }

// Renews returns when the next period begins.
func (s *Spending) Renews() time.Time {
	_, end := s.period(s.since)
	return end
}

// BatchBytes returns the most that a batch should take, given the bytes of those under way.
func (s *Spending) BatchBytes(underWay int) int {
	left := int(min(s.Left(), 1<<30))
	return max(left-left/64-underWay, 1)
}

// Fits reports whether a batch may go now, and whether it could in any period.
func (s *Spending) Fits(size, underWay int) (now, ever bool) {
	bytes := uint64(size + underWay)
	return s.Left() > 0 && bytes+bytes/128 <= s.Left()+budgetSlack, uint64(size+size/128) <= s.Bytes+budgetSlack/2
}

// Reserve makes sure that some more bytes are reserved, and reports whether that changed the note.
func (s *Spending) Reserve(bytes int) bool {
	needed := s.Spent + uint64(bytes)
	if needed <= s.reserved {
		return false
	}
	s.reserved = needed + reserveAhead
	return true
}

// Unreserve gives back what is reserved and not spent.
func (s *Spending) Unreserve() { s.reserved = s.Spent }

// Encode writes the start of the period in Unix seconds, and the reserved bytes.
func (s *Spending) Encode() []byte {
	return wire.Uints(nil, uint64(max(s.since.Unix(), 0)), s.reserved)
}

// DecodeSpending is the reverse of Encode.
func DecodeSpending(b Budget, note []byte) *Spending {
	r := wire.Reader{Rest: note}
	s := &Spending{Budget: b, since: time.Unix(int64(r.Uint()), 0), reserved: r.Uint()}
	s.Spent = s.reserved
	return s
}
