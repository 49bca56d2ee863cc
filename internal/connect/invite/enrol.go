package invite

import (
	"fmt"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
)

// maxRecords is the number of records at which enrolment stops. It keeps the holder of a fleet invite from making the
// invites file too large to read.
const maxRecords = 100_000

// These are the reasons for a Refusal.
const (
	Wrong   = "wrong"      // the invite or token is unknown
	Revoked = "revoked"    // the invite or token has ended
	Expired = "expired"    // the invite's time is over
	UsedUp  = "used_up"    // the invite has enrolled as many sites as it may
	BadName = "bad_name"   // the site's name does not fit the invite
	Taken   = "name_taken" // another machine has, or had, the site's name
	// Stale means that the site's token has ended, and that its invite would enrol a new one.
	Stale = "stale"
)

// A Refusal says why an invite or a token does not admit a site.
type Refusal struct {
	Reason string
	Name   string // the site's name, if it is known
	Advice string // says what is wrong and what to do, for the site's operator
}

func (r *Refusal) Error() string { return r.Advice }

// An Application is a site's request to enrol.
type Application struct {
	Name string `json:"name"`
	Hash string `json:"hash"` // of the token that the site has made

	Invite string `json:"-"` // the hash of the invite that the site holds
	// InUse is set if the node knows the name from elsewhere than its invites, such as from a relay that sends with
	// auth.token.
	InUse bool `json:"-"`
}

// Valid reports whether the application has a well-formed name and hash.
func (a *Application) Valid() bool { return envelope.CheckOrigin(a.Name) == nil && validHash(a.Hash) }

// Enrolled reports whether the application's token already sends under its name.
func (b *Book) Enrolled(a Application) bool {
	name, _ := b.Sender(a.Hash)
	return name == a.Name
}

// Enrol adds the token of a valid application, unless the book has it already. An error is a *Refusal.
func (b *Book) Enrol(a Application, now time.Time) error {
	if err := b.Check(a, now); err != nil || b.Enrolled(a) {
		return err
	}
	r := &record{Kind: api.TokenEnrolled, Name: a.Name, Hash: a.Hash}
	via := b.tokens[a.Invite]
	r.Via = via.id()
	r.Topics = via.Topics
	r.Inbound = via.Inbound
	b.add(r, now)
	return nil
}

// Check returns the error that Enrol would return, and changes nothing.
func (b *Book) Check(a Application, now time.Time) error {
	if b.Enrolled(a) {
		return nil
	}
	refuse := func(reason, format string, args ...any) error {
		return &Refusal{Reason: reason, Name: a.Name, Advice: fmt.Sprintf(format, args...)}
	}
	const (
		newInvite = "at head office, run `relay invite PATTERN`, and put the URL that it prints in this site's `to`"
		rejoin    = "at head office, run `relay invite %[1]s --rejoin`"
		printed   = rejoin + ", and put the URL that it prints in this site's `to`"
	)
	via := b.tokens[a.Invite]
	own := b.tokens[a.Hash]
	n := b.names[a.Name]
	rejoins := n.awaitsRejoin() && now.Before(n.rejoin.Expires)

	switch {
	case via == nil || (via.Kind != api.TokenFleet && via.Kind != api.TokenRejoin):
		// The refusal has no name, because the caller may be anybody and must not write to status or the log.
		const unknown = "head office does not know this invite: check that `to` has the whole URL, or "
		return &Refusal{Reason: Wrong, Advice: unknown + newInvite}
	case !envelope.Match(via.Name, a.Name):
		return refuse(
			BadName,
			"the invite is for %q, and this site's name is %q: set `name`, and restart",
			via.Name,
			a.Name,
		)
	case own != nil && rejoins && via == n.rejoin:
		return refuse(Stale, "this site's token has ended, so it must make a new one")
	case own != nil && own.ended:
		return refuse(Revoked, "this machine's token for %[1]s has been revoked: to admit it again, "+printed, a.Name)
	case (n != nil || a.InUse) && (via.ended || !now.Before(via.Expires)):
		reason, how := via.howItEnded()
		return refuse(reason, "the invite %[2]s, and the name %[1]s is known: if this machine is to have that name, "+
			printed, a.Name, how)
	case via.ended || !now.Before(via.Expires):
		reason, how := via.howItEnded()
		return refuse(reason, "the invite %s: %s", how, newInvite)
	case own != nil:
		return refuse(
			Taken,
			"another machine took the name %[1]s first: give this one another `name`; or "+printed,
			a.Name,
		)
	case rejoins:
		return nil
	case n != nil || a.InUse:
		return refuse(Taken, "the name %[1]s is taken: give this site another `name`; or, if this machine replaces "+
			"the old one, "+rejoin, a.Name)
	case via.Uses > 0 && b.used[via.id()] >= via.Uses:
		return refuse(UsedUp, "the invite is used up, with %d of %d uses: %s", b.used[via.id()], via.Uses, newInvite)
	case b.Len() >= maxRecords:
		return refuse(UsedUp, "head office has %d records of invites, and enrols no more: "+
			"there, run `relay invite %s`, and put the URL that it prints in this site's `to`", maxRecords, a.Name)
	}
	return nil
}

// howItEnded returns the reason and the words for an invite that is revoked, used or expired.
func (t *token) howItEnded() (reason, words string) {
	switch {
	case !t.ended:
		return Expired, "expired at " + t.Expires.Format(time.RFC3339)
	case t.Kind == api.TokenRejoin:
		return UsedUp, "has been used or revoked"
	}
	return Revoked, "has been revoked"
}

// Refuse explains why the token with a hash may not send. Call it if Sender returns no name.
func (b *Book) Refuse(hash string) *Refusal {
	const wrong = "the token is wrong, or has been revoked: " +
		"at the secondary, run `relay invite NAME`, and use the URL that it prints"
	switch t := b.tokens[hash]; {
	case t == nil:
		return &Refusal{Reason: Wrong, Advice: wrong}
	case t.Kind == api.TokenFleet || t.Kind == api.TokenRejoin:
		return &Refusal{Reason: Wrong, Advice: "this invite only enrols sites, and cannot send or receive: " +
			"put it in the `to` of a relay of 0.3.0 or later"}
	case t.ended:
		return &Refusal{Reason: Revoked, Name: t.Name, Advice: wrong}
	default:
		return &Refusal{Reason: Taken, Name: t.Name, Advice: "another machine took the name " + t.Name + " first"}
	}
}
