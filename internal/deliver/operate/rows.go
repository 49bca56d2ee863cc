package operate

import (
	"context"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/deduper"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// A row is one record of the journal at one destination. A row is valid only until the next row is read.
type row struct {
	*envelope.Envelope
	ref      ref
	state    string
	entry    *journal.Entry
	position uint64
	lineages *routing.Lineages
	at       *destinationView
}

func (r *row) index() int { return int(r.position - r.entry.Place.Position) }

func (r *row) lineage(claimed bool) routing.Lineage { return r.lineages.At(r.index(), claimed) }

// A destinationView is one destination or one site, with the states of its records at one moment.
type destinationView struct {
	*Destination
	ledger  *forward.Ledger
	records *forward.View
	since   uint64      // the position at which the site joined; only values of `keep: state` lie before it
	sinkTo  uint64      // the position up to which the destination was a sink, so that its records made claims
	site    *sites.Site // nil unless the view is of a site
}

// stateNames are the admin API's names for the states of records. A record that left the queue to be parked or
// discarded has no name here, and is not listed.
var stateNames = [...]string{
	forward.Queued:     api.Pending,
	forward.Duplicate:  api.Duplicate,
	forward.Forwarded:  api.Forwarded,
	forward.Delivered:  api.Delivered,
	forward.Discarded:  api.Discarded,
	forward.Superseded: api.Superseded,
}

// stateOf returns the name of a record's state, or "" if the record is not listed here. A record from before a site
// joined is listed only while the site is being given it, as a value of `keep: state`. A value that has passed a site
// by looks delivered (see sites.Fleet.ForgetSettledValues), and is not listed either.
func (v *destinationView) stateOf(r *row, meta routing.Meta) string {
	state := v.records.State(r.position, meta)
	switch {
	case r.position < v.since && state != forward.Queued && state != forward.Forwarded:
		return ""
	case state == forward.Delivered && v.site != nil && v.site.IsUnasked(r.Envelope):
		return ""
	}
	return stateNames[state]
}

// A rowReader reads from the journal the rows (records at a destination) that an operator's filter picks. Their states
// are all taken at one moment. It leaves out records that have left their queue to be parked or discarded.
type rowReader struct {
	sel      *selector
	views    map[string]*destinationView   // the view of each destination and site, by the name of its queue
	fleets   map[string][]*destinationView // by destination: the views of its sites, sorted by name
	unpacker envelope.Unpacker
	// values has, for each destination with `keep: state`, the view of its own ledger. Only a search sets it.
	values map[string]*destinationView
	// unlisted, if set, is called for each record that the reader leaves out because it has no state here.
	unlisted func(*row)
}

func (o *Operator) rowReader(s *Snapshot, sel *selector) *rowReader {
	r := &rowReader{sel: sel, views: map[string]*destinationView{}, fleets: map[string][]*destinationView{}}
	ledgersOf := o.ledgersOf
	if sel.part != nil {
		ledgersOf = o.allLedgersOf
	}
	for i := 0; i < len(s.Destinations) && !sel.onlyParked(); i++ {
		d := &s.Destinations[i]
		for _, ledger := range ledgersOf(d) {
			name := ledger.Queue().Name()
			if !sel.picksDestination(name) {
				continue
			}
			v := &destinationView{
				Destination: s.find(name),
				ledger:      ledger,
				records:     o.viewOf(ledger, !d.Traits.Forwards),
				since:       ledger.Queue().Routes().Since,
				sinkTo:      o.ledgers.SinkTo(name),
			}
			// Skip a site that an operator has just removed.
			if v.Destination == nil {
				continue
			}
			r.views[name] = v
			if d.Fleet != nil {
				_, site := routing.SplitRoute(name)
				v.site = d.Fleet.Sites.Site(site)
				r.fleets[d.Name] = append(r.fleets[d.Name], v)
			}
		}
		slices.SortFunc(r.fleets[d.Name], func(a, b *destinationView) int { return strings.Compare(a.Name, b.Name) })
	}
	return r
}

// viewOf returns the present states of a ledger's records. The states at a sink include dedupe's verdicts.
func (o *Operator) viewOf(ledger *forward.Ledger, atSink bool) *forward.View {
	var verdicts *deduper.Verdicts
	if atSink {
		verdicts = o.deduper.Verdicts(ledger.Queue().Name())
	}
	return ledger.Snapshot(verdicts)
}

// start returns the journal position at which a search must begin to read, given the first record that it may return.
// No earlier position is needed, because a record never lies before the position at which it was first stored.
func (r *rowReader) start(from ref) uint64 {
	start := uint64(math.MaxUint64)
	for _, v := range r.views {
		switch r.sel.State {
		case api.Pending:
			start = min(start, v.records.Queue().Position())
		case api.Forwarded, api.Discarded, api.Superseded:
			start = min(start, v.records.FirstUndelivered())
		case "", api.Delivered, api.Duplicate:
			start = 0
		}
	}
	for _, v := range r.values {
		if r.sel.State == "" || r.sel.State == api.Delivered {
			start = 0
		}
		start = min(start, v.records.FirstUndelivered())
	}
	return max(start, from.home.Position())
}

// rowsOf calls visit for each row (a record at a destination) of a journal entry that the operator's filter picks,
// until visit returns false. more is true if the caller should go on to the next entry.
func (r *rowReader) rowsOf(e *journal.Entry, visit func(*row) bool) (more bool, err error) {
	type reading struct {
		*journal.Route
		views []*destinationView
	}
	var routes []reading
	for i := range e.Routes {
		route := &e.Routes[i]
		if sites := r.fleets[route.Destination]; sites != nil {
			routes = append(routes, reading{route, sites})
		} else if view := r.views[route.Destination]; view != nil {
			routes = append(routes, reading{route, []*destinationView{view}})
		}
	}
	if routes == nil && !r.hasValues(e) {
		return true, nil
	}
	lineages := routing.LineagesOf(e)
	if !r.sel.picksAnySource(&lineages, e.Count) {
		return true, nil
	}

	envelopes, err := r.unpacker.Unpack(e.Body)
	meta := routing.MetaOf(e)
	found := &row{entry: e, lineages: &lineages}
	for i := range envelopes {
		if !r.sel.picksMessage(&envelopes[i]) || !r.sel.picksSource(lineages.Source(i)) {
			continue
		}
		found.Envelope = &envelopes[i]
		found.position = e.Place.Position + uint64(i)
		for _, route := range routes {
			for k := 0; k < len(route.views) && route.Has(i); k++ {
				at := route.views[k]
				found.at = at
				found.ref = ref{home: lineages.Home(i), destination: at.Name}
				if !r.sel.picksRef(found.ref) {
					continue
				}
				found.state = at.stateOf(found, meta)
				if found.state == "" && r.unlisted != nil {
					r.unlisted(found)
				}
				if found.state != "" && r.sel.picksState(found.state) && !visit(found) {
					return false, nil
				}
			}
		}
		if !r.visitValue(found, meta, visit) {
			return false, nil
		}
	}
	return err == nil, err
}

// rows yields each record that an operator's filter picks, once for each of its destinations, in the journal's order.
func (o *Operator) rows(ctx context.Context, s *Snapshot, sel *selector) iter.Seq2[*row, error] {
	return func(yield func(*row, error) bool) {
		head := o.dir.Messages.Head().Position
		r := o.rowReader(s, sel)
		for e, err := range scan(ctx, o.dir.Messages, sel.ID, r.start(sel.from()), head) {
			more := false
			if err == nil {
				more, err = r.rowsOf(e, func(found *row) bool { return yield(found, nil) })
			}
			if err != nil {
				yield(nil, err)
			}
			if !more {
				return
			}
		}
	}
}

// scan yields the journal's entries in a range, until ctx ends. If id is not empty, it skips most entries that have no
// message with that id.
func scan(ctx context.Context, j *journal.Journal, id string, from, to uint64) iter.Seq2[*journal.Entry, error] {
	entries := j.Scan(journal.Place{Position: from}, to)
	if id != "" {
		entries = j.Find(routing.Tag(id), from, to)
	}
	return func(yield func(*journal.Entry, error) bool) {
		for e, err := range entries {
			if err == nil {
				err = ctx.Err()
			}
			if !yield(e, err) || err != nil {
				return
			}
		}
	}
}
