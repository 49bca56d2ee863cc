package invite

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

const (
	day      = 24 * time.Hour
	admitted = "admitted"
)

// An office is a book and a clock. After each change it reads its book again from the text, as a restart would.
type office struct {
	*Book
	t   *testing.T
	now time.Time
}

func newOffice(t *testing.T) *office {
	return &office{Book: Parse("", nil), t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
}

func (o *office) restart() {
	read := Parse(o.Text(), nil)
	require.Equal(o.t, o.List(o.now), read.List(o.now), "a book means the same after it is read again")
	o.Book = read
}

func (o *office) invite(request api.InviteRequest) string {
	_, token, err := o.Invite(request, o.now)
	require.NoError(o.t, err)
	o.restart()
	return token
}

func (o *office) name(name string) string { return o.invite(api.InviteRequest{Name: name}) }

func (o *office) rejoin(name string) string {
	return o.invite(api.InviteRequest{Name: name, Rejoin: true})
}

func (o *office) revoke(name, id string) {
	require.NoError(o.t, o.Revoke(name, id, o.now))
	o.restart()
}

// enrol returns the reason for a refusal, or admitted.
func (o *office) enrol(invite, name, token string) string {
	err := o.Enrol(Application{Name: name, Hash: Hash(token), Invite: Hash(invite)}, o.now)
	o.restart()
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		assert.NotContains(o.t, refusal.Advice, "%!")
		return refusal.Reason
	}
	require.NoError(o.t, err)
	return admitted
}

func (o *office) sender(token string) string {
	name, _ := o.Sender(Hash(token))
	return name
}

// meet merges two offices' books in both directions.
func (o *office) meet(other *office) {
	require.NoError(o.t, o.Merge(other.Export()))
	require.NoError(o.t, other.Merge(o.Export()))
	o.restart()
	other.restart()
	require.Equal(o.t, o.List(o.now), other.List(o.now))
}

func TestAFleetInviteEnrolsEachNameOnce(t *testing.T) {
	o := newOffice(t)
	fleet := o.invite(api.InviteRequest{Name: "store-*", Uses: new(2)})
	assert.True(t, Enrols(fleet))
	assert.Empty(t, o.sender(fleet))
	assert.Empty(t, o.Invited())

	assert.Equal(t, admitted, o.enrol(fleet, "store-1", "one"))
	assert.Equal(t, admitted, o.enrol(fleet, "store-1", "one"), "the same again uses nothing")
	assert.Equal(t, Taken, o.enrol(fleet, "store-1", "other"))
	assert.Equal(t, Taken, o.enrol(fleet, "store-2", "one"), "a token has one name")
	assert.Equal(t, Taken, o.enrol(fleet, "store-2", fleet), "the invite itself never sends")
	assert.Equal(t, BadName, o.enrol(fleet, "depot", "two"))
	assert.Equal(t, Wrong, o.enrol("guess", "store-2", "two"))
	assert.Equal(t, Wrong, o.enrol("one", "store-2", "two"), "a site's token enrols nobody")
	assert.Equal(t, admitted, o.enrol(fleet, "store-2", "two"))
	assert.Equal(t, UsedUp, o.enrol(fleet, "store-3", "three"))
	assert.Equal(t, []string{"store-1", "store-2"}, o.Invited())
	assert.Equal(t, api.TokenUsedUp, o.List(o.now)[0].State)
}

func TestTheEndOfAFleetInviteLeavesItsTokens(t *testing.T) {
	o := newOffice(t)
	fleet := o.name("store-*")
	o.now = o.now.Add(7*day - time.Second)
	assert.Equal(t, admitted, o.enrol(fleet, "store-1", "one"))
	o.now = o.now.Add(time.Second)
	assert.Equal(t, Expired, o.enrol(fleet, "store-2", "two"))
	o.revoke("store-*", "")
	assert.Equal(t, Revoked, o.enrol(fleet, "store-2", "two"))
	assert.Equal(t, admitted, o.enrol(fleet, "store-1", "one"))
	assert.Equal(t, "store-1", o.sender("one"))
}

