package intake

import (
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// headBytes is more than a reply usually takes beside its payload, with its note and its claim.
const headBytes = 1 << 10

// A Reservation is room for one message that does not exist yet. It is for one goroutine.
type Reservation struct {
	in           *Intake
	maker        string
	destinations []string
	bytes        int // of payload
	frees        []func()
}

// Reserve takes room for a message that one destination, its maker, will make for the others. It
// takes bytes, or less if so many slots at once would then take over a sixteenth of the storage.
// On a full node it takes less still, so that the backlog of calls can go.
func (in *Intake) Reserve(topic, maker string, bytes, slots int) (*Reservation, error) {
	routes := in.routes.Load()
	share := in.dir.Limits().MaxBytes / 16 / int64(max(slots, 1))
	r := &Reservation{in: in, maker: maker, bytes: int(min(int64(bytes), share))}
	for _, rule := range routes.Table {
		if rule.Destination != maker && rule.Takes(topic) {
			r.destinations = append(r.destinations, rule.Destination)
		}
	}
	for _, limit := range routes.Limits {
		if slices.Contains(r.destinations, limit.Destination) {
			if err := limit.admit(1); err != nil {
				return nil, err
			}
		}
	}
	err := r.take(r.bytes + headBytes)
	if least := int(in.dir.LeastReplyBytes()); err != nil && least < r.bytes {
		r.bytes = least
		err = r.take(r.bytes + headBytes)
	}
	return r, err
}

func (r *Reservation) take(bytes int) error {
	free, err := r.in.dir.ReserveReply(int64(bytes), r.destinations)
	if err == nil {
		r.frees = append(r.frees, free)
	}
	return err
}

// Fit takes more room if a payload needs it and there is any, and returns how much of the payload fits.
func (r *Reservation) Fit(bytes int) int {
	if bytes > r.bytes && r.take(bytes-r.bytes) == nil {
		r.bytes = bytes
	}
	return min(bytes, r.bytes)
}

// Commit stores a valid reply to a request and a note together, and returns once they are synced.
func (r *Reservation) Commit(e envelope.Envelope, request routing.Request, key string, note []byte) error {
	r.in.rerouting.RLock()
	defer r.in.rerouting.RUnlock()
	entry := r.in.Table().ReplyEntry(e, request, r.maker)
	return r.in.dir.Messages.Append(journal.Commit{Entries: []journal.Entry{entry}, Notes: journal.Notes{key: note}})
}

// Free gives the room back. What was committed counts as stored by then.
func (r *Reservation) Free() {
	for _, free := range r.frees {
		free()
	}
}
