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

// Invites are the relays that may send to a node.
type Invites interface {
	// Invited returns their names, sorted. Unless afresh is set, the answer may be a moment old. It may block.
	Invited(afresh bool) ([]string, error)
}

// A Rule says which invited names are the sites of one destination.
type Rule struct {
	Destination string
	Patterns    []string
	Timeout     time.Duration // how long a send to one of its sites may make no progress
}

// Matches reports whether a name is one of the rule's sites, once it is invited.
func (r *Rule) Matches(site string) bool { return envelope.MatchAny(r.Patterns, site) }

// A listing is a configured fleet.
type listing struct {
	rule  Rule
	fleet *Fleet
}

// A Roster is the fleets of one data directory. It gives each invited name a place in the fleets that match it. It
// never waits for the event loop.
type Roster struct {
	dir       *storage.Dir
	queues    *queue.Set
	ledgers   *forward.Set
	invites   Invites
	damagedAt uint64 // the journal's head at the start, if damage may have taken notes; otherwise MaxPosition

	listed  atomic.Pointer[[]listing]
	changed atomic.Bool // the invited names have changed since the last call to Changed

	joining iolock.Mutex // held while sites join or leave
	retired bool         // under joining: Purge may have something to delete
	names   []string     // under joining: the invited names, as last read
	readAt  journal.Head // under joining: the journal's head just before that read

	mu     sync.Mutex
	fleets map[string]*Fleet
}

// Open returns the roster of a directory, with the sites that its notes list. Call it before the ledgers recover.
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

	// Damage may have taken either note of a site. The other still shows that the site is there.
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

// Sites returns a name's place in each configured fleet that has it.
func (r *Roster) Sites(name string) (sites []*Site) {
	for _, l := range r.listings() {
		if s := l.fleet.Site(name); s != nil {
			sites = append(sites, s)
		}
	}
	return sites
}

// Configure puts some rules in force, and retires the sites that they leave out. No message may wait for such a
// site, and none may be stored meanwhile. The fleets that lose any site must be halted.
func (r *Roster) Configure(ctx context.Context, rules []Rule) error {
	byName := map[string]*Rule{}
	for i := range rules {
		byName[rules[i].Destination] = &rules[i]
	}
	for _, name := range r.FleetNames() {
		if byName[name] != nil {
			continue
		}
		// The fleet must end its last broadcasts, or the next destination of its name would get them.
		f := r.Fleet(name)
		f.joinFrom.Store(envelope.MaxPosition)
		f.unsure.Store(false)
		if err := f.SettleBroadcasts(ctx); err != nil {
			return fmt.Errorf("destination %q cannot end its last broadcasts: %w", name, err)
		}
	}

	r.joining.Lock()
	var listed []listing
	for _, rule := range rules {
		r.dir.Messages.SetNote(notekey.Fleet+rule.Destination, []byte{1})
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

	_ = r.Refresh() // The invites report their own errors, and are read again each second.
	return nil
}

// Forget retires a site from every fleet. No message may wait for the site, and none may be stored meanwhile. The
// fleets must be halted.
func (r *Roster) Forget(ctx context.Context, name string) {
	r.joining.Lock()
	defer r.joining.Unlock()
	for _, l := range r.listings() {
		l.fleet.retireAll(ctx, func(site string) bool { return site == name })
	}
	r.rereadFromNow() // The name may have been invited again meanwhile.
}

// retireAll retires the sites that pick takes. It first settles the broadcasts that they took, which would otherwise
// look untaken.
func (f *Fleet) retireAll(ctx context.Context, pick func(site string) bool) {
	leaving := slices.DeleteFunc(slices.Clone(f.Sites()), func(s *Site) bool { return !pick(s.name) })
	if len(leaving) > 0 {
		_ = f.SettleBroadcasts(ctx) // At worst, a broadcast that only these sites took becomes a dead letter.
	}
	for _, s := range leaving {
		f.retire(s)
	}
	f.Measure()
}

// rereadFromNow has the next Refresh look at every name, and the next Purge at every queue.
// The caller holds r.joining.
func (r *Roster) rereadFromNow() {
	r.retired = true
	r.names = nil
	r.readAt = r.dir.Messages.Head()
}

// Refresh reads the invites. Another secondary may have invited a new site at any time since the last read, so the
// site gets the broadcasts from that read on.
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

// join adds those of some names to a fleet that match it and are new. The caller holds r.joining.
func (r *Roster) join(l listing, names []string) {
	for _, name := range names {
		switch {
		case !l.rule.Matches(name) || l.fleet.Has(name):
		case r.readAt.Position == r.damagedAt: // Damage may have taken all the notes of a site that had joined.
			l.fleet.load(name)
		default:
			l.fleet.join(name, r.readAt)
		}
	}
}

// Changed reports whether the invited names have changed since the last call.
func (r *Roster) Changed() bool { return r.changed.Swap(false) }

// Find reads the invites again if a name matches a fleet that lacks it.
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
