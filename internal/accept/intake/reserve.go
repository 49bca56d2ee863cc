package intake

import (
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// headBytes is an upper estimate of the storage that a usual webhook reply needs apart from its payload. It covers the
// reply's other fields, the stored outcome of the call, and the reply's claim in dedupe.
const headBytes = 1 << 10

// A Reservation is storage that is set aside before a webhook is called, so that the webhook's reply can be stored.
// Only one goroutine may use a Reservation.
type Reservation struct {
	in           *Intake
	maker        string // the destination of the webhook that will give the reply
	destinations []string
	bytes        int // the largest payload that fits in the reserved room
	frees        []func()
}

// Reserve reserves storage room for a webhook's reply. The arguments are the reply's topic, the name of the webhook's
// destination, the largest payload to reserve room for, and how many calls the webhook may have under way. The reply
// will go to the other destinations that take the topic.
//
// Reserve takes less room than was asked for if the reservations of all the calls would use over a sixteenth of
// storage.max_bytes. On a full node it takes even less, so that calls can still be made and the backlog can shrink.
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

// Fit tries to enlarge the reservation for a payload of the given size. It returns how many bytes of the payload fit.
func (r *Reservation) Fit(bytes int) int {
	if bytes > r.bytes && r.take(bytes-r.bytes) == nil {
		r.bytes = bytes
	}
	return min(bytes, r.bytes)
}

// Commit stores a webhook's reply e, which must be valid. The same commit stores the given notes. Commit
// returns once both are synced. The argument "request" identifies the message that the reply answers.
func (r *Reservation) Commit(e envelope.Envelope, request routing.Request, notes journal.Notes) error {
	r.in.rerouting.RLock()
	defer r.in.rerouting.RUnlock()
	entry := r.in.Table().ReplyEntry(e, request, r.maker)
	return r.in.dir.Messages.Append(journal.Commit{Entries: []journal.Entry{entry}, Notes: notes})
}

// Free gives up the reserved storage room. If a reply was committed, the reply now counts as stored bytes instead.
func (r *Reservation) Free() {
	for _, free := range r.frees {
		free()
	}
}
