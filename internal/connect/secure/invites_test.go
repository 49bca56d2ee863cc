package secure

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/connect/invite"
)

func invitesPath(t *testing.T) string { return filepath.Join(t.TempDir(), "shared", "invites") }

func secondary(path string) (*Invites, *Guard) {
	invites := NewInvites(vfs.OS{}, path, quiet())
	return invites, NewProducerGuard(Policy{}, invites)
}

func tryInvite(t *testing.T, invites *Invites, name string) (token string, err error) {
	err = invites.Change(t.Context(), func(b *invite.Book) (err error) {
		_, token, err = b.Invite(api.InviteRequest{Name: name}, time.Now())
		return err
	})
	return token, err
}

func mustInvite(t *testing.T, invites *Invites, name string) string {
	t.Helper()
	token, err := tryInvite(t, invites, name)
	require.NoError(t, err)
	return token
}

func revoke(t *testing.T, invites *Invites, name string) error {
	return invites.Change(t.Context(), func(b *invite.Book) error { return b.Revoke(name, "", time.Now()) })
}

func TestAnInviteNamesItsOriginAndIsRevokedAlone(t *testing.T) {
	invites, g := secondary(invitesPath(t))
	a := mustInvite(t, invites, "a")
	again := mustInvite(t, invites, "a")
	b := mustInvite(t, invites, "b")
	g.Set(Policy{Token: "any"})
	for token, origin := range map[string]string{a: "a", again: "a", b: "b", "any": ""} {
		assert.Equal(t, origin, send(g, token).Body.String())
	}

	require.NoError(t, revoke(t, invites, "a"))
	assert.Equal(t, 401, send(g, a).Code)
	assert.Equal(t, 401, send(g, again).Code)
	assert.Equal(t, 401, call(g, "GET", "http://hq/health", "Authorization", "Bearer "+a).Code)
	assert.Equal(t, 200, send(g, b).Code)

	assert.ErrorIs(t, revoke(t, invites, "a"), api.ErrNotFound)
	_, err := tryInvite(t, invites, "a\nb")
	assert.ErrorIs(t, err, api.ErrInvalid)
}

func TestTheDoorStaysShutAfterTheFirstInvite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := invitesPath(t)
		invites, g := secondary(path)
		require.ErrorIs(t, revoke(t, invites, "a"), api.ErrNotFound)
		require.Equal(t, 200, send(g, "").Code)

		mustInvite(t, invites, "a")
		require.NoError(t, revoke(t, invites, "a"))
		assert.Equal(t, 401, send(g, "").Code)
		_, restarted := secondary(path)
		assert.Equal(t, 401, send(restarted, "").Code)

		token := mustInvite(t, invites, "a")
		require.NoError(t, os.Remove(path))
		time.Sleep(time.Second)
		assert.Equal(t, 401, send(g, "").Code)
		assert.Equal(t, 401, send(g, token).Code)

		require.NoError(t, os.Mkdir(path, 0o700)) // the path exists, but cannot be read as a file
		_, restarted = secondary(path)
		assert.Equal(t, 401, send(restarted, "").Code)
	})
}

func TestAnotherSecondarySeesAChangeWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := invitesPath(t)
		invites, _ := secondary(path)
		_, other := secondary(path)
		send(other, "")

		token := mustInvite(t, invites, "a")
		time.Sleep(time.Second)
		assert.Equal(t, "a", send(other, token).Body.String())
		require.NoError(t, revoke(t, invites, "a"))
		time.Sleep(time.Second)
		assert.Equal(t, 401, send(other, token).Code)
	})
}

func TestConcurrentWritersLoseNoInvite(t *testing.T) {
	path := invitesPath(t)
	tokens := make([]string, 8)
	var wg sync.WaitGroup
	for i := range tokens {
		wg.Go(func() {
			var err error
			tokens[i], err = tryInvite(t, NewInvites(vfs.OS{}, path, quiet()), fmt.Sprint(i))
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	_, g := secondary(path)
	for i, token := range tokens {
		assert.Equal(t, fmt.Sprint(i), send(g, token).Body.String())
	}
}

func TestTheFileIsPrivateAndSurvivesAnEditor(t *testing.T) {
	path := invitesPath(t)
	invites, _ := secondary(path)
	token := mustInvite(t, invites, "a")
	requirePrivate(t, path)
	text := string(read(t, path))
	assert.NotContains(t, text, token)

	put(t, path, []byte(byteOrderMark+strings.ReplaceAll(text+"\n# note\nabc damaged", "\n", "\r\n")))
	other := mustInvite(t, invites, "b")
	_, g := secondary(path)
	assert.Equal(t, "a", send(g, token).Body.String())
	assert.Equal(t, "b", send(g, other).Body.String())
	assert.Contains(t, string(read(t, path)), "abc damaged")
}

func TestInviteURL(t *testing.T) {
	got, err := InviteURL("https://hq:7080", "T", []byte{0xab})
	require.NoError(t, err)
	assert.Equal(t, "https://T@hq:7080#sha256=ab", got)
	got, err = InviteURL("http://old@[::1]:7080/relay#old", "T", nil)
	require.NoError(t, err)
	assert.Equal(t, "http://T@[::1]:7080/relay", got)

	for _, base := range []string{"", "hq:7080", "https://:7080", "https://hq?a=b", "http://hq"} {
		_, err := InviteURL(base, "T", []byte{0xab})
		assert.Error(t, err, base)
	}
}
