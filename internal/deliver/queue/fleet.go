package queue

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/storage"
)

// A Fleet is the queues of one destination's sites. A broadcast is one record, which all of them read.
//
// The destination's own queue stands for the sites together: it holds each broadcast as forwarded until
// no site needs it, and so answers to the relay that sent it here. The fleet is the storage.Holder of the
// broadcasts, and each site that of the messages which are addressed to it.
type Fleet struct {
	set  *Set
	name string
	all  *Queue

	floor  atomic.Uint64 // a site that joins may begin there
	unsure atomic.Bool   // who its sites are
	keys   atomic.Int64  // in the sites' Latest indexes

	mu      sync.RWMutex
	sites   map[string]*Queue
	queues  []*Queue      // only appended to, or replaced
	backlog journal.Tally // as of the last Follow, and what had been routed then
	routed  journal.Tally
	dead    uint64 // the bytes of the dead letters then
}

// toSites is the holding of a destination's own queue.
var toSites = Holding{Receiver: "sites", Lane: 1}

// Fleet returns a destination's fleet, which is empty unless it has had sites.
func (s *Set) Fleet(destination string) *Fleet {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fleet(destination)
}

func (s *Set) fleet(destination string) *Fleet {
	if s.fleets[destination] == nil {
		s.fleets[destination] = &Fleet{set: s, name: destination, all: s.queue(destination), sites: map[string]*Queue{}}
		s.fleets[destination].floor.Store(endless)
	}
	return s.fleets[destination]
}

func (s *Set) loadFleets() {
	for name := range s.dir.Messages.Notes(sitePrefix) {
		destination, site := routing.SplitRoute(name)
		s.Fleet(destination).add(site, s.Queue(name))
	}
}

// FleetNames returns the destinations that have been given sites, and not disbanded.
func (s *Set) FleetNames() []string {
	return slices.Sorted(maps.Keys(s.dir.Messages.Notes(fleetPrefix)))
}

// Form notes that the destination has sites. Its own queue must have had no backlog before.
func (f *Fleet) Form() { f.set.dir.Messages.SetNote(fleetPrefix+f.name, []byte{1}) }

// Disband undoes Form, once every site is retired.
func (f *Fleet) Disband() { f.all.Save(journal.Notes{fleetPrefix + f.name: nil}) }

// Has implements routing.Roster.
func (f *Fleet) Has(site string) bool { return f.Site(site) != nil }

// Site returns a site's queue, or nil.
func (f *Fleet) Site(site string) *Queue {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.sites[site]
}

// Queues returns the sites' queues, in no order. The caller must not change the slice.
func (f *Fleet) Queues() []*Queue {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return slices.Clip(f.queues)
}

// Site returns the name of the site whose queue it is, if any.
func (q *Queue) Site() string {
	_, site := routing.SplitRoute(q.name)
	return site
}

// KeepFrom keeps the broadcasts from a position on for any site that is yet to join. Unless the invites
// could be read, none is settled either.
func (f *Fleet) KeepFrom(position uint64, invitesRead bool) {
	f.floor.Store(position)
	f.unsure.Store(!invitesRead)
}

// Holders yields the sites to which any message had been addressed at a head.
func (f *Fleet) Holders(head journal.Head) iter.Seq2[string, storage.Holder] {
	return func(yield func(string, storage.Holder) bool) {
		for _, q := range f.Queues() {
			if head.Totals.Of(q.name).Count > 0 && !yield(q.name, q) {
				return
			}
		}
	}
}

func (f *Fleet) members() []*Queue { return append(f.Queues(), f.all) }

// Cursor implements storage.Holder.
func (f *Fleet) Cursor() uint64 {
	cursor := f.floor.Load()
	for _, q := range f.members() {
		cursor = min(cursor, q.Cursor())
	}
	return cursor
}

// Kept implements storage.Holder.
func (f *Fleet) Kept() (queued, copies *positions.Bitmap) {
	queued = &positions.Bitmap{}
	copies = &positions.Bitmap{}
	for _, q := range f.members() {
		q.addKept(queued, copies)
	}
	return queued, copies
}

// Unneeded implements storage.Holder.
func (f *Fleet) Unneeded() *positions.Bitmap {
	floor := f.floor.Load()
	_, unneeded, _ := needs(f.members(), true)
	unneeded.RemoveRun(envelope.Run{First: floor, End: endless})
	return unneeded
}

