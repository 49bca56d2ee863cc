package enrol

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/memfs"
)

func headOffice() place { return place{Destination: "hq", URL: "https://hq", Invite: "fleet"} }

func tokenOf(t *testing.T, disk *memfs.FS, site string, p place, stale string) string {
	token, err := NewKeyring(disk, "/tokens", site).token(p, stale)
	require.NoError(t, err)
	return token
}

func TestATokenOutlastsEditsAndIsKeptFromOthers(t *testing.T) {
	disk := memfs.New()
	token := tokenOf(t, disk, "shop", headOffice(), "")
	for _, same := range []place{
		{Destination: "renamed", URL: "https://hq", Invite: "rotated"},
		{Destination: "second", URL: "https://standby", Invite: "fleet"},
		{Destination: "hq", URL: "https://moved", Invite: "new"},
	} {
		assert.Equal(t, token, tokenOf(t, disk, "shop", same, ""), same)
	}
	supplier := place{Destination: "supplier", URL: "https://supplier", Invite: "theirs"}
	assert.NotEqual(t, token, tokenOf(t, disk, "shop", supplier, ""))
	assert.NotEqual(t, token, tokenOf(t, disk, "clone", headOffice(), ""))

	rejoin := headOffice()
	rejoin.Invite = "rejoin"
	renewed := tokenOf(t, disk, "shop", rejoin, token)
	assert.NotEqual(t, token, renewed)
	assert.Equal(t, renewed, tokenOf(t, disk, "shop", rejoin, token), "a stale token is replaced only once")
	assert.Equal(t, renewed, tokenOf(t, disk, "shop", headOffice(), ""))
}

func TestATokenThatWasGivenOutSurvivesAPowerCut(t *testing.T) {
	for call := 1; ; call++ {
		disk := memfs.New()
		disk.SetHook(memfs.FailAt(call, memfs.ErrIO))
		_, err := NewKeyring(disk, "/tokens", "shop").token(headOffice(), "")
		disk.SetHook(nil)
		token := tokenOf(t, disk, "shop", headOffice(), "")
		require.Equal(t, token, tokenOf(t, disk.Crash(memfs.KeepNone), "shop", headOffice(), ""), "call %d", call)
		if err == nil {
			return
		}
	}
}
