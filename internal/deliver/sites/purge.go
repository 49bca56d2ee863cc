package sites

import (
	"slices"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// Purge deletes what is left of retired sites: their counts, and the journal's totals of their routes. A retired
// site that still has dead letters is left until those are gone. Call it about once a second.
func (r *Roster) Purge() error {
	r.joining.Lock()
	defer r.joining.Unlock()
	// While the invites cannot be read, a site whose notes damage has taken looks retired.
	unsure := slices.ContainsFunc(r.listings(), func(l listing) bool { return l.fleet.unsure.Load() })
	if !r.retired || unsure {
		return nil
	}

	var names []string
	notes := journal.Notes{}
	waiting := false
	for _, name := range r.queues.Names() {
		destination, site := routing.SplitRoute(name)
		switch {
		case site == "" || r.Fleet(destination).Has(site):
		case r.queues.Queue(name).ParksAny():
			waiting = true
		default:
			names = append(names, name)
			r.ledgers.Close(name, notes)
		}
	}
	if len(names) > 0 {
		r.dir.Messages.SetNotes(notes)
		if err := r.queues.Purge(names); err != nil {
			return err
		}
		if err := r.dir.Messages.ForgetRoutes(names); err != nil {
			return err
		}
	}
	r.retired = waiting
	return nil
}
