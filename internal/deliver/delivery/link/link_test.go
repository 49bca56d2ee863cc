package link_test

import (
	"crypto/sha512"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/testkit/enginetest"
)

// gaps returns the number of seconds between each of the times and the next.
func gaps(times []time.Time) (seconds []float64) {
	for i := 1; i < len(times); i++ {
		seconds = append(seconds, times[i].Sub(times[i-1]).Seconds())
	}
	return seconds
}

func TestAskingForReceiptsSlowsDownAndEndsWithTheLast(t *testing.T) {
	withLink(t, nil, func(r *rig) {
		began := time.Now()
		r.AcceptEach(1, 10)
		assert.EqualValues(t, 1, r.After(time.Hour).Forwarded)
		asked := r.far.look().asked
		assert.Equal(t, roundTrip+time.Second, asked[0].Sub(began))
		assert.Equal(t, []float64{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 900, 900}, gaps(asked))

		r.far.change(func() {
			r.far.down = true
			r.far.asked = nil
		})
		assert.Contains(t, r.After(20*time.Minute).Cause, "it is down")
		assert.Equal(t, []float64{60, 60, 60}, gaps(r.far.look().asked[:4]))

		r.far.change(func() {
			r.far.down = false
			r.far.state = envelope.Delivered
			r.far.asked = nil
		})
		d := r.After(time.Minute)
		assert.Equal(t, []any{uint64(0), uint64(1), ""}, []any{d.Forwarded, d.Delivered, d.Cause})
		r.After(time.Hour)
		assert.Len(t, r.far.look().asked, 1)
	})
}

func TestOnlyItsHoldersReceiptFreesAMessage(t *testing.T) {
	withLink(t, nil, func(r *rig) {
		r.AcceptEach(1, 10)
		r.After(roundTrip)
		push := func(receiver string, lane uint64) uint64 {
			r.far.listener.Pushed(
				receiver,
				envelope.Receipt{Lane: lane, Spans: []envelope.Span{{End: 100, State: envelope.Delivered}}},
			)
			return r.After(0).Delivered
		}
		lane := r.far.look().lane
		assert.Zero(t, push("standby", lane))
		assert.Zero(t, push("hq", lane+2))
		assert.EqualValues(t, 1, push("hq", lane))
		assert.EqualValues(t, 1, push("hq", lane), "a repeat counts for nothing")
		r.After(time.Hour)
		assert.Empty(t, r.far.look().asked, "a pushed receipt spares the question")
	})
}

func TestALoneMessageDoesNotWaitForTheAnswerBeforeIt(t *testing.T) {
	withLink(t, nil, func(r *rig) {
		r.AcceptEach(5, 10)
		assert.Equal(t, r.Sent, r.far.look().ids)
		assert.EqualValues(t, 5, r.After(0).Pending)
		assert.EqualValues(t, 5, r.After(roundTrip).Forwarded)
	})
}

func TestARefusalVoidsTheBatchesBehindIt(t *testing.T) {
	withLink(t, nil, func(r *rig) {
		r.far.change(func() { r.far.refuses = "m2" })
		r.AcceptEach(5, 10)
		d := r.After(roundTrip)
		assert.Equal(t, []any{uint64(2), uint64(3), 1}, []any{d.Forwarded, d.Pending, d.Failures})
		assert.EqualValues(t, 5, r.After(time.Minute).Forwarded)
		assert.Equal(t, r.Sent, r.far.look().ids)
	})
}

func TestABudgetRenewsAtMidnight(t *testing.T) {
	const budget = 200 << 10
	withLink(t, func(s *driver.Spec) { s.Budget = ordered.Budget{Bytes: budget} }, func(r *rig) {
		midnight := time.Now()
		time.Sleep(23 * time.Hour)
		r.AcceptEach(35, 10<<10)
		d := r.After(time.Hour - time.Second)
		assert.Equal(t, "waiting", d.State)
		assert.True(t, d.Budget.RenewsAt.Equal(midnight.AddDate(0, 0, 1)))
		assert.InDelta(t, budget, r.far.look().wireBytes, 64<<10)

		d = r.After(time.Minute)
		assert.Equal(t, []any{"ready", uint64(0)}, []any{d.State, d.Pending})
		assert.True(t, d.Budget.RenewsAt.Equal(midnight.AddDate(0, 0, 2)))
		assert.Equal(t, r.Sent, r.far.look().ids)
	})
}

func TestABatchThatIsLargerThanABudgetIsSplitAndNotRejected(t *testing.T) {
	withLink(t, func(s *driver.Spec) { s.Budget = ordered.Budget{Bytes: 32 << 10} }, func(r *rig) {
		time.Sleep(24*time.Hour - 20*time.Second)
		r.AcceptEach(1, 40<<10)
		r.After(time.Second)
		for i := range 6 {
			r.Accept(envelope.Envelope{ExpiresIn: 100 * time.Hour, Data: enginetest.Noise(i+1, 10<<10)})
		}
		assert.Zero(t, r.After(time.Minute).Dead)
	})
}

func TestMessagesThatAreMostlyTopicKeepToABudget(t *testing.T) {
	withLink(t, func(s *driver.Spec) { s.Budget = ordered.Budget{Bytes: 32 << 10} }, func(r *rig) {
		batch := r.Intake.Begin()
		for i := range 2000 {
			batch.Add(
				[]envelope.Envelope{
					{
						ID:     fmt.Sprint(i),
						Topic:  fmt.Sprintf("%x", sha512.Sum512(fmt.Append(nil, i))),
						Origin: "shop",
						Time:   time.Now(),
					},
				},
			)
		}
		require.NoError(t, batch.Commit())
		assert.Zero(t, r.After(time.Hour).Dead)
		assert.InDelta(t, 32<<10, r.far.look().wireBytes, 32<<10)
		assert.NotEmpty(t, r.far.look().ids)
	})
}

func TestARateByTheHourSpreadsMessagesOverIt(t *testing.T) {
	withLink(t, func(s *driver.Spec) { s.Rate = 6.0 / 3600 }, func(r *rig) {
		r.AcceptEach(10, 10)
		r.After(time.Minute)
		for n := 1; n <= 6; n++ {
			require.Equal(t, r.Sent[:n], r.far.look().ids)
			r.After(10 * time.Minute)
		}
	})
}

func TestALinkWithForwardedMessagesCannotBeLeftOut(t *testing.T) {
	withLink(t, nil, func(r *rig) {
		r.AcceptEach(1, 10)
		r.After(time.Second)
		require.ErrorIs(t, r.Configure(), delivery.ErrBacklog)

		r.far.change(func() { r.far.state = envelope.Delivered })
		assert.EqualValues(t, 1, r.After(time.Minute).Delivered, "the link goes on")
		assert.NoError(t, r.Configure())
	})
}
