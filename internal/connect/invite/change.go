package invite

import (
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/duration"
)

const (
	// These are the default times for which an invite enrols sites.
	fleetLasts  = 7 * 24 * time.Hour
	rejoinLasts = 24 * time.Hour

	maxTopics = 64
)

// add adds a new record, and gives it its time.
func (b *Book) add(r *record, now time.Time) {
	r.At = now.UTC().Truncate(time.Millisecond)
	if n := b.names[r.Name]; n != nil && !r.At.After(n.latest) {
		r.At = n.latest.Add(time.Millisecond)
	}
	r.encode()
	b.insert(r)
	b.apply(r)
}

// Invite adds the invite that an operator asks for. It returns the invite without its URL, and the invite's token. An
// error wraps api.ErrInvalid.
func (b *Book) Invite(request api.InviteRequest, now time.Time) (_ api.Invite, token string, _ error) {
	r, err := recordFor(request, now)
	if err != nil {
		return api.Invite{}, "", err
	}
	token = newToken(r.Kind)
	r.Hash = Hash(token)
	b.add(r, now)
	return api.Invite{ID: ID(r.Hash), Name: r.Name, Expires: orNil(r.Expires)}, token, nil
}

// recordFor checks a request, and returns its record without a hash.
func recordFor(request api.InviteRequest, now time.Time) (*record, error) {
	r := &record{Kind: api.TokenInvited, Name: request.Name, Topics: request.Topics, Inbound: request.Inbound}
	var lasts time.Duration
	switch {
	case !validPattern(r.Name):
		return nil, invalid("a name is 1 to 255 bytes of letters and digits, in any script, and . _ : @ -; " +
			"a fleet invite's has a * too")
	case request.Rejoin && isPattern(r.Name):
		return nil, invalid("a rejoin is for one name, and not for a pattern")
	case request.Rejoin:
		r.Kind = api.TokenRejoin
		lasts = rejoinLasts
	case isPattern(r.Name):
		r.Kind = api.TokenFleet
		lasts = fleetLasts
	}

	if request.Uses != nil {
		r.Uses = *request.Uses
		if r.Kind != api.TokenFleet {
			return nil, invalid("only a fleet invite has uses: give a pattern, such as 'store-*'")
		}
		if r.Uses < 1 {
			return nil, invalid("uses must be at least 1; leave it out for any number")
		}
	}
	if request.Expires != "" {
		if r.Kind == api.TokenInvited {
			return nil, invalid("only a fleet invite or a rejoin expires: a name's token works until it is revoked")
		}
		lasts, _ = duration.Parse(request.Expires)
		if lasts == 0 {
			return nil, invalid("expires is a length of time, such as 12h or 30d, and not %.40q", request.Expires)
		}
	}
	if lasts > 0 {
		r.Expires = now.Add(lasts).UTC().Truncate(time.Millisecond)
	}
	return r, checkTopics(request.Topics)
}

func checkTopics(topics []string) error {
	if topics != nil && (len(topics) == 0 || len(topics) > maxTopics) {
		return invalid("topics lists 1 to %d patterns; '*' allows every topic", maxTopics)
	}
	for _, topic := range topics {
		if err := envelope.CheckPattern(topic); err != nil {
			return invalid("topics: %v", err)
		}
	}
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", api.ErrInvalid, fmt.Sprintf(format, args...))
}

// Revoke ends the token with an id, or all of a name's tokens if id is empty. A pattern names the fleet invites that
// have exactly that pattern. If there is nothing to end, the error wraps api.ErrNotFound.
func (b *Book) Revoke(name, id string, now time.Time) error {
	n := b.names[name]
	switch {
	case n == nil || len(n.tokens) == 0:
		return fmt.Errorf("%w: nobody of that name is invited", api.ErrNotFound)
	case id != "" && !slices.ContainsFunc(n.tokens, func(t *token) bool { return t.id() == id }):
		return fmt.Errorf(
			"%w: %s has no token with the id %.40q; `relay invites` lists them",
			api.ErrNotFound,
			name,
			id,
		)
	}
	b.add(&record{Kind: kindRevoke, Name: name, ID: id}, now)
	return nil
}

// Reserve makes sure that no fleet invite enrols a name.
func (b *Book) Reserve(name string, now time.Time) {
	if !b.Knows(name) && envelope.CheckOrigin(name) == nil {
		b.add(&record{Kind: kindRevoke, Name: name}, now)
	}
}

func orNil(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return &t
}
