package sites

import (
	"slices"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// Purge deletes what is left of retired sites (sites that were removed from their fleet): their counts, and the
// journal's totals of their records. A retired site that still has dead letters is kept until the dead letters are
// gone. Call Purge about once a second.
func (r *Roster) Purge() error {
	r.joining.Lock()
	defer r.joining.Unlock()
	// Delete nothing while the invites cannot be read. A site whose saved state was lost to damage is in no fleet until
	// then, and would be mistaken for a retired site.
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
