package lease_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/sink/inbox"
)

// These tests deliver a backlog of 40 MB, and leave one message in a hundred leased. The heap may then grow by at most
// mostGrowth.
const (
	backlog      = 10_000
	payloadBytes = 4000
	mostGrowth   = 12 << 20
)

func staysLeased(e *envelope.Envelope) bool { return strings.HasSuffix(e.ID, "00") }

func TestAnInboxKeepsOnlyItsLeasedMessagesInMemory(t *testing.T) {
	for name, keyOf := range map[string]func(int) string{
		"no keys":   nil,
		"keys":      func(i int) string { return fmt.Sprint(i) },
		"followers": func(i int) string { return fmt.Sprint(i / 2) },
	} {
		t.Run(name, func(t *testing.T) {
			withInbox(t, nil, func(r *rig) {
				r.acceptMany(backlog, payloadBytes, keyOf)
				before := liveBytes()
				for fetched := r.takeAll(time.Hour); len(fetched) > 0; fetched = r.takeAll(time.Hour) {
					var done []inbox.Message
					for _, m := range fetched {
						if !staysLeased(m.Envelope) {
							done = append(done, m)
						}
					}
					r.answer(len(done), ack, done...)
				}
				require.Equal(t, 99, r.After(time.Second).Inbox.Leased)
				assert.Less(t, liveBytes()-before, mostGrowth)
			})
		})
	}
}

func TestAWebhookKeepsOnlyItsOpenCallsInMemory(t *testing.T) {
	withWebhook(t, func(s *driver.Spec) { s.Concurrency = 200 }, func(r *rig, app *application) {
		app.responds(func(e *envelope.Envelope, _ int) (sink.Reply, time.Duration) {
			if staysLeased(e) {
				return taken, 30 * time.Second
			}
			return taken, 0
		})
		before := liveBytes()
		r.acceptMany(backlog, payloadBytes, nil)
		require.EqualValues(t, 99, r.After(time.Second).Pending)
		assert.Less(t, liveBytes()-before, mostGrowth)
	})
}

// An ack for an expired lease must not scan all other leases. A scan would build a list or a map of them, so the test
// measures how many bytes the ack allocates.
func TestALateAckDoesNotLookAtOtherLeases(t *testing.T) {
	withInbox(t, nil, func(r *rig) {
		r.acceptMany(30_000, 0, nil)
		late := r.take(1, time.Second)
		r.takeAll(time.Hour)
		r.After(2 * time.Second)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		r.answer(1, ack, late...)
		synctest.Wait()
		runtime.ReadMemStats(&after)
		assert.Less(t, int(after.TotalAlloc-before.TotalAlloc), 200<<10)
	})
}