func TestAFleetInviteTakesNoKnownName(t *testing.T) {
	o := newOffice(t)
	fleet := o.name("*")
	o.name("invited")
	o.name("revoked")
	o.revoke("revoked", "")
	o.Reserve("reserved", o.now)
	for _, name := range []string{"invited", "revoked", "reserved"} {
		assert.Equal(t, Taken, o.enrol(fleet, name, "token"), name)
	}
	err := o.Enrol(Application{Name: "heard", Hash: Hash("token"), Invite: Hash(fleet), InUse: true}, o.now)
	assert.ErrorContains(t, err, "relay invite heard --rejoin")
}

func TestARejoinAdmitsOneNewMachineWithinADay(t *testing.T) {
	o := newOffice(t)
	fleet := o.invite(api.InviteRequest{Name: "store-*", Uses: new(1)})
	o.enrol(fleet, "store-1", "old")
	printed := o.rejoin("store-1")
	assert.Empty(t, o.sender("old"))
	assert.Empty(t, o.sender(printed))
	assert.Equal(t, []string{"store-1"}, o.Invited(), "messages for it are still accepted")
	assert.Equal(t, Revoked, o.enrol(fleet, "store-1", "old"), "the old machine does not take the place")
	assert.Equal(t, Stale, o.enrol(printed, "store-1", "old"))
	assert.Equal(t, BadName, o.enrol(printed, "store-2", "new"))
	assert.Equal(t, admitted, o.enrol(fleet, "store-1", "new"), "a rejoin needs no spare use")
	assert.Equal(t, UsedUp, o.enrol(printed, "store-1", "third"))
	assert.Equal(t, Taken, o.enrol(fleet, "store-1", "third"))

	printed = o.rejoin("store-1")
	o.now = o.now.Add(day)
	assert.Equal(t, Expired, o.enrol(printed, "store-1", "third"))
	assert.Equal(t, Taken, o.enrol(fleet, "store-1", "third"))

	o.revoke("store-*", "")
	printed = o.rejoin("store-1")
	assert.Equal(t, Revoked, o.enrol(fleet, "store-1", "thief"))
	assert.Equal(t, admitted, o.enrol(printed, "store-1", "third"))
	assert.Equal(t, "store-1", o.sender("third"))
}

func TestOneTokenIsRevokedByItsID(t *testing.T) {
	o := newOffice(t)
	old := o.name("a")
	next := o.name("a")
	other := o.name("b")
	assert.ErrorIs(t, o.Revoke("a", ID(Hash(other)), o.now), api.ErrNotFound)
	o.revoke("a", ID(Hash(old)))
	assert.Empty(t, o.sender(old))
	assert.Equal(t, "a", o.sender(next))
	assert.Len(t, o.List(o.now), 2)
}

func TestAPermitBelongsToTheName(t *testing.T) {
	o := newOffice(t)
	sales := []string{"sales.*"}
	fleet := o.invite(api.InviteRequest{Name: "store-*", Topics: sales})
	o.enrol(fleet, "store-1", "one")
	o.name("store-1")
	assert.Equal(t, Permit{Topics: sales, Enrolled: true}, o.Permit("store-1"))

	own := Permit{Topics: []string{"alarms"}, Inbound: true, Enrolled: true}
	o.invite(api.InviteRequest{Name: "store-1", Topics: own.Topics, Inbound: new(true)})
	o.rejoin("store-1")
	o.enrol(fleet, "store-1", "two")
	assert.Equal(t, own, o.Permit("store-1"))
	o.invite(api.InviteRequest{Name: "store-1", Inbound: new(false)})
	assert.False(t, o.Permit("store-1").Inbound)
}

