package delivery

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/transport"
)

// Invites are the relays that may send to a node.
type Invites interface {
	// Invited returns their names, sorted, as of a moment ago or, if afresh, of now. It may block.
	Invited(afresh bool) ([]string, error)
}

// A roster gives each invited site a queue at the destinations that match it. It is safe for concurrent
// use, and never waits for the loop.
type roster struct {
	invites Invites
	journal *journal.Journal
	fleets  atomic.Pointer[[]listing]

	mu     iolock.Mutex
	names  []string     // as last read
	readAt journal.Head // the journal before that

	changed atomic.Bool // the names have, and RefreshSites has yet to act on it
}

// A listing is one destination with sites.
type listing struct {
	*queue.Fleet
	spec *driver.Spec
}

func (r *roster) listings() []listing {
	if fleets := r.fleets.Load(); fleets != nil {
		return *fleets
	}
	return nil
}

// set changes the destinations, while no message is being stored.
func (r *roster) set(fleets []listing) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fleets.Store(&fleets)
	r.names = nil
	r.readAt = r.journal.Head()
}

// refresh reads the invites. A new site may have been invited at any time since the last read, by
// another secondary, so it gets the broadcasts from then on.
func (r *roster) refresh() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	fleets := r.listings()
	head := r.journal.Head()
	if len(fleets) == 0 {
		return nil
	}
	names, err := r.invites.Invited(true)
	if err != nil {
		for _, l := range fleets {
			l.KeepFrom(r.readAt.Position, false)
		}
		return err
	}
	changed := !slices.Equal(names, r.names)
	for _, l := range fleets {
		for i := 0; changed && i < len(names); i++ {
			if l.spec.Matches(names[i]) {
				l.Join(names[i], r.readAt)
			}
		}
		l.KeepFrom(head.Position, true)
	}
	r.names = names
	r.readAt = head
	if changed {
		r.changed.Store(true)
	}
	return nil
}

// find reads the invites again if a site should have a queue, and has none.
func (r *roster) find(site string) error {
	if !slices.ContainsFunc(r.listings(), func(l listing) bool { return !l.Has(site) && l.spec.Matches(site) }) {
		return nil
	}
	if err := r.refresh(); err != nil {
		return fmt.Errorf("%w: %w", intake.ErrNoInvites, err)
	}
	return nil
}

// findSender is find for an origin, which may be the node's own. One that another secondary has just
// invited must be known for a site before its message is routed.
func (r *roster) findSender(origin string) error {
	if len(r.listings()) == 0 {
		return nil
	}
	if invited, err := r.invited(origin, false); !invited {
		return err
	}
	return r.find(origin)
}

func (r *roster) invited(site string, afresh bool) (bool, error) {
	names, err := r.invites.Invited(afresh)
	if err != nil {
		return false, fmt.Errorf("%w: %w", intake.ErrNoInvites, err)
	}
	_, found := slices.BinarySearch(names, site)
	return found, nil
}

// mayBeSite implements routing.Rule's MayBeSite. Only the node itself, and a primary that holds an invite which
// the destination does not match, are known to be no site. A name without an invite may be a forgotten site's.
func (e *Engine) mayBeSite(spec *driver.Spec, name string) bool {
	if name == e.Name {
		return false
	}
	invited, _ := e.roster.invited(name, false)
	return !invited || spec.Matches(name)
}

// FindSite implements intake.Identity's.
func (e *Engine) FindSite(site string) error { return e.roster.find(site) }

// Addressable implements transport.Sites.
func (e *Engine) Addressable(m *envelope.Envelope) error {
	if err := e.roster.findSender(m.Origin); err != nil {
		return err
	}
	table := e.Intake.Table()
	fromSite := e.Intake.FromSite(m)
	if m.To == "" {
		if fromSite && !table.WithoutSites().Takes(m.Topic) {
			return fmt.Errorf(
				"%w %q from a site: nothing that a site sends goes down to the others",
				transport.ErrUnrouted,
				m.Topic,
			)
		}
		return nil
	}
	if !slices.ContainsFunc(table, func(r routing.Rule) bool { return r.Sites != nil && r.Takes(m.Topic) }) {
		if forwards, _ := table.Forwards(m.Topic); !forwards {
			return fmt.Errorf(
				"%w: %q cannot be reached, since no destination with sites takes the topic %q",
				transport.ErrNoSite,
				m.To,
				m.Topic,
			)
		}
		return nil // the next relay may have it
	}
	invited, err := e.roster.invited(m.To, false)
	if err == nil && !invited {
		invited, err = e.roster.invited(m.To, true)
	}
	err = errors.Join(err, e.roster.find(m.To))
	if err != nil {
		return err
	}
	switch routed := slices.ContainsFunc(table, func(r routing.Rule) bool {
		_, takes := r.Route(m)
		return takes && r.Sites != nil
	}); {
	case !invited:
		return fmt.Errorf("%w: %q is not invited; `relay sites` lists those that are", transport.ErrNoSite, m.To)
	case fromSite && table.HasSites():
		return fmt.Errorf(
			"%w: %q cannot be reached, since nothing that a site sends goes down to the others",
			transport.ErrNoSite,
			m.To,
		)
	case !routed:
		return fmt.Errorf(
			"%w: no destination that takes the topic %q has %q among its sites",
			transport.ErrNoSite,
			m.Topic,
			m.To,
		)
	}
	return nil
}

// AdmitSite returns how long a send to a site may make no progress, or why it gets nothing here.
func (e *Engine) AdmitSite(site string) (timeout time.Duration, err error) {
	if err := e.roster.find(site); err != nil {
		return 0, err
	}
	for _, l := range e.roster.listings() {
		if l.Has(site) {
			timeout = max(timeout, l.spec.Timeout)
		}
	}
	if timeout == 0 {
		return 0, fmt.Errorf("%w: no destination of this secondary has %q among its sites", transport.ErrNoSite, site)
	}
	return timeout, nil
}
