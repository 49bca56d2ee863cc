package operate

import (
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/routing"
)

// maxPageBytes limits the total size of the payloads in one page of search results.
const maxPageBytes = 8 << 20

// A page collects one page of search results. Results are ordered by ref, the name of a record at a destination. The
// page keeps the messages with the lowest refs at or after from. The messages may be added in any order.
type page struct {
	from    ref
	end     *ref             // the first record that did not fit, where the next page starts; nil if all have fitted
	last    routing.Location // a record that was first stored after this position cannot be on the page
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

// overlaps reports whether this page of search results could have a record that was first stored at a position from
// lowest to highest.
func (p *page) overlaps(lowest, highest routing.Location) bool {
	return highest >= p.from.home && lowest <= p.last
}

// add puts a message on the page of search results, if its record is in the page's range. If the page already has that
// record, the new message replaces the old message only if newer is set.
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
