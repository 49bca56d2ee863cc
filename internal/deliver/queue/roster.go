package queue

import (
	"slices"
	"sync/atomic"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// These are in the notes of the journal of messages.
const (
	fleetPrefix = "fleet/" // and a destination: it has sites
	// sitePrefix and a queue hold the position from which it is a site's and, once the site has spoken,
	// the node that did, and to the end the topics that it asks for.
	sitePrefix = "site/"
)

// A membership is a site's place in its fleet.
type membership struct {
	since atomic.Uint64 // no record before it is the site's; endless if it is not a member
	asked *request      // nil until it has spoken
}

// A request is the topics that a site asks for. It never changes.
type request struct {
	node   uint64 // as in envelope.Batch
	topics []string
}

// wants reports whether the site takes a topic, or all that a pattern matches.
func (r *request) wants(topic string) bool {
	return r == nil || envelope.MatchAny(r.topics, topic)
}

func (m *membership) load(note []byte) {
	r := wire.Reader{Rest: note}
	m.since.Store(endless)
	if !r.More() {
		return
	}
	m.since.Store(r.Uint())
	if r.More() {
		m.asked = &request{node: r.Uint(), topics: []string{}}
	}
	for r.More() {
		m.asked.topics = append(m.asked.topics, r.Text())
	}
}

func (m *membership) encode() []byte {
	b := wire.Uints(nil, m.since.Load())
	if m.asked != nil {
		b = wire.Uints(b, m.asked.node)
		for _, pattern := range m.asked.topics {
			b = wire.Bytes(b, pattern)
		}
	}
	return b
}

// Join gives a site a queue, with the broadcasts from a head on, unless it has one. The journal's next
// commit stores that.
//
// Right after damage, a site that is not known may be one whose note is lost. It goes on from its cursor, or
// if that is lost too, from the oldest record.
func (f *Fleet) Join(site string, head journal.Head) {
	if f.Has(site) {
		return
	}
	q := f.set.Queue(routing.SiteRoute(f.name, site))
	q.mu.Lock()
	q.site.since.Store(0)
	if head.Position != f.set.damagedAt {
		q.progress = Progress{
			Cursor:   q.cursorAt(Cursor{}, head),
			Finished: q.total(head).Minus(q.tallies.skipped),
			Attempts: map[uint64]int{},
		}
		q.site.since.Store(head.Position)
	}
	q.site.asked = nil
	q.site.sifted = Cursor{}
	q.changed = true
	notes := journal.Notes{sitePrefix + q.name: q.site.encode()}
	q.mu.Unlock()
	q.Save(notes)
	f.add(site, q)
}

func (f *Fleet) add(site string, q *Queue) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sites[site] = q
	f.queues = append(f.queues, q)
}

// Retire takes a site out of the fleet, with some more notes. Nothing may wait for it, or be on its
// way to the journal.
func (f *Fleet) Retire(site string, notes journal.Notes) {
	q := f.Site(site)
	f.mu.Lock()
	delete(f.sites, site)
	f.queues = slices.DeleteFunc(slices.Clone(f.queues), func(other *Queue) bool { return other == q })
	f.mu.Unlock()
	q.forgetFarEnds(0, endless, nil)
	q.mu.Lock()
	q.site.since.Store(endless)
	q.done.RemoveBefore(endless)
	q.site.passed.RemoveBefore(endless)
	q.again.RemoveBefore(endless)
	q.changed = true
	notes[sitePrefix+q.name] = nil
	q.mu.Unlock()
	q.Save(notes)
}

// retired reports whether the queue is of a site that is not in its fleet.
func (q *Queue) retired() bool { return q.site != nil && q.site.since.Load() == endless }

// Asked returns the topics that a site asks for, or nil if it has not said.
func (q *Queue) Asked() []string {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.site.asked == nil {
		return nil
	}
	return q.site.asked.topics
}

// Ask notes the topics that a node has opened a stream for, under the site's name.
func (q *Queue) Ask(node uint64, topics []string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if old := q.site.asked; old == nil || old.node != node || !slices.Equal(old.topics, topics) {
		q.setAsked(&request{node, topics})
	}
}

func (q *Queue) setAsked(r *request) {
	if q.retired() { // or the note would make it a member again
		return
	}
	q.site.asked = r
	q.site.sifted = Cursor{}
	q.dir.Messages.SetNote(sitePrefix+q.name, q.site.encode())
}

// IsNews reports whether Heard would change anything.
func (q *Queue) IsNews(node uint64, receives bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.isNews(node, receives)
}

// Several nodes may send under one name, so one that does not receive speaks only for itself.
func (q *Queue) isNews(node uint64, receives bool) bool {
	switch r := q.site.asked; {
	case r == nil:
		return !receives
	case len(r.topics) == 0:
		return receives
	default:
		return !receives && r.node == node
	}
}

// Heard takes in whether a node that sends under the site's name means to receive too.
func (q *Queue) Heard(node uint64, receives bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case !q.isNews(node, receives):
	case receives: // all is kept for it until its stream says more
		q.setAsked(&request{node, []string{"*"}})
	default:
		q.setAsked(&request{node, []string{}})
	}
}
