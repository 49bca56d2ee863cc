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
)

// letterBytes is about what a dead letter takes on disk beside its payload.
const letterBytes = parked.IndexBytes + 128

// Expired is a batch of messages that have expired in the queues of absent sites. A broadcast is in memory once.
type Expired struct {
	Next       time.Time // when the next message expires; zero if none does
	More       bool      // more messages may have expired already
	LeftQueued bool      // the dead letters of some broadcast would have taken too much room

	bySite map[*Site][]*expiredRecord
}

type expiredRecord struct {
	position uint64
	message  envelope.Envelope
	lineage  routing.Lineage
}

// Sites returns the sites that have any of the messages.
func (x *Expired) Sites() []*Site { return slices.Collect(maps.Keys(x.bySite)) }

// A sweep is one call to FindExpired.
type sweep struct {
	fleet   *Fleet
	now     time.Time
	absent  map[string]*absentSite // by the name of the site's queue
	expired *Expired
	bytes   int // of the batch
	letters int // in the batch

	// What the dead letters may add, on disk and in payloads.
	spareStored  int64
	sparePayload int64
}

type absentSite struct {
	site  *Site
	asked *request
	view  *queue.View // nil until it is first needed
}

// maxLetters bounds the dead letters of a batch, give or take one entry's.
const maxLetters = 1 << 18

// FindExpired returns the next batch of messages that have expired while they are queued for some absent sites.
// Pass the batch to each site's Expire. An entry is read once for all the sites. One goroutine at a time may call it.
//
// A broadcast is stored once, but each site's dead letter is a copy. So a broadcast that several sites wait for is
// left queued if those copies would fill more than half of the directory, or half of maxPendingBytes.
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

// newSweep also has the index look again at the queues of the sites that earlier sweeps have missed.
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

// readSpan adds the expired messages of the index's i'th span to the batch. If the batch fills, the rest of the span
// becomes a span of its own.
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

// readEntry adds an entry's expired messages to the batch, and notes in its span when to look at the others.
func (w *sweep) readEntry(e *journal.Entry, envelopes []envelope.Envelope, in *span) {
	lineages := routing.LineagesOf(e)
	for i := range envelopes {
		m := &envelopes[i]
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

// reserve takes spare room for some more copies of a payload. If there is too little, it returns how much they take.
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

// waitingFor returns the absent sites that have an entry's i'th record queued, and ask for its topic. Filter deals
// with the sites that do not ask for it.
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

// Expire makes dead letters of the site's messages in a batch. The site may already have them, since nothing
// remembers what an absent site was last sent. Expire is for the goroutine that moves the cursor.
func (s *Site) Expire(ctx context.Context, expired *Expired) error {
	view := s.queue.View(nil) // The site may have come and gone since the batch was read.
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
