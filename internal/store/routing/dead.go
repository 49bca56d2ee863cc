package routing

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
)

// DeadEntry returns the entry for a new message that must become a dead letter of no destination.
func DeadEntry(e envelope.Envelope, reason, cause string) journal.Entry {
	entry := Table{}.Pack(nil, []envelope.Envelope{e})[0]
	entry.Meta = wire.Uints(nil, uint64(Dead), 0)
	addField(&entry, tagDead, wire.Bytes(wire.Bytes(nil, reason), cause))
	return entry
}

// DeadOf returns the reason and the cause in an entry that has the flag Dead.
func DeadOf(e *journal.Entry) (reason, cause string) {
	r := wire.Reader{Rest: e.Meta}
	_ = r.Uint() // the flags
	_ = r.Uint() // the attempts
	for r.More() {
		tag := r.Uint()
		field := wire.Reader{Rest: r.Bytes()}
		if tag == tagDead {
			return field.Text(), field.Text()
		}
	}
	return "", ""
}
