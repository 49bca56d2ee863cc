package routing

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
)

// DeadEntry returns the journal entry for a new message that must become a dead letter at once. The dead letter belongs
// to no destination.
func DeadEntry(e envelope.Envelope, reason, cause string) journal.Entry {
	entry := Table{}.Pack(nil, []envelope.Envelope{e})[0]
	entry.Meta = wire.Uints(nil, uint64(Dead), 0)
	addField(&entry, tagDead, wire.Bytes(wire.Bytes(nil, reason), cause))
	return entry
}

// DeadOf returns why a new message was a dead letter from the start: the reason and the cause in its journal entry. The
// entry must have the flag Dead.
func DeadOf(e *journal.Entry) (reason, cause string) {
	r := wire.Reader{Rest: e.Meta}
	_ = r.Uint() // skip Meta.Flags
	_ = r.Uint() // skip Meta.Attempts
	for r.More() {
		tag := r.Uint()
		field := wire.Reader{Rest: r.Bytes()}
		if tag == tagDead {
			return field.Text(), field.Text()
		}
	}
	return "", ""
}
