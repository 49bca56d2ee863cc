package reply

import (
	"fmt"

	"github.com/google/uuid"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/store/routing"
)

// Announce stores e as the reply of a sink that takes batches, to one of its records. It returns once e is synced. The
// caller sets the reply's topic, origin and payload.
//
// The reply's id is made from the record's. So if a crash repeats the call, dedupe drops the second reply.
func Announce(in *intake.Intake, destination string, to *envelope.Record, e envelope.Envelope) error {
	e.ID = uuid.NewSHA1(uuid.Nil, to.AppendName([]byte(destination))).String()
	if to.Replay {
		e.ID = envelope.NewID()
	}
	e.Time = envelope.Now()
	e.Headers = []envelope.Header{{Name: "relay-meta-in-reply-to", Value: to.ID}}

	room, err := in.Reserve(e.Topic, destination, len(e.Data), 1)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoRoom, err)
	}
	defer room.Free()
	request := routing.Request{Message: &to.Envelope, Lineage: routing.Lineage{Routed: to.Routed}}
	return room.Commit(e, request, nil)
}
