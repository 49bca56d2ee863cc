package storage

import (
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
)

// ClaimsInDoubt returns the position before which dedupe's claims cannot be trusted, because their records may have
// been lost to damage. A duplicate of such a record is reported as lost, so that its sender sends it again, bypassing
// dedupe. After new damage, the call waits for the journal's current write.
//
// The position is saved in the journal's note notekey.Damage. The note has two uvarints: how many damaged ranges had
// been found, and the position.
func (d *Dir) ClaimsInDoubt() uint64 {
	j := d.Messages
	note := wire.Reader{Rest: j.Note(notekey.Damage)}
	found := uint64(j.Damaged() + d.ParkedLog.Damaged())
	noted := note.Uint()
	before := note.Uint()
	if found > noted {
		// Begin a new epoch. This node then stops telling its group about the records of the old epoch, so other nodes
		// can take over the claims of those records.
		before = j.EndEpoch()
	}
	// Save the count of damaged ranges whenever it differs. It falls if an operator deletes the copies of the damaged
	// bytes.
	if found != noted {
		j.SetNote(notekey.Damage, wire.Uints(nil, found, before))
	}
	return before
}

// Damaged returns how many damaged ranges have been found.
func (d *Dir) Damaged() (n int) {
	for _, j := range d.Journals() {
		n += j.Damaged()
	}
	return n
}

func (d *Dir) damaged(damage journal.Damage) {
	d.opts.Logger.Error("skipped damage in the journal",
		"segment", damage.Segment, "offset", damage.Offset, "bytes", damage.Bytes, "kept_in", damage.KeptIn)
	if d.opts.OnDamage != nil {
		d.opts.OnDamage(damage)
	}
}