func TestABadRequestAddsNothing(t *testing.T) {
	o := newOffice(t)
	for want, request := range map[string]api.InviteRequest{
		"a name is":                {Name: "a b"},
		"not for a pattern":        {Name: "a*", Rejoin: true},
		"only a fleet invite has":  {Name: "a", Uses: new(1)},
		"at least 1":               {Name: "a*", Uses: new(0)},
		"until it is revoked":      {Name: "a", Expires: "1d"},
		`such as 12h or 30d, and `: {Name: "a*", Expires: "soon"},
		"topics lists 1 to":        {Name: "a", Topics: []string{}},
		"topics: topic":            {Name: "a", Topics: []string{"a\tb"}},
	} {
		_, _, err := o.Invite(request, o.now)
		assert.ErrorIs(t, err, api.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	assert.Zero(t, o.Len())
}

func TestARevokeEndsEarlierTokensOnAnyMember(t *testing.T) {
	a := newOffice(t)
	b := newOffice(t)
	a.now = a.now.Add(time.Hour) // a clock that is fast
	seen := a.name("shop")
	a.meet(b)
	b.revoke("shop", "")
	a.meet(b)
	assert.Empty(t, a.sender(seen))

	later := b.name("shop")
	a.meet(b)
	assert.Equal(t, "shop", a.sender(later))

	unseen := b.name("shop")
	a.now = a.now.Add(time.Minute)
	a.revoke("shop", "")
	a.meet(b)
	assert.Empty(t, b.sender(unseen))
}

func TestTheEarlierOfTwoEnrolmentsWins(t *testing.T) {
	a := newOffice(t)
	b := newOffice(t)
	fleet := a.name("store-*")
	a.meet(b)
	a.now = a.now.Add(time.Minute)
	for _, o := range []*office{a, b} {
		require.Equal(t, admitted, o.enrol(fleet, "store-2", "same"))
	}
	a.enrol(fleet, "store-1", "later")
	b.enrol(fleet, "store-1", "earlier")
	a.meet(b)
	assert.Equal(t, "store-1", a.sender("earlier"))
	assert.Empty(t, a.sender("later"))
	assert.Equal(t, Taken, a.enrol(fleet, "store-1", "later"))
	assert.Equal(t, api.TokenConflict, a.List(a.now)[0].State)
	require.Len(t, a.Warnings(), 1, "one site at two members is no conflict")

	a.revoke("store-1", ID(Hash("later")))
	assert.Empty(t, a.Warnings())
	assert.Equal(t, "store-1", a.sender("earlier"))
}

func TestMembersAgreeWhateverTheyDidApart(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		members := []*office{newOffice(t), newOffice(t)}
		fleet := members[0].name("s*")
		members[0].meet(members[1])
		for range 25 {
			o := members[random.IntN(2)]
			o.now = o.now.Add(time.Duration(random.IntN(3)) * time.Millisecond)
			name := fmt.Sprint("s", random.IntN(2))
			switch random.IntN(6) {
			case 0:
				o.rejoin(name)
			case 1:
				_ = o.Revoke(name, "", o.now) // the name may have no token
			case 2:
				members[0].meet(members[1])
			default:
				o.enrol(fleet, name, fmt.Sprint(name, random.IntN(6)))
			}
		}
		members[0].meet(members[1])
		sending := map[string]int{}
		for _, token := range members[0].List(members[0].now) {
			if token.Kind == api.TokenEnrolled && token.State == api.TokenValid {
				sending[token.Name]++
				assert.Equal(t, 1, sending[token.Name], "seed %d: two machines have one name", seed)
			}
		}
	}
}

func TestAMergeIsAppliedWhole(t *testing.T) {
	a := newOffice(t)
	b := newOffice(t)
	a.name("shop")
	assert.ErrorContains(t, b.Merge(a.Export()+`{"kind":"later"}`), "line 2")
	assert.Zero(t, b.Len())
}

func TestDamageToARevokeBringsNoTokenBack(t *testing.T) {
	o := newOffice(t)
	o.Book = Parse("\ufeff"+strings.ToUpper(Hash("released"))+" shop\r\n\r\n# a comment\r\n", nil)
	require.Equal(t, "shop", o.sender("released"))
	token := o.name("shop")
	o.revoke("shop", "")
	o.Book = Parse(strings.Replace(o.Text(), kindRevoke, "rXvoke", 1), nil)
	assert.Equal(t, 1, o.Damaged())
	assert.Empty(t, o.sender("released"))
	assert.Empty(t, o.sender(token))
}
