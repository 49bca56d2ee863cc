package ordered

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func date(month time.Month, day, hour int) time.Time {
	return time.Date(2030, month, day, hour, 0, 0, 0, time.UTC)
}

func TestABudgetRenewsWithTheCalendarAndNotWithAClockThatGoesBack(t *testing.T) {
	for _, c := range []struct {
		name    string
		monthly bool
		then    time.Time
		left    uint64
	}{
		{"later that day", false, date(3, 15, 23), 400},
		{"that day in UTC, the next one elsewhere", false, date(3, 15, 23).In(time.FixedZone("east", 5*3600)), 400},
		{"the next day", false, date(3, 16, 0), 1000},
		{"the day before", false, date(3, 14, 12), 400},
		{"the month's last day", true, date(3, 31, 23), 400},
		{"the next month", true, date(4, 1, 0), 1000},
		{"the month before", true, date(2, 1, 0), 400},
		{"a year before, so the clock was wrong", true, date(3, 15, 12).AddDate(-1, 0, 0), 1000},
	} {
		s := DecodeSpending(Budget{Bytes: 1000, Monthly: c.monthly}, nil)
		s.Add(date(3, 15, 12), 600)
		s.Add(c.then, 0)
		assert.Equal(t, c.left, s.Left(), c.name)
		assert.True(t, s.Renews().After(c.then), c.name)
	}
}

func TestACrashCountsWhatWasReservedAsSpent(t *testing.T) {
	budget := Budget{Bytes: 1 << 20}
	s := DecodeSpending(budget, nil)
	s.Add(date(3, 15, 12), 0)
	assert.True(t, s.Reserve(1000))
	s.Add(date(3, 15, 12), 1000)
	assert.False(t, s.Reserve(1000), "a small batch needs no sync of its own")
	assert.EqualValues(t, 1000+reserveAhead, DecodeSpending(budget, s.Encode()).Spent)

	s.Unreserve()
	assert.EqualValues(t, 1000, DecodeSpending(budget, s.Encode()).Spent, "after a clean stop")
}

func TestABatchPassesABudgetOnlyByItsSlack(t *testing.T) {
	s := DecodeSpending(Budget{Bytes: 1 << 20}, nil)
	fits := func(size, underWay int) [2]bool {
		now, ever := s.Fits(size, underWay)
		return [2]bool{now, ever}
	}
	s.Add(date(3, 15, 12), 1<<20-10_000)
	assert.Less(t, s.BatchBytes(4000), 6000)
	assert.Equal(t, [2]bool{true, true}, fits(30_000, 0))
	assert.Equal(t, [2]bool{false, true}, fits(30_000, 20_000))
	assert.Equal(t, [2]bool{false, false}, fits(2<<20, 0))
	s.Add(date(3, 15, 12), 10_000)
	assert.Equal(t, [2]bool{false, true}, fits(1, 0))
}
