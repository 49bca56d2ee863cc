package folder

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestReadingAheadFollowsTheLinksSpeedUpAndDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a ahead
		var position uint64
		carry := func(rounds int, bytesASecond int64, roundTrip time.Duration) {
			for range rounds {
				bytes := a.room()
				position++
				a.add(position, &file{}, bytes)
				time.Sleep(roundTrip + time.Duration(bytes)*time.Second/time.Duration(bytesASecond))
				a.taken(position)
			}
		}
		carry(25, 1<<30, 600*time.Millisecond)
		assert.EqualValues(t, mostAhead, a.room())
		carry(1, 8000, 0)
		assert.EqualValues(t, leastAhead, a.room())
	})
}
