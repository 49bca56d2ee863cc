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
	"github.com/relay/relay/internal/store/storage"
)

// A Fleet is the sites of one destination. A broadcast is one record, which all of them read.
//
// The destination's own ledger stands for the sites together. It keeps each broadcast as forwarded until no site
// needs it, and so answers to the relay that sent the broadcast here.
type Fleet struct {
	name       string
	dir        *storage.Dir
	queues     *queue.Set
	ledgers    *forward.Set
	broadcasts *forward.Ledger

	joinFrom atomic.Uint64 // a site that has yet to join may get the broadcasts from this position on
	unsure   atomic.Bool   // the invites cannot be read, so the fleet may lack some sites
	keys     atomic.Int64  // the keys in all its sites' indexes for `keep: latest`

	changes atomic.Uint64             // see NoteChange
	needed  atomic.Pointer[needsMemo] // nil until storage first asks
	expiry  expiryIndex               // for the goroutine that calls FindExpired

	mu       sync.RWMutex
	byName   map[string]*Site
	sites    []*Site // only appended to or replaced, so that readers need no copy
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
	return f
}

// Has implements routing.Roster.
func (f *Fleet) Has(site string) bool { return f.Site(site) != nil }

// Site returns the site of a name, or nil.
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

// Broadcasts returns the destination's own ledger. Its dead letters are the broadcasts that no site took.
func (f *Fleet) Broadcasts() *forward.Ledger { return f.broadcasts }

// A Version changes whenever a fleet may have work to do, but for messages that expire.
type Version struct {
	dir      storage.Version
	changes  uint64
	joinFrom uint64
	unsure   bool
}

// Version returns the fleet's version. Its cost does not grow with the sites.
func (f *Fleet) Version() Version {
	return Version{
		joinFrom: f.joinFrom.Load(), // It is read first, so each site that joins before it has been counted.
		unsure:   f.unsure.Load(),
		changes:  f.changes.Load(),
		dir:      f.dir.Version(),
	}
}

// NoteChange changes the fleet's version. Call it after a change to a site that is not saved at once.
func (f *Fleet) NoteChange() { f.changes.Add(1) }

// Keys returns the count that the sites' indexes for `keep: latest` share.
func (f *Fleet) Keys() *atomic.Int64 { return &f.keys }

func (f *Fleet) routes(site string, since uint64) queue.Routes {
	return queue.Routes{Own: routing.SiteRoute(f.name, site), Shared: f.name, Since: since, Address: site}
}

// load opens a site from its notes. With no note of its membership, the site may get any record that is retained.
func (f *Fleet) load(name string) {
	key := notekey.Site + routing.SiteRoute(f.name, name)
	note := f.dir.Messages.Note(key)
	since, asked := decodeMembership(note)
	if len(note) == 0 {
		f.dir.Messages.SetNote(key, encodeMembership(since, asked))
	}
	f.add(name, f.ledgers.Open(f.queues.Open(f.routes(name, since))), asked)
}

// join adds a new site, which gets the broadcasts from a head on. The journal's next commit stores that.
func (f *Fleet) join(name string, head journal.Head) {
	routes := f.routes(name, head.Position)
	ledger := f.ledgers.Open(f.queues.Begin(routes, head))
	ledger.Save(journal.Notes{notekey.Site + routes.Own: encodeMembership(head.Position, nil)})
	f.add(name, ledger, nil)
}

func (f *Fleet) add(name string, ledger *forward.Ledger, asked *request) {
	s := &Site{name: name, fleet: f, dir: f.dir, ledger: ledger, queue: ledger.Queue(), asked: asked}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.byName[name] = s
	f.sites = append(f.sites, s)
	f.NoteChange()
}

// retire takes a site out of the fleet, and deletes its notes. No message may wait for the site, or be on its way
// to the journal.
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
	f.ledgers.Close(name, notes)
	f.dir.Messages.SetNotes(notes)
}
