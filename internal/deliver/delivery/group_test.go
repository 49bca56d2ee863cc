package delivery_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/testkit/enginetest"
	"github.com/relay/relay/internal/testkit/redistest"
)

// These tests run in real time, because they need Redis.

// A member is one engine of a dedupe group. Its only sink is a fake that remembers the ids of its messages.
type member struct {
	*enginetest.Rig
	out *list
}

// join starts a member of the dedupe group. Its claims stay valid for an hour after it has stopped, so no test passes
// by waiting for them to lapse.
func join(t *testing.T, server *redistest.Server, down bool) member {
	out := &list{down: down}
	claims := dedupe.NewRedis(redistest.Open(t, server.URL()), time.Hour, dedupe.WithSilence(time.Hour))
	specs := []*driver.Spec{enginetest.Spec("out", out)}
	options := enginetest.Options{Specs: specs, Claims: claims, TidyEvery: 10 * time.Millisecond}
	return member{enginetest.Start(t, options), out}
}

// read stores messages as if they were read from a source with the given lane, and waits until dedupe has checked them.
func (m member) read(local bool, lane uint64, ids ...string) {
	var messages []envelope.Envelope
	for _, id := range ids {
		messages = append(messages, envelope.Envelope{ID: id, Key: "order"})
	}
	if local {
		m.ReadFromSource(lane, messages...)
	} else {
		m.Receive(lane, messages...)
	}
	m.await("dedupe", func(s api.Status) bool { return s.Dedupe.Pending == 0 })
}

func (m member) await(what string, holds func(api.Status) bool) {
	redistest.Await(m.T, what, func() bool {
		status, err := m.Engine.Status(m.T.Context())
		return err == nil && holds(status)
	})
}

// delivered waits until the member has delivered at least n messages and has nothing pending. It returns their ids.
func (m member) delivered(n uint64) []string {
	m.await("an empty backlog", func(s api.Status) bool {
		return s.Destinations[0].Delivered >= n && s.Destinations[0].Pending == 0
	})
	m.out.mu.Lock()
	defer m.out.mu.Unlock()
	return slices.Clone(m.out.ids)
}

func TestTheClaimsOfWipedReplicasDelayNoMessageOfASource(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, ids := range [][]string{{"create", "pay"}, {"create"}} {
		wiped := join(t, server, true)
		wiped.read(true, lane, ids...)
		wiped.Stop()
	}
	last := join(t, server, false)
	last.read(true, lane, "create", "pay", "cancel", "pay")
	assert.Equal(t, []string{"create", "pay", "cancel"}, last.delivered(3))
}

func TestAnotherMemberDeliversWhatThisMemberDrops(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	old := join(t, server, true)
	old.read(true, lane, "create", "pay", "waited for")
	other := join(t, server, false)
	other.read(false, otherLane, "waited for")
	other.await("a contested copy", func(s api.Status) bool { return s.Destinations[0].Retrying == 1 })

	old.Drop(lane)
	assert.Equal(t, []string{"waited for"}, other.delivered(1))
	// The watermark of the member that first read the messages has now passed all three claims, as if that member had
	// delivered them.
	other.read(true, lane, "create", "pay", "cancel")
	assert.Equal(t, []string{"waited for", "create", "pay", "cancel"}, other.delivered(4))
	assert.Equal(t, states{lost, lost, lost}, old.States(lane))
}

func TestADroppedCopyThatWaitsForAnotherMemberIsNotSent(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	join(t, server, true).read(false, otherLane, "m")
	waiting := join(t, server, false)
	waiting.read(false, lane, "m")
	waiting.await("a contested copy", func(s api.Status) bool { return s.Destinations[0].Retrying == 1 })
	waiting.Drop(lane)
	assert.Empty(t, waiting.delivered(0))
	require.Equal(t, states{lost}, waiting.States(lane))
}
