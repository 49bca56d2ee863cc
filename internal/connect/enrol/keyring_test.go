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

func TestAnotherHeadOfficeUnderTheSameDestinationGetsItsOwnToken(t *testing.T) {
	disk := memfs.New()
	ours := place{Destination: "hq", URL: "https://hq", Invite: "fleet", Pin: "aa"}
	theirs := place{Destination: "hq", URL: "https://other", Invite: "theirs", Pin: "bb"}
	assert.NotEqual(t, tokenOf(t, disk, "shop", ours, ""), tokenOf(t, disk, "shop", theirs, ""))
}

func TestARenewedTokenIsUsedAtEveryAddressOfItsHeadOffice(t *testing.T) {
	disk := memfs.New()
	standby := place{Destination: "hq", URL: "https://standby", Invite: "fleet"}
	independent := place{Destination: "hq", URL: "https://independent", Invite: "theirs"}
	token := tokenOf(t, disk, "shop", headOffice(), "")
	require.Equal(t, token, tokenOf(t, disk, "shop", standby, ""))
	require.Equal(t, token, tokenOf(t, disk, "shop", independent, ""))

	rejoin := headOffice()
	rejoin.Invite = "rejoin"
	renewed := tokenOf(t, disk, "shop", rejoin, token)
	assert.Equal(t, renewed, tokenOf(t, disk, "shop", standby, ""))
	assert.Equal(t, token, tokenOf(t, disk, "shop", independent, ""), "the token has not ended there")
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
