package invite

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/internal/api"
)

// List describes each token that has not ended, without its LastUsed. Tokens that need attention come first, then the
// invites that enrol, and then the rest by name and age.
func (b *Book) List(now time.Time) (list []api.Token) {
	for _, r := range b.records {
		if t := b.tokens[r.Hash]; t != nil && t.record == r && !t.ended {
			list = append(list, b.describe(t, now))
		}
	}
	slices.SortStableFunc(list, func(x, y api.Token) int {
		return cmp.Or(cmp.Compare(rank(x), rank(y)), api.Naturally(x.Name, y.Name))
	})
	return list
}

func rank(t api.Token) int {
	switch {
	case t.State == api.TokenConflict:
		return 0
	case t.State != api.TokenValid:
		return 1
	case t.Expires != nil:
		return 2
	}
	return 3
}

func (b *Book) describe(t *token, now time.Time) api.Token {
	permit := b.Permit(t.Name)
	if t.Kind == api.TokenFleet {
		permit = Permit{Topics: t.Topics, Inbound: t.Inbound != nil && *t.Inbound}
	}
	d := api.Token{
		ID:      t.id(),
		Name:    t.Name,
		Kind:    t.Kind,
		State:   api.TokenValid,
		Created: orNil(t.At),
		Expires: orNil(t.Expires),
		Uses:    t.Uses,
		Used:    b.used[t.id()],
		Via:     t.Via,
		Topics:  permit.Topics,
		Inbound: permit.Inbound,
	}
	switch {
	case t.lost:
		d.State = api.TokenConflict
	case d.Expires != nil && !now.Before(t.Expires):
		d.State = api.TokenExpired
	case d.Uses > 0 && d.Used >= d.Uses:
		d.State = api.TokenUsedUp
	}
	return d
}

// maxConflictWarnings is how many conflicts Warnings describes. `relay invites` lists all of them.
const maxConflictWarnings = 10

// Warnings describes the names that two members have given to different machines.
func (b *Book) Warnings() (warnings []string) {
	const text = "Two machines were given the name %[1]s by members of the group that were apart. The earlier one " +
		"keeps the name, and the later one is refused. Give the later one another name, and run " +
		"`relay revoke %[1]s --id %[2]s`."
	for _, r := range b.records {
		t := b.tokens[r.Hash]
		if t != nil && t.record == r && t.lost && !t.ended && len(warnings) < maxConflictWarnings {
			warnings = append(warnings, fmt.Sprintf(text, t.Name, t.id()))
		}
	}
	return warnings
}
