package intake

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

// Receive handles a batch from a link. It answers the batch's queries for receipts. If the batch continues from the
// lane's mark, Receive also stores the batch's messages and the new mark, in one commit.
//
// If the sender has an invite, pass the invite's name as the second argument. That name becomes the messages' origin.
func (in *Intake) Receive(b *envelope.Batch, origin string) (envelope.Ack, error) {
	if b.Node == in.Hop() {
		err := errors.New("this relay is sending to itself: point `to` at the other relay's listen address")
		return envelope.Ack{}, &Refusal{Err: err}
	}
	defer in.lanes.lock(b.To.Lane)()

	tracker := in.dir.Receipts
	sender := cmp.Or(origin, b.Sender)
	mark := tracker.Mark(b.To.Lane)
	ack := envelope.Ack{
		Receiver: in.self.ID,
		Previous: mark.Mark,
		Since:    mark.Since,
		Age:      time.Since(in.self.Born),
		Skew:     b.Skew,
	}
	if slices.ContainsFunc(in.Table(), func(r routing.Rule) bool { return r.Sink }) {
		ack.Group = in.self.Group
	}

	in.heard(sender, b)
	in.abandon(b.Gone)
	if mark.Lane != 0 {
		tracker.Freed(mark.Lane, b.Freed)
	}

	spans := envelope.MaxSpans
	for _, q := range b.Queries {
		if q.Receiver == in.self.ID && spans > 0 {
			receipt := tracker.Answer(q, spans)
			ack.Receipts = append(ack.Receipts, receipt)
			spans -= len(receipt.Spans)
		}
	}

	ack.Taken = b.Follows(in.self.ID, mark.Mark)
	if !ack.Taken || b.Empty() {
		return ack, nil
	}

	next := receipts.Mark{Mark: b.To, Since: mark.Since, Sender: b.Node, Moved: time.Now()}
	if b.Positions != nil && b.After == (envelope.Mark{}) && !b.Continues(mark.Mark) {
		next.Since = b.From
	}
	batch := in.Begin()
	batch.Checkpoint(next.Note())
	err := batch.commitChecked(b, func() error {
		err := batch.addBlocks(b, origin)
		if err != nil && !errors.Is(err, ErrNoInvites) {
			return &Refusal{Err: err}
		}
		return err
	})
	if _, refused := errors.AsType[*Refusal](err); refused || errors.Is(err, ErrNoInvites) {
		return envelope.Ack{}, err
	}
	if lacksRoom(err) {
		err = fmt.Errorf("the link is stopped, since it keeps its order: %w", err)
	}
	return ack, err
}
