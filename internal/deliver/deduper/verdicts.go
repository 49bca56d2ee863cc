package deduper

import (
	"context"
	"strings"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/positions"
)

// verdictKeys are the keys in the journal's notes under which a set of positions is stored for each verdict, such as
// Duplicate. A record that is in no set is delivered. If one sink's verdict differs from the verdict that the node's
// other sinks use, the record is also in a separate set for that sink.
var verdictKeys = [...]string{
	dedupe.Deliver:   notekey.Deliver,
	dedupe.Duplicate: notekey.Duplicate,
	dedupe.Conflict:  notekey.Conflict,
	dedupe.Contested: notekey.Contested,
}

// set returns the stored set of positions whose records have the verdict v at one sink. If sink is empty, it returns
// the set for the whole node.
func (d *Deduper) set(v dedupe.Verdict, sink string) positions.Set {
	prefix := verdictKeys[v]
	if sink != "" {
		prefix = notekey.Verdict + sink + "/" + prefix
	}
	return positions.Set{Journal: d.journal, Prefix: prefix}
}

// Verdicts reads dedupe's decisions on which records to deliver at one sink. It is quick when positions are asked for
// in order. A nil *Verdicts is for a destination that is not a sink, and always says Deliver.
type Verdicts struct {
	node, sink [len(verdictKeys)]*positions.Reader
}

// Verdicts returns a reader of dedupe's decisions so far on which records to deliver at a sink.
func (d *Deduper) Verdicts(sink string) *Verdicts {
	v := &Verdicts{}
	for verdict := range dedupe.Verdict(len(verdictKeys)) {
		v.node[verdict] = d.set(verdict, "").Reader()
		v.sink[verdict] = d.set(verdict, sink).Reader()
	}
	return v
}

// Of returns dedupe's decision on the record at a position, such as Deliver or Duplicate.
func (v *Verdicts) Of(position uint64) dedupe.Verdict {
	if v == nil {
		return dedupe.Deliver
	}
	for verdict := dedupe.Duplicate; verdict <= dedupe.Contested; verdict++ {
		if !v.node[verdict].Has(position) {
			continue
		}
		for own := dedupe.Deliver; own < dedupe.Contested; own++ {
			if v.sink[own].Has(position) {
				return own
			}
		}
		return verdict
	}
	return dedupe.Deliver
}

// AllDeliver reports whether dedupe has withheld no record in [from, to).
func (v *Verdicts) AllDeliver(from, to uint64) bool {
	if v == nil {
		return true
	}
	for verdict := dedupe.Duplicate; verdict <= dedupe.Contested; verdict++ {
		if v.node[verdict].Any(from, to) {
			return false
		}
	}
	return true
}

// Forget deletes dedupe's stored decisions on the records in [from, to), except for the positions in keep. keep may be
// nil.
func (d *Deduper) Forget(from, to uint64, keep *positions.Bitmap) error {
	d.noting.Lock()
	defer d.noting.Unlock()
	sinks := map[string]bool{"": true}
	for key := range d.journal.Notes(notekey.Verdict) {
		sink, _, _ := strings.Cut(key, "/")
		sinks[sink] = true
	}
	notes := journal.Notes{}
	for sink := range sinks {
		for verdict := range dedupe.Verdict(len(verdictKeys)) {
			d.set(verdict, sink).Remove(notes, from, to, keep)
		}
	}
	return d.journal.Append(journal.Commit{Notes: notes, Lazy: true})
}

// Redecide asks the store again about some of a sink's queued records that are Contested: another node has claimed the
// same message and not yet delivered it. It saves each answer that is no longer Contested. positions holds each copy's
// current position in the journal. Redecide returns how many of the copies are duplicates.
func (d *Deduper) Redecide(ctx context.Context, sink string, copies []Record, positions []uint64) (uint64, error) {
	verdicts, err := d.Recheck(ctx, sink, copies)
	if err != nil {
		return 0, err
	}
	decided := map[dedupe.Verdict][]uint64{}
	for i, verdict := range verdicts {
		if verdict != dedupe.Contested {
			decided[verdict] = append(decided[verdict], positions[i])
		}
	}
	d.noting.Lock()
	defer d.noting.Unlock()
	notes := journal.Notes{}
	for verdict, positions := range decided {
		d.set(verdict, sink).Add(notes, positions)
	}
	return uint64(len(decided[dedupe.Duplicate])), d.journal.Append(journal.Commit{Notes: notes})
}
