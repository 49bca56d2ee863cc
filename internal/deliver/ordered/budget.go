package ordered

import (
	"time"

	"github.com/relay/relay/internal/base/wire"
)

const (
	// budgetSlack is how many bytes one message may exceed a Budget by. Even with the overhead of frames and TLS, the
	// excess stays under 64 KiB.
	budgetSlack = 32 << 10
	// reserveAhead is how many extra bytes of the Budget each reservation takes, so that most batches need no new
	// reservation and no disk sync. After a crash, up to this many bytes count as spent although they were not sent.
	reserveAhead = 32 << 10
)

// A Budget is the number of bytes on the wire that a destination may use in each calendar day or month, in UTC.
type Budget struct {
	Bytes   uint64 // the limit for each day or month; zero means no limit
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
// Before bytes are sent, they are reserved, and the reservation is synced. After a crash, all reserved bytes count as
// spent.
type Spending struct {
	Budget
	Spent    uint64
	since    time.Time // the start of the current day or month
	reserved uint64
}

// Add counts bytes as spent. If a new period (day or month) has begun, Add first resets the count. A clock that goes
// back does not begin a new period, unless the recorded period is over a month in the future. That shows that the clock
// was wrong before.
func (s *Spending) Add(now time.Time, bytes uint64) {
	start, end := s.period(now)
	if start.After(s.since) || s.since.After(end.AddDate(0, 1, 0)) {
		s.since = start
		s.Spent = 0
		s.reserved = 0
	}
	s.Spent += bytes
}

// Left returns how many bytes of the budget are not spent.
func (s *Spending) Left() uint64 { return s.Bytes - min(s.Spent, s.Bytes) }

// Renews returns when the budget's next day or month begins.
func (s *Spending) Renews() time.Time {
	_, end := s.period(s.since)
	return end
}

// BatchBytes returns the largest size for the next batch, given the bytes of the batches that are under way.
func (s *Spending) BatchBytes(underWay int) int {
	left := int(min(s.Left(), 1<<30))
	return max(left-left/64-underWay, 1)
}

// Fits reports whether a batch of the given size may be sent now, and whether it would fit a whole unused budget.
func (s *Spending) Fits(size, underWay int) (now, ever bool) {
	bytes := uint64(size + underWay)
	now = s.Left() > 0 && bytes+bytes/128 <= s.Left()+budgetSlack
	ever = uint64(size+size/128) <= s.Bytes+budgetSlack/2
	return now, ever
}

// Reserve makes sure that the given bytes of the budget are reserved, besides the bytes already spent. It reports
// whether the reservation grew. If so, the caller must sync the result of Encode to disk before sending.
func (s *Spending) Reserve(bytes int) bool {
	needed := s.Spent + uint64(bytes)
	if needed <= s.reserved {
		return false
	}
	s.reserved = needed + reserveAhead
	return true
}

// Unreserve returns to the budget the bytes that are reserved but not spent.
func (s *Spending) Unreserve() { s.reserved = s.Spent }

// Encode returns the stored form of how much of the budget is used: the start of the day or month in Unix seconds, and
// the reserved bytes.
func (s *Spending) Encode() []byte {
	return wire.Uints(nil, uint64(max(s.since.Unix(), 0)), s.reserved)
}

// DecodeSpending decodes how much of a link's budget was used, from its stored form. All reserved bytes count as spent.
func DecodeSpending(b Budget, note []byte) *Spending {
	r := wire.Reader{Rest: note}
	s := &Spending{Budget: b, since: time.Unix(int64(r.Uint()), 0), reserved: r.Uint()}
	s.Spent = s.reserved
	return s
}
