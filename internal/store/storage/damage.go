package storage

import (
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/notekey"
)

// ClaimsInDoubt returns the position before which a claim may be of a record that damage has taken. A
// duplicate of such a one is reported lost, so that its sender sends it again, past dedupe. After new
// damage it waits for the journal.
func (d *Dir) ClaimsInDoubt() uint64 {
	j := d.Messages
	note := wire.Reader{Rest: j.Note(notekey.Damage)}
	found := uint64(j.Damaged() + d.ParkedLog.Damaged())
	noted := note.Uint()
	before := note.Uint()
	if found > noted {
		before = j.EndEpoch() // so that a group hears no more of the claims in doubt
	}
	if found != noted { // it is less once an operator has deleted the damaged bytes
		j.SetNote(notekey.Damage, wire.Uints(nil, found, before))
	}
	return before
}
