package sites

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// Invites lists the relays that are invited to send to this node.
type Invites interface {
	// Invited returns the names of the invited relays, sorted. If afresh is set, it reads the invites again. Otherwise
	// the result may be slightly out of date. It may block.
	Invited(afresh bool) ([]string, error)
}

// A Rule says which invited names are the sites of one destination.
type Rule struct {
	Destination string
	Patterns    []string
	Timeout     time.Duration // how long a send to one of the sites may go without progress
	State       bool          // set if the destination has `keep: state`
}

// Matches reports whether a site's name matches the rule's patterns. It does not check that the name is invited.
func (r *Rule) Matches(site string) bool { return envelope.MatchAny(r.Patterns, site) }

// A listing is a fleet that is in the current configuration, together with its rule.
type listing struct {
	rule  Rule
	fleet *Fleet
}

// A Roster holds all the fleets of one data directory. It adds each invited name, as a site, to every Fleet whose Rule
// matches the name. Its methods never wait for the node's event loop.
type Roster struct {
	dir     *storage.Dir
	queues  *queue.Set
	ledgers *forward.Set
	invites Invites
	// damagedAt is the position of the journal's end when the node started, if the node found damage then. Otherwise it
	// is envelope.MaxPosition.
	damagedAt uint64

	listed  atomic.Pointer[[]listing]
	changed atomic.Bool // set if the invited names have changed since the engine last asked

	joining iolock.Mutex // held while sites join or leave
	retired bool         // set if a removed site may have left something to delete; the lock joining guards it
	names   []string     // the invited names, as last read; the lock joining guards them
	readAt  journal.Head // the journal's end just before the invites were last read; the lock joining guards it

	mu     sync.Mutex
	fleets map[string]*Fleet
}

// Open returns the roster of a directory, with the sites that are saved in its journal. Call it before
// forward.Set.Recover.
func Open(dir *storage.Dir, queues *queue.Set, ledgers *forward.Set, invites Invites) *Roster {
	r := &Roster{
		dir:       dir,
		queues:    queues,
		ledgers:   ledgers,
		invites:   invites,
		damagedAt: envelope.MaxPosition,
		retired:   true,
		fleets:    map[string]*Fleet{},
	}
	r.listed.Store(&[]listing{})
	if dir.Messages.RecoveredPastDamage() {
		r.damagedAt = dir.Messages.Head().Position
	}

	// Each site has two journal notes: its membership and its cursor. Damage may have destroyed one of them, so load
	// every site that has either note.
	members := dir.Messages.Notes(notekey.Site)
	maps.Copy(members, dir.Messages.Notes(notekey.Cursor))
	for name := range members {
		if destination, site := routing.SplitRoute(name); site != "" {
			r.Fleet(destination).load(site)
		}
	}
	return r
}

// Fleet returns a destination's fleet, which is empty unless the destination has had sites.
func (r *Roster) Fleet(destination string) *Fleet {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fleets[destination] == nil {
		r.fleets[destination] = newFleet(destination, r.dir, r.queues, r.ledgers)
	}
	return r.fleets[destination]
}

// FleetNames returns the destinations that had sites when they were last configured.
func (r *Roster) FleetNames() []string {
	return slices.Sorted(maps.Keys(r.dir.Messages.Notes(notekey.Fleet)))
}

func (r *Roster) listings() []listing { return *r.listed.Load() }

// Empty reports whether no destination has sites.
func (r *Roster) Empty() bool { return len(r.listings()) == 0 }

// Sites returns the Site with the given name from each configured fleet that has such a site.
func (r *Roster) Sites(name string) (sites []*Site) {
	for _, l := range r.listings() {
		if s := l.fleet.Site(name); s != nil {
			sites = append(sites, s)
		}
	}
	return sites
}