// needs returns which records any of some queues needs: those from a position on but for the unneeded ones,
// and the held ones. If stored, it goes by the saved cursors, and without the copies that were dropped.
func needs(queues []*Queue, stored bool) (from uint64, unneeded, held *positions.Bitmap) {
	type reader struct {
		*Queue
		cursor uint64
	}
	readers := make([]reader, len(queues))
	from = endless
	unneeded = &positions.Bitmap{}
	held = &positions.Bitmap{}
	for i, q := range queues {
		readers[i] = reader{q, q.Position().Position} // first, since a record that it passes is then held
		if stored {
			readers[i].cursor = q.Cursor()
		}
		from = min(from, readers[i].cursor)
	}
	slices.SortFunc(readers, func(a, b reader) int { return cmp.Compare(a.cursor, b.cursor) })
	for i, r := range readers {
		if i == 0 {
			unneeded = r.passedOver()
		} else if !unneeded.Empty() {
			unneeded.KeepOnly(r.passedOver(), r.cursor)
		}
		if stored {
			r.addKept(held, held)
		} else {
			r.addUnsettled(held)
		}
	}
	unneeded.RemoveAll(held)
	return from, unneeded, held
}

// passedOver returns the records that a site has skipped, or does not want.
func (q *Queue) passedOver() *positions.Bitmap {
	over := q.Skipped().Load()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.site != nil {
		over.AddAll(q.site.passed)
	}
	return over
}

func (q *Queue) addUnsettled(to *positions.Bitmap) {
	q.mu.Lock()
	defer q.mu.Unlock()
	to.AddAll(q.again)
	for _, m := range q.holdings {
		m.AddTo(to)
	}
}

// DropCopies implements storage.Holder.
func (f *Fleet) DropCopies(ctx context.Context, before uint64) error {
	for _, q := range f.members() {
		if _, copies := q.Kept(); copies.First() < before {
			if err := q.DropCopies(ctx, before); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *Fleet) routedAt(head journal.Head) journal.Tally {
	return head.Totals.Of(f.name).Plus(head.Totals.Of(routing.Addressed(f.name)))
}

// Queued implements storage.Holder. It counts a broadcast once, and may count what has been sent since
// the last Follow.
func (f *Fleet) Queued() (all, delayed journal.Tally) {
	head := f.set.dir.Messages.Head()
	f.mu.RLock()
	defer f.mu.RUnlock()
	return f.backlog.Plus(f.routedAt(head).Minus(f.routed)), delayed
}

// Held returns the bytes of pending messages and of dead letters, as of the same moment as Queued.
func (f *Fleet) Held() (pending, dead uint64) {
	queued, _ := f.Queued()
	f.mu.RLock()
	defer f.mu.RUnlock()
	return queued.Bytes, f.dead
}

// Measure brings Queued and Held up to date.
func (f *Fleet) Measure() {
	var broadcasts, addressed journal.Tally
	head := f.set.dir.Messages.Head()
	for _, q := range f.Queues() {
		queued, _ := q.Queued()
		if queued.Count == 0 {
			continue
		}
		own := head.Totals.Of(q.name).Minus(q.Position().Addressed)
		shared := queued.Minus(own)
		addressed = addressed.Plus(queued.Minus(shared))
		broadcasts = journal.Tally{
			Count: max(broadcasts.Count, shared.Count),
			Bytes: max(broadcasts.Bytes, shared.Bytes),
		}
	}
	var dead uint64
	for _, name := range f.set.dir.Parked.Destinations() {
		if routing.Owner(name) == f.name {
			dead += f.set.dir.Parked.Summary(name).DeadBytes
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.backlog = broadcasts.Plus(addressed)
	f.routed = f.routedAt(head)
	f.dead = dead
}

// Follow settles the broadcasts that no site needs any more. One goroutine at a time may call it.
func (f *Fleet) Follow(ctx context.Context) error {
	f.Measure()
	all := f.all
	all.CatchUp()
	if all.Position().Position < all.dir.Messages.Head().Position {
		b, err := all.Measure(ctx, all.Position(), all.dir.Messages.Head().Position, nil)
		if err != nil {
			return err
		}
		all.Forward(b, toSites)
	}
	all.settling.Lock()
	defer all.settling.Unlock()
	settled := &positions.Bitmap{}
	all.addUnsettled(settled)
	if settled.Empty() || f.unsure.Load() {
		return nil
	}
	from, unneeded, held := needs(f.Queues(), false)
	settled.KeepOnly(unneeded, from)
	settled.RemoveAll(held)
	return all.settle(ctx, positions.MapOf(settled, envelope.Delivered))
}
