package sites

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/state"
)

// letterBytes is about how many bytes a dead letter takes on disk, in addition to its payload.
const letterBytes = parked.IndexBytes + 128

// Expired is a batch of messages that have expired in the queues of disconnected sites. A broadcast is held in memory
// only once, even if it has expired for many sites.
type Expired struct {
	Next       time.Time // when the next message expires; zero if none does
	More       bool      // set if the batch is full, so that more messages may have expired already
	LeftQueued bool      // set if an expired broadcast stays queued, because its dead letters would not fit

	bySite map[*Site][]*expiredRecord
}

type expiredRecord struct {
	position uint64
	message  envelope.Envelope
	lineage  routing.Lineage
}

// Sites returns the sites for which the batch has at least one expired message.
func (x *Expired) Sites() []*Site { return slices.Collect(maps.Keys(x.bySite)) }

// A sweep holds the state of one search for expired messages in the queues of disconnected sites.
type sweep struct {
	fleet   *Fleet
	now     time.Time
	absent  map[string]*absentSite // the disconnected sites, by the name of each site's queue
	expired *Expired
	bytes   int // the size of the expired messages found so far
	letters int // how many dead letters the expired messages will become: one for each message and site

	// These fields hold the room that is left for more dead letters: in bytes on disk, and in bytes of payload.
	spareStored  int64
	sparePayload int64
}

type absentSite struct {
	site  *Site
	asked *request
	view  *queue.View // a snapshot of the site's queue; nil until it is first needed
}

// maxLetters limits how many dead letters one batch of expired messages makes. A batch may exceed the limit by the
// messages of one journal entry.
const maxLetters = 1 << 18

// FindExpired returns the next batch of messages that have expired in the queues of the absent (disconnected) sites.
// Pass the batch to each site's Expire. Each journal entry is read once for all the sites. One goroutine at a time may
// call FindExpired.
//
// A broadcast is stored once, but each site's dead letter is a copy. So a broadcast that several sites wait for is left
// queued if those copies would fill more than half of the directory, or half of maxPendingBytes.
func (f *Fleet) FindExpired(ctx context.Context, absent []*Site, maxPendingBytes uint64) (*Expired, error) {
	x := &f.expiry
	needed := f.joinFrom.Load()
	for _, s := range f.Sites() {
		needed = min(needed, s.ledger.FirstUnsettled())
	}
	x.dropBefore(min(needed, f.dir.Messages.Head().Position))
	expired := &Expired{bySite: map[*Site][]*expiredRecord{}}
	if len(absent) == 0 {
		return expired, nil
	}
	if err := f.indexExpiries(ctx); err != nil || len(x.spans) == 0 {
		return expired, err
	}

	w := f.newSweep(absent, maxPendingBytes, expired)
	var err error
	for i := 0; i < len(x.spans) && !w.full() && err == nil; i++ {
		if x.spans[i].due(w.now, min(w.spareStored, w.sparePayload)) {
			err = w.readSpan(ctx, i)
		}
	}
	for s := range expired.bySite {
		s.setExpiring(true)
	}
	expired.Next = x.next()
	expired.More = w.full()
	return expired, err
}

// newSweep prepares one search for expired messages of disconnected sites. If earlier searches have missed a site, for
// example because it was connected, this search checks that site's queue again.
func (f *Fleet) newSweep(absent []*Site, maxPendingBytes uint64, expired *Expired) *sweep {
	f.Measure()
	pending, dead := f.PayloadBytes()
	w := &sweep{
		fleet:        f,
		now:          time.Now(),
		absent:       map[string]*absentSite{},
		expired:      expired,
		spareStored:  f.dir.SpareBytes(),
		sparePayload: int64(maxPendingBytes/2) - int64(pending+dead),
	}
	missedFrom := uint64(envelope.MaxPosition)
	for _, s := range absent {
		s.mu.Lock()
		if !s.swept || s.expiring {
			missedFrom = min(missedFrom, s.queue.Cursor().Position)
		}
		s.swept = true
		s.expiring = false
		w.absent[s.queue.Name()] = &absentSite{site: s, asked: s.asked}
		s.mu.Unlock()
	}
	f.expiry.reopenFrom(missedFrom)
	f.expiry.noteAbsent(len(absent))
	return w
}

func (w *sweep) full() bool { return w.bytes >= w.fleet.dir.MoveBytes() || w.letters >= maxLetters }

