package delivery

import (
	"errors"
	"fmt"
	"slices"

	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/store/routing"
)

// ErrBacklog is the error for settings under which some undelivered messages would have nowhere to go.
var ErrBacklog = errors.New("it would leave a backlog with no destination")

// checkBacklogs returns ErrBacklog if the new settings, next, would leave any destination or site unable to deliver the
// messages that it still has.
func (e *Engine) checkBacklogs(next specs) error {
	fleets := e.node.Roster.FleetNames()
	for _, name := range e.node.Queues.Names() {
		destination, site := routing.SplitRoute(name)
		spec := next.find(destination)
		var err error
		if site != "" {
			err = e.checkSite(destination, site, spec)
		} else if !slices.Contains(fleets, name) {
			err = e.checkDestination(name, spec)
		}
		if err != nil {
			return fmt.Errorf("%w: %w", ErrBacklog, err)
		}
	}
	return nil
}

// checkSite returns an error if a site has undelivered messages, and the new settings would remove the site from its
// destination. spec is the destination's new settings, or nil if the new config omits the destination.
func (e *Engine) checkSite(destination, name string, spec *driver.Spec) error {
	site := e.node.Roster.Fleet(destination).Site(name)
	if site == nil || (spec != nil && spec.SitesRule().Matches(name)) {
		return nil
	}
	counts := site.Ledger().Counts()
	if counts.Undelivered() == 0 {
		return nil
	}
	return fmt.Errorf("site %q has %s undelivered and is not among the sites of destination %q: "+
		"put it back until it has them, or until you have run `relay forget %[1]s --discard`",
		name, operate.Messages(counts.Undelivered()), destination)
}

// checkDestination returns an error if a destination could not deliver its undelivered messages under its new settings,
// spec. spec is nil if the new config omits the destination. It is only for a destination that has no sites so far.
func (e *Engine) checkDestination(name string, spec *driver.Spec) error {
	counts := e.node.Ledgers.Ledger(name).Counts()
	if counts.Undelivered() == 0 {
		return nil
	}
	undelivered := operate.Messages(counts.Undelivered())
	// The journal records whether each destination is a link or a sink. After damage to the journal, that information
	// may be out of date.
	trusted := !e.node.Dir.Messages.RecoveredPastDamage()
	switch {
	case spec == nil:
		return fmt.Errorf("destination %q has %s undelivered and is not in the config: "+
			"put it back under that name (its URL may change) until it has drained, "+
			"or until you have run `relay discard --destination %[1]s --all`", name, undelivered)
	case spec.Sites != nil && trusted:
		return fmt.Errorf("destination %q has %s undelivered, which no site would get: "+
			"give the sites a destination of another name", name, undelivered)
	case !spec.Traits().Forwards && (counts.Forwarded > 0 || (trusted && e.node.Ledgers.IsLink(name))):
		return fmt.Errorf("destination %q is a link with %s undelivered, so it cannot become a sink yet: "+
			"keep the link until it has drained, or until you have run `relay discard --destination %[1]s --all`, "+
			"and give the sink another name meanwhile", name, undelivered)
	}
	return nil
}
