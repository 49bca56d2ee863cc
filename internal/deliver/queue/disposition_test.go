package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/parked"
)

func TestWhatBecomesOfARecordWhenItsTurnComes(t *testing.T) {
	const m = time.Minute
	now := time.Now()
	type is struct{ link, served, untaken, unrouted bool }
	for _, c := range []struct {
		name           string
		age, stored    time.Duration // the message's age by its origin's clock, and how long it has been stored here
		delay, expires time.Duration
		verdict        dedupe.Verdict
		is             is
		want           string
	}{
		{name: "nothing is against it", want: "send"},
		{name: "it expires later", age: m, expires: 2 * m, want: "send"},
		{name: "it expires now", age: m, expires: m, want: "expired"},
		{name: "part of its delay has passed", age: 4 * m, delay: 10 * m, want: "wait 6m0s"},
		{name: "its delay has passed", age: 10 * m, delay: 10 * m, want: "send"},
		{name: "its origin's clock is ahead", age: -600 * m, stored: m, delay: 10 * m, want: "wait 9m0s"},
		{name: "this clock went back", age: -600 * m, stored: -600 * m, delay: 10 * m, want: "wait 10m0s"},
		{name: "it has served its delay", delay: 10 * m, is: is{served: true}, want: "send"},
		{name: "a link leaves the delay to the far end", delay: 10 * m, is: is{link: true}, want: "send"},
		{name: "it would expire while it waits", delay: 10 * m, expires: 5 * m, want: "expired"},
		{name: "a conflict comes before all else", verdict: dedupe.Conflict, age: m, expires: m, want: "conflict"},
		{name: "another node has claimed it", verdict: dedupe.Contested, delay: m, want: "recheck"},
		{name: "another destination has its topic", is: is{untaken: true}, want: "wait 0s"},
		{name: "it moves only after its delay", delay: m, is: is{untaken: true}, want: "wait 1m0s"},
		{name: "no destination has its topic", is: is{untaken: true, unrouted: true}, want: "unrouted"},
	} {
		as := dispose(&envelope.Envelope{Time: now.Add(-c.age), Delay: c.delay, ExpiresIn: c.expires}, &circumstances{
			now:     now,
			stored:  now.Add(-c.stored),
			verdict: c.verdict,
			served:  c.is.served,
			sink:    !c.is.link,
			taken:   !c.is.untaken,
			routed:  !c.is.unrouted,
		})
		got := "send"
		if as != nil {
			got = map[parked.State]string{
				parked.Dead:      as.Reason,
				parked.Contested: "recheck",
				parked.Delayed:   "wait " + as.Due.Sub(now).String(),
			}[as.State]
		}
		assert.Equal(t, c.want, got, c.name)
	}
}
