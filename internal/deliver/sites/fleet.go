package sites

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/state"
	"github.com/relay/relay/internal/store/storage"
)

// A Fleet is the sites of one destination. A broadcast is a message for all the sites. It is stored as one record,
// which every site reads.
//
// The destination has a ledger of its own, which represents all the sites together. That ledger keeps each broadcast in
// the state forwarded until no site needs it. It also provides the receipt for the relay that sent the broadcast to
// this node.
type Fleet struct {
	name       string
	dir        *storage.Dir
	queues     *queue.Set
	ledgers    *forward.Set
	broadcasts *forward.Ledger
	gaps       queue.Gaps

	joinFrom atomic.Uint64 // a site that joins later may get the broadcasts from this position on
	unsure   atomic.Bool   // set while the invites cannot be read, so that the fleet may lack some sites
	keys     atomic.Int64  // the total number of keys in the sites' indexes for `keep: latest`

	changes atomic.Uint64 // counts the changes to sites that were not saved at once
	// needed caches which records the fleet still needs. It is nil until storage asks for that, and after each recount
	// of the backlog.
	needed atomic.Pointer[needsMemo]
	expiry expiryIndex // where the expiring messages are; only the goroutine that expires them may use it

	state     atomic.Pointer[state.Set] // nil unless the destination has `keep: state`
	lastEnded atomic.Pointer[records]   // the last result of describeEnded

	mu       sync.RWMutex
	byName   map[string]*Site
	sites    []*Site // the fleet's sites; elements are never overwritten, so readers need no copy
	measured measurement
}

func newFleet(name string, dir *storage.Dir, queues *queue.Set, ledgers *forward.Set) *Fleet {
	f := &Fleet{
		name:       name,
		dir:        dir,
		queues:     queues,
		ledgers:    ledgers,
		broadcasts: ledgers.Ledger(name),
		byName:     map[string]*Site{},
	}
	f.joinFrom.Store(envelope.MaxPosition)
	f.state.Store(state.Open(dir.Messages, name))
	return f
}

// Has reports whether the named site is in the fleet. It implements routing.Roster.
func (f *Fleet) Has(site string) bool { return f.Site(site) != nil }

// Site returns the site with the given name, or nil if the fleet has no such site.
func (f *Fleet) Site(name string) *Site {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.byName[name]
}

// Sites returns the sites, in no order. The caller must not change the slice.
func (f *Fleet) Sites() []*Site {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return slices.Clip(f.sites)
}

// Broadcasts returns the ledger that tracks the fleet's broadcasts (messages for all its sites). Its dead letters are
// the broadcasts that no site took.
func (f *Fleet) Broadcasts() *forward.Ledger { return f.broadcasts }

// A Version is a value that changes whenever a fleet may have new work to do. The one exception is that it does not
// change when a message expires.
type Version struct {
	dir      storage.Version
	changes  uint64
	joinFrom uint64
	unsure   bool
}

// Version returns the fleet's current Version. The cost of the call does not depend on the number of sites.
func (f *Fleet) Version() Version {
	return Version{
		// Read the position from which a new site may get broadcasts before reading the count of changes. The count
		// then includes every site that joined before.
		joinFrom: f.joinFrom.Load(),
		unsure:   f.unsure.Load(),
		changes:  f.changes.Load(),
		dir:      f.dir.Version(),
	}
}

// NoteChange records that the fleet may have new work to do. Call it after a change to a site that is not saved at
// once.
func (f *Fleet) NoteChange() { f.changes.Add(1) }

// Keys returns the counter of the keys in all the sites' indexes for `keep: latest`. Pass it to forward.NewLatest.
func (f *Fleet) Keys() *atomic.Int64 { return &f.keys }

func (f *Fleet) routes(site string, since uint64) queue.Routes {
	return queue.Routes{
		Own:     routing.SiteRoute(f.name, site),
		Shared:  f.name,
		Since:   since,
		Address: site,
		Gaps:    &f.gaps,
	}
}

// load opens a site from its saved state, and adds it to the fleet. If the note of its membership is missing, the
// position at which the site joined is unknown. The site may then get any record that the journal still has.
func (f *Fleet) load(name string) {
	key := notekey.Site + routing.SiteRoute(f.name, name)
	note := f.dir.Messages.Note(key)
	since, asked := decodeMembership(note)
	if len(note) == 0 {
		f.dir.Messages.SetNote(key, encodeMembership(since, asked))
	}
	f.add(name, f.ledgers.Open(f.queues.Open(f.routes(name, since))), asked)
}

// join adds a new site, which gets the broadcasts stored after the given journal head. The membership reaches the disk
// with the journal's next commit.
func (f *Fleet) join(name string, head journal.Head) {
	routes := f.routes(name, head.Position)
	ledger := f.ledgers.Open(f.queues.Begin(routes, head))
	ledger.Save(journal.Notes{notekey.Site + routes.Own: encodeMembership(head.Position, nil)})
	f.add(name, ledger, nil)
}

func (f *Fleet) add(name string, ledger *forward.Ledger, asked *request) {
	s := &Site{name: name, fleet: f, dir: f.dir, ledger: ledger, queue: ledger.Queue(), asked: asked}
	_, s.filled = decodeMembership(f.dir.Messages.Note(notekey.Filled + s.queue.Name()))
	if f.dir.Messages.RecoveredPastDamage() { // The notes of the values that wait for the site may be gone.
		s.LostData()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.byName[name] = s
	f.sites = append(f.sites, s)
	f.NoteChange()
}

// retire takes a site out of the fleet, and deletes its saved state. The caller must ensure that no message waits for
// the site, and that no message for the site is being written to the journal.
func (f *Fleet) retire(s *Site) {
	f.mu.Lock()
	delete(f.byName, s.name)
	f.sites = slices.DeleteFunc(slices.Clone(f.sites), func(other *Site) bool { return other == s })
	f.mu.Unlock()

	s.mu.Lock()
	s.retired = true
	s.mu.Unlock()

	name := s.queue.Name()
	notes := journal.Notes{notekey.Site + name: nil, notekey.Receivers + name: nil, notekey.Destination + name: nil}
	notes[notekey.Filled+name] = nil
	f.ledgers.Close(name, notes)
	f.dir.Messages.SetNotes(notes)
}