// Configure replaces the current rules, and retires (removes) the sites that the new rules do not match. The caller
// must ensure that no message waits for such a site, and that no message is stored during the call. It must also stop
// the sending of each fleet that loses a site.
func (r *Roster) Configure(ctx context.Context, rules []Rule) error {
	byName := map[string]*Rule{}
	for i := range rules {
		byName[rules[i].Destination] = &rules[i]
	}
	for _, name := range r.FleetNames() {
		if byName[name] != nil {
			continue
		}
		// This fleet is being removed. Settle its remaining broadcasts, or a later destination with the same name would
		// get them.
		f := r.Fleet(name)
		f.joinFrom.Store(envelope.MaxPosition)
		f.unsure.Store(false)
		f.keepState(false)
		if err := f.SettleBroadcasts(ctx); err != nil {
			return fmt.Errorf("destination %q cannot end its last broadcasts: %w", name, err)
		}
	}

	r.joining.Lock()
	var listed []listing
	for _, rule := range rules {
		r.dir.Messages.SetNote(notekey.Fleet+rule.Destination, []byte{1})
		r.Fleet(rule.Destination).keepState(rule.State)
		listed = append(listed, listing{rule, r.Fleet(rule.Destination)})
	}
	r.listed.Store(&listed)
	for _, name := range r.FleetNames() {
		f := r.Fleet(name)
		rule := byName[name]
		f.retireAll(ctx, func(site string) bool { return rule == nil || !rule.Matches(site) })
		if rule == nil {
			f.broadcasts.Save(journal.Notes{notekey.Fleet + name: nil})
		}
	}
	r.rereadFromNow()
	r.joining.Unlock()

	// Ignore an error: the store of invites reports its own errors, and the invites are read again each second.
	_ = r.Refresh()
	return nil
}

// Forget removes a site from every fleet. The caller must ensure that no message waits for the site, and that no
// message is stored during the call. It must also stop the sending of the fleets.
func (r *Roster) Forget(ctx context.Context, name string) {
	r.joining.Lock()
	defer r.joining.Unlock()
	for _, l := range r.listings() {
		l.fleet.retireAll(ctx, func(site string) bool { return site == name })
	}
	// Read the invites again, because the forgotten name may have been invited again meanwhile.
	r.rereadFromNow()
}

// retireAll removes from the fleet the sites for which pick returns true. It first settles the broadcasts that those
// sites have received. If it settled them after the removal, they would look as if no site had received them.
func (f *Fleet) retireAll(ctx context.Context, pick func(site string) bool) {
	leaving := slices.DeleteFunc(slices.Clone(f.Sites()), func(s *Site) bool { return !pick(s.name) })
	if len(leaving) > 0 {
		// Ignore an error. At worst, a broadcast that only the removed sites took becomes a dead letter.
		_ = f.SettleBroadcasts(ctx)
	}
	for _, s := range leaving {
		f.retire(s)
	}
	f.Measure()
}

// rereadFromNow makes the roster check every invited name at its next read of the invites, and every queue at its next
// clean-up. A site that this read adds gets the broadcasts from now on. The caller holds r.joining.
func (r *Roster) rereadFromNow() {
	r.retired = true
	r.names = nil
	r.readAt = r.dir.Messages.Head()
}

// Refresh reads the invites, and adds any new sites to their fleets. Another secondary may have invited a new site at
// any time since the previous read. So a new site gets all the broadcasts that were stored since that previous read.
func (r *Roster) Refresh() error {
	r.joining.Lock()
	defer r.joining.Unlock()
	listings := r.listings()
	if len(listings) == 0 {
		return nil
	}
	head := r.dir.Messages.Head()
	names, err := r.invites.Invited(true)
	if err != nil {
		for _, l := range listings {
			l.fleet.joinFrom.Store(r.readAt.Position)
			l.fleet.unsure.Store(true)
		}
		return err
	}

	changed := !slices.Equal(names, r.names)
	for _, l := range listings {
		if changed {
			r.join(l, names)
		}
		l.fleet.joinFrom.Store(head.Position)
		l.fleet.unsure.Store(false)
	}
	r.names = names
	r.readAt = head
	if changed {
		r.changed.Store(true)
	}
	return nil
}

// join adds to a fleet each of the names that matches the fleet's rule, and is not in the fleet yet. The caller holds
// r.joining.
func (r *Roster) join(l listing, names []string) {
	for _, name := range names {
		switch {
		case !l.rule.Matches(name) || l.fleet.Has(name):
		case r.readAt.Position == r.damagedAt: // The site may have joined before, and lost its saved state to damage.
			l.fleet.load(name)
		default:
			l.fleet.join(name, r.readAt)
		}
	}
}

// Changed reports whether the invited names have changed since the last call.
func (r *Roster) Changed() bool { return r.changed.Swap(false) }

// Find makes sure that a newly invited site is in its fleets. It reads the invites again if the name matches a fleet's
// rule, but is not in that fleet.
func (r *Roster) Find(name string) error {
	lacks := func(l listing) bool { return !l.fleet.Has(name) && l.rule.Matches(name) }
	if !slices.ContainsFunc(r.listings(), lacks) {
		return nil
	}
	return r.refreshForMessage()
}

func (r *Roster) refreshForMessage() error {
	if err := r.Refresh(); err != nil {
		return fmt.Errorf("%w: %w", intake.ErrNoInvites, err)
	}
	return nil
}
