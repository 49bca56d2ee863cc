package operate

import (
	"context"
	"slices"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/store/state"
)

// describeState returns the status of a fleet's values, or nil unless its destination has `keep: state`.
func describeState(f *sites.Fleet) *api.Values {
	set := f.State()
	if set == nil {
		return nil
	}
	sum := set.Summary()
	return &api.Values{Keys: sum.Keys, Deleted: sum.Deleted, Bytes: sum.Bytes, Unsettled: f.UnsettledValues().Len()}
}

// addValues makes the reader also yield the values of `keep: state` that it lists for no site, such as the ones that
// came before any site was invited. Each is then listed once, under its destination.
func (r *rowReader) addValues(s *Snapshot) {
	r.values = map[string]*destinationView{}
	for i := range s.Destinations {
		d := &s.Destinations[i]
		if d.Fleet == nil || r.sel.onlyParked() || !r.sel.picksDestination(d.Name) {
			continue
		}
		if set := d.Fleet.Sites.State(); set != nil {
			ledger := d.Fleet.Sites.Broadcasts()
			view := &destinationView{Destination: d, ledger: ledger, records: ledger.Snapshot(nil), since: set.Since()}
			r.values[d.Name] = view
		}
	}
}

func (r *rowReader) hasValues(e *journal.Entry) bool {
	return slices.ContainsFunc(e.Routes, func(route journal.Route) bool { return r.values[route.Destination] != nil })
}

// visitValue calls visit for a record at each destination for which addValues says so. found describes the record.
// visitValue returns false as soon as visit does.
func (r *rowReader) visitValue(found *row, meta routing.Meta, visit func(*row) bool) bool {
	if len(r.values) == 0 || !state.IsValue(found.Envelope) {
		return true
	}
	listsIt := func(site *destinationView) bool { return site.stateOf(found, meta) != "" }
	for k := range found.entry.Routes {
		route := &found.entry.Routes[k]
		at := r.values[route.Destination]
		if at == nil || !route.Has(found.index()) || found.position < at.since {
			continue
		}
		if slices.ContainsFunc(r.fleets[at.Name], listsIt) {
			continue
		}
		found.at = at
		found.ref = ref{home: found.lineages.Home(found.index()), destination: at.Name}
		found.state = at.stateOf(found, meta)
		if found.state == api.Forwarded { // The destination's own ledger says that of every unsettled broadcast.
			found.state = api.Pending
		}
		if found.state != "" && r.sel.picksRef(found.ref) && r.sel.picksState(found.state) && !visit(found) {
			return false
		}
	}
	return true
}

// addOnlyValues adds to homes the home of each unsettled value of a destination that has no copy at a sender.
func addOnlyValues(ctx context.Context, homes *positions.Bitmap, d *Destination) error {
	if d.Fleet == nil {
		return nil
	}
	if err := d.Fleet.Sites.AdvanceState(ctx); err != nil {
		return err
	}
	unsettled := d.Fleet.Sites.UnsettledValues()
	for e, err := range d.Fleet.Sites.Broadcasts().Queue().Routes().Entries(ctx, unsettled) {
		if err != nil {
			return err
		}
		lineages := routing.LineagesOf(e)
		for p := range unsettled.Reader().All(e.Place.Position, e.End().Position) {
			if i := int(p - e.Place.Position); lineages.Source(i).Lane == 0 {
				homes.Add(lineages.Home(i).Position())
			}
		}
	}
	return nil
}
