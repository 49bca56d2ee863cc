package sites

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/state"
	"github.com/relay/relay/transport"
)

// Addressable returns an error if a producer's message could reach no destination, or could not reach the site that it
// is addressed to.
func (r *Roster) Addressable(in *intake.Intake, m *envelope.Envelope) error {
	if m.To == "" && r.Empty() {
		return nil
	}
	if err := r.findSender(m.Origin); err != nil {
		return err
	}
	table := in.Table()
	fromSite := in.FromSite(m)
	if m.To != "" {
		return r.reachesSite(table, m, fromSite)
	}
	switch {
	case table.WithoutSites().Takes(m.Topic):
		return nil
	case fromSite:
		return fmt.Errorf("%w %q from a site: nothing that a site sends goes down to the others",
			transport.ErrUnrouted, m.Topic)
	}
	return r.reachesAnySite(table, m)
}

// reachesAnySite returns an error if a broadcast would reach no site. It is called for topics that only
// destinations with sites take.
func (r *Roster) reachesAnySite(table routing.Table, m *envelope.Envelope) error {
	hasSite := func(l listing) bool {
		rule := table.Find(l.rule.Destination)
		isValue := l.rule.State && state.IsValue(m) // A value waits for a site that is invited later.
		return rule != nil && rule.Takes(m.Topic) && (isValue || len(l.fleet.Sites()) > 0)
	}
	if slices.ContainsFunc(r.listings(), hasSite) {
		return nil
	}
	if err := r.refreshForMessage(); err != nil || slices.ContainsFunc(r.listings(), hasSite) {
		return err
	}
	return fmt.Errorf("%w %q: it goes only to sites, and no invite matches their `sites`; "+
		"run `relay invite NAME` first", transport.ErrUnrouted, m.Topic)
}

// reachesSite returns an error if a message cannot reach the site that it is addressed to (m.To). fromSite is true if a
// site sent the message.
func (r *Roster) reachesSite(table routing.Table, m *envelope.Envelope, fromSite bool) error {
	noSite := func(format string, args ...any) error {
		return fmt.Errorf("%w: %s", transport.ErrNoSite, fmt.Sprintf(format, args...))
	}
	if !slices.ContainsFunc(table, func(rule routing.Rule) bool { return rule.Sites != nil && rule.Takes(m.Topic) }) {
		if forwards, _ := table.Forwards(m.Topic); forwards {
			// No destination with sites takes this topic here, but the next relay may have the site.
			return nil
		}
		return noSite("%q cannot be reached, since no destination with sites takes the topic %q", m.To, m.Topic)
	}

	invited, err := r.invited(m.To, false)
	if err == nil && !invited {
		invited, err = r.invited(m.To, true)
	}
	if err := errors.Join(err, r.Find(m.To)); err != nil {
		return err
	}
	routed := slices.ContainsFunc(table, func(rule routing.Rule) bool {
		_, takes := rule.Route(m)
		return takes && rule.Sites != nil
	})
	switch {
	case !invited:
		return noSite("%q is not invited; `relay sites` lists those that are", m.To)
	case fromSite:
		return noSite("%q cannot be reached, since nothing that a site sends goes down to the others", m.To)
	case !routed:
		return noSite("no destination that takes the topic %q has %q among its sites", m.Topic, m.To)
	}
	return nil
}

// findSender makes sure that a message's origin is listed as a site wherever it should be, if the origin is an invited
// name. Another secondary may have just invited the origin as a site, and this node must know that before it routes the
// message.
func (r *Roster) findSender(origin string) error {
	if r.Empty() {
		return nil
	}
	if invited, err := r.invited(origin, false); !invited {
		return err
	}
	return r.Find(origin)
}

func (r *Roster) invited(name string, afresh bool) (bool, error) {
	names, err := r.invites.Invited(afresh)
	if err != nil {
		return false, fmt.Errorf("%w: %w", intake.ErrNoInvites, err)
	}
	_, found := slices.BinarySearch(names, name)
	return found, nil
}

// MayBeSite reports whether the named node may be one of a rule's sites, or may have been one in the past. It returns
// false only if the name is invited, and the rule does not match it. A name without an invite may belong to a site that
// was since removed.
func (r *Roster) MayBeSite(rule *Rule, name string) bool {
	invited, _ := r.invited(name, false)
	return !invited || rule.Matches(name)
}

// Admit checks that a site may receive from this node, and returns an error if it may not. timeout is how long a send
// to the site may go without progress.
func (r *Roster) Admit(site string) (timeout time.Duration, err error) {
	if err := r.Find(site); err != nil {
		return 0, err
	}
	for _, l := range r.listings() {
		if l.fleet.Has(site) {
			timeout = max(timeout, l.rule.Timeout)
		}
	}
	if timeout == 0 {
		return 0, fmt.Errorf("%w: no destination of this secondary has %q among its sites", transport.ErrNoSite, site)
	}
	return timeout, nil
}