// readSpan collects the expired messages in the i'th of the journal's ranges that are known to have expiring messages.
// If the batch becomes full, the unread part becomes a separate range.
func (w *sweep) readSpan(ctx context.Context, i int) error {
	x := &w.fleet.expiry
	rest := x.spans[i]
	read := span{from: rest.from, to: rest.to, entries: rest.entries, first: rest.first}
	var unpacker envelope.Unpacker
	for e, err := range w.fleet.expiringEntries(ctx, rest.from, rest.to) {
		if err != nil {
			return err
		}
		envelopes, err := unpacker.Unpack(e.Body)
		if err != nil {
			return err
		}
		w.readEntry(e, envelopes, &read)
		if w.full() && e.End().Position < rest.to {
			rest.from = e.End()
			read.to = rest.from.Position
			x.spans = slices.Insert(x.spans, i+1, rest)
			break
		}
	}
	x.spans[i] = read
	return nil
}

// readEntry adds a journal entry's expired messages to the batch. For the messages that stay queued, it records when
// their range of the journal must be checked again.
func (w *sweep) readEntry(e *journal.Entry, envelopes []envelope.Envelope, in *span) {
	lineages := routing.LineagesOf(e)
	for i := range envelopes {
		m := &envelopes[i]
		if w.isValue(e, i, m) { // An expired value leaves no dead letter; see Site.Prune.
			continue
		}
		if !m.Expired(w.now) {
			in.next = earlier(in.next, expiryOf(m))
			continue
		}
		sites := w.waitingFor(e, i, m.Topic)
		if len(sites) == 0 {
			continue
		}
		if lacks := w.reserve(len(sites)-1, len(m.Data)); lacks > 0 {
			in.lacks = smaller(in.lacks, lacks)
			w.expired.LeftQueued = true
			continue
		}
		record := &expiredRecord{e.Place.Position + uint64(i), m.Clone(), lineages.At(i, false)}
		for _, s := range sites {
			w.expired.bySite[s] = append(w.expired.bySite[s], record)
		}
		w.bytes += parked.IndexBytes + len(m.Data)
		w.letters += len(sites)
	}
}

// isValue reports whether m, an entry's i'th message, is a value of `keep: state`.
func (w *sweep) isValue(e *journal.Entry, i int, m *envelope.Envelope) bool {
	set := w.fleet.State()
	shared := e.Route(w.fleet.name)
	return set != nil && shared != nil && shared.Has(i) && state.IsValue(m) && e.Place.Position >= set.Since()
}

// reserve subtracts the room for extra copies of a payload from the room that is left for dead letters, and returns 0.
// If too little room is left, it reserves nothing, and returns the bytes that the copies would take on disk.
func (w *sweep) reserve(copies, size int) (lacks int64) {
	payload := int64(copies) * int64(size)
	stored := payload + int64(copies)*letterBytes
	if copies > 0 && (stored > w.spareStored || payload > w.sparePayload) {
		return stored
	}
	w.spareStored -= stored
	w.sparePayload -= payload
	return 0
}

// waitingFor returns the disconnected sites that have an entry's i'th record queued, and ask for its topic. For a site
// that does not ask for the topic, Site.Filter removes the record instead.
func (w *sweep) waitingFor(e *journal.Entry, i int, topic string) (sites []*Site) {
	position := e.Place.Position + uint64(i)
	meta := routing.MetaOf(e)
	check := func(a *absentSite) {
		if a == nil || position < a.site.queue.Routes().Since || !a.asked.wants(topic) {
			return
		}
		if a.view == nil {
			a.view = a.site.queue.View(nil)
		}
		if a.view.State(position, meta) == queue.Queued {
			sites = append(sites, a.site)
		}
	}
	if shared := e.Route(w.fleet.name); shared != nil && shared.Has(i) {
		for _, a := range w.absent {
			check(a)
		}
		return sites
	}
	for k := range e.Routes {
		if route := &e.Routes[k]; route.Has(i) {
			check(w.absent[route.Destination])
		}
	}
	return sites
}

// Expire turns the site's messages in a batch of expired messages into dead letters. The site may already have received
// those messages, because this node does not remember what it last sent to a disconnected site. Only the goroutine that
// moves the cursor may call Expire.
func (s *Site) Expire(ctx context.Context, expired *Expired) error {
	// Look at the queue again: the site may have connected and taken messages since FindExpired ran.
	view := s.queue.View(nil)
	change := queue.Change{InDoubt: true}
	for _, r := range expired.bySite[s] {
		if view.State(r.position, routing.Meta{}) == queue.Queued {
			change.Park(r.position, &r.message, r.lineage, queue.Expired())
		}
	}
	if err := s.ledger.Commit(ctx, &change); err != nil {
		return err
	}
	s.setExpiring(false)
	return nil
}

func (s *Site) setExpiring(expiring bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expiring = expiring
}
