package share

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/invite"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/internal/testkit/redistest"
)

// join returns a member with an empty disk, which has only the permissions of dedupe in Redis.
func join(t *testing.T, url, group, name string) *Member {
	log := slog.New(slog.DiscardHandler)
	invites := secure.NewInvites(memfs.New(), "/invites", log)
	invites.Share()
	return NewMember(redistest.Open(t, redistest.As(redistest.Dedupe, url)), group, name, invites, log)
}

func merge(t *testing.T, members ...*Member) {
	for _, m := range members {
		require.NoError(t, m.merge(t.Context()))
	}
}

func add(t *testing.T, m *Member, name string) error {
	return m.invites.Change(t.Context(), func(b *invite.Book) error {
		_, _, err := b.Invite(api.InviteRequest{Name: name}, time.Now())
		return err
	})
}

func invited(t *testing.T, m *Member) []string {
	names, err := m.invites.Invited(true)
	require.NoError(t, err)
	return names
}

func TestMembersMergeAndRefillRedis(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a := join(t, redis.URL(), "hq", "a")
	b := join(t, redis.URL(), "hq", "b")
	stranger := join(t, redis.URL(), "other", "c")
	assert.ErrorIs(t, add(t, a, "early"), secure.ErrNotMerged)

	merge(t, a, b)
	require.NoError(t, add(t, a, "one"))
	require.NoError(t, add(t, b, "two"))
	merge(t, a, b, a, stranger)
	assert.Equal(t, []string{"one", "two"}, invited(t, a))
	assert.Empty(t, invited(t, stranger))
	book, _ := a.invites.Book()
	assert.True(t, book.Knows("b"), "no site may take a member's name")

	for _, loss := range [][]any{{"flushall"}, {"del", a.keys[0]}, {"del", a.keys[1]}, {"append", a.keys[1], "x"}} {
		redis.Do(loss...)
		wiped := join(t, redis.URL(), "hq", "b")
		merge(t, wiped, a, wiped)
		assert.Equal(t, []string{"one", "two"}, invited(t, wiped), loss)
	}
	redis.RequireNoDenials()
}

func TestAMemberDoesNotOverwriteWhatAnotherWroteMeanwhile(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	proxy := redistest.StartProxy(t, redis)
	a := join(t, proxy.URL(), "hq", "a")
	b := join(t, redis.URL(), "hq", "b")
	merge(t, a, b)
	require.NoError(t, add(t, a, "one"))
	require.NoError(t, add(t, b, "two"))
	proxy.Before("eval", func() { assert.NoError(t, b.merge(t.Context())) })
	merge(t, a)

	wiped := join(t, redis.URL(), "hq", "b")
	merge(t, wiped)
	assert.Equal(t, []string{"one", "two"}, invited(t, wiped))
}
