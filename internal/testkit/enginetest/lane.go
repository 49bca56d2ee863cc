package enginetest

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/receipts"
)

// Receive stores messages at the next positions of a lane, as a batch from another relay. It gives default values to
// their empty fields, such as the id and the topic. It does not wait for the engine, so it also works in real time.
func (r *Rig) Receive(lane uint64, messages ...envelope.Envelope) {
	r.fillIn(messages)
	from := r.Dir.Receipts.Mark(lane).Position
	end := from + uint64(len(messages))
	b := &envelope.Batch{
		From:      from,
		To:        envelope.Mark{Lane: lane, Position: end},
		Sender:    "till",
		Node:      7,
		Positions: envelope.Runs{{First: from, End: end}},
	}
	for len(messages) > 0 {
		block, n := envelope.Pack(messages)
		b.Blocks = append(b.Blocks, block)
		messages = messages[n:]
	}
	ack, err := r.Intake.Receive(b, "")
	require.NoError(r.T, err)
	require.True(r.T, ack.Taken)
}

// ReadFromSource stores messages at the next positions of a lane, as if the node had read them from one of its own
// sources.
func (r *Rig) ReadFromSource(lane uint64, messages ...envelope.Envelope) {
	r.fillIn(messages)
	end := r.Dir.Receipts.Mark(lane).Position + uint64(len(messages))
	batch := r.Intake.Begin()
	batch.Add(messages)
	batch.Track(receipts.Mark{Mark: envelope.Mark{Lane: lane, Position: end}, Moved: time.Now(), Local: true})
	require.NoError(r.T, batch.Commit())
}

// States returns the state of each message on a lane, as a receipt from this node would report it.
func (r *Rig) States(lane uint64) (states []envelope.State) {
	all := envelope.Run{End: r.Dir.Receipts.Mark(lane).Position}
	receipt := r.Dir.Receipts.Answer(envelope.Query{Lane: lane, Run: all}, envelope.MaxSpans)
	for run, state := range receipt.All {
		for range run.Len() {
			states = append(states, state)
		}
	}
	return states
}

// Drop makes the engine drop its stored copies of the messages at the given positions of a lane. If no position is
// given, it drops the copies of the whole lane.
func (r *Rig) Drop(lane uint64, at ...uint64) {
	var picked *positions.Bitmap
	if len(at) > 0 {
		picked = &positions.Bitmap{}
	}
	for _, position := range at {
		picked.Add(position)
	}
	require.NoError(r.T, r.Engine.DropCopies(r.T.Context(), lane, picked))
}

// Listed returns "ID STATE" for each message that a search shows.
func (r *Rig) Listed() (listed []string) {
	page, err := r.Engine.Search(r.T.Context(), api.Query{Limit: 100})
	require.NoError(r.T, err)
	for _, m := range page.Messages {
		listed = append(listed, m.ID+" "+m.State)
	}
	return listed
}
