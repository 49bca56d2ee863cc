package operate

import (
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/routing"
)

// maxPageBytes bounds the payloads in one page.
const maxPageBytes = 8 << 20

// A page gathers the lowest refs from one on, out of sources that come in any order.
type page struct {
	from    ref
	end     *ref             // the lowest that did not fit; nil: all have
	last    routing.Location // no ref with a later home can fit
	limit   int
	details bool

	found []found
	bytes int
}

type found struct {
	ref ref
	api.Message
}

func newPage(from ref, limit int, details bool) *page {
	return &page{from: from, last: routing.MaxLocation, limit: max(limit, 1), details: details}
}

// overlaps reports whether any home between two could be on the page.
func (p *page) overlaps(lowest, highest routing.Location) bool {
	return highest >= p.from.home && lowest <= p.last
}

// add puts a message on the page if it belongs there. If newer is set, it replaces one with the same ref.
func (p *page) add(r ref, e *envelope.Envelope, m api.Message, newer bool) {
	if r.compare(p.from) < 0 || (p.end != nil && r.compare(*p.end) >= 0) {
		return
	}
	i, known := slices.BinarySearchFunc(p.found, r, func(f found, r ref) int { return f.ref.compare(r) })
	if known && !newer {
		return
	}
	if known {
		p.remove(i)
	}
	kept := *e
	if !p.details {
		kept.Data = nil
	}
	kept = kept.Clone()
	if p.details && !m.PayloadDropped {
		m.Envelope = &kept
		p.bytes += len(e.Data)
	}
	m.Ref = r.String()
	m.Destination, m.Site = routing.SplitRoute(r.destination)
	m.ID = kept.ID
	m.Topic = kept.Topic
	m.Origin = kept.Origin
	m.Key = kept.Key
	m.Time = e.Time
	m.Bytes = max(m.Bytes, len(e.Data))
	p.found = slices.Insert(p.found, i, found{r, m})
	for n := len(p.found); n > p.limit || (n > 1 && p.bytes-p.found[n-1].payload() >= maxPageBytes); n-- {
		p.end = new(p.found[n-1].ref)
		p.last = min(p.last, p.end.home)
		p.remove(n - 1)
	}
}

func (f *found) payload() int {
	if f.Envelope == nil {
		return 0
	}
	return len(f.Envelope.Data)
}

func (p *page) remove(i int) {
	p.bytes -= p.found[i].payload()
	p.found = slices.Delete(p.found, i, i+1)
}
