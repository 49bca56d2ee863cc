package intake

import (
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/routing"
)

// AddDead adds a valid message as a dead letter that belongs to no destination. It is for input that cannot be refused,
// because no producer is waiting for an answer.
func (b *Batch) AddDead(e envelope.Envelope, reason, cause string) {
	b.append(routing.DeadEntry(e, reason, cause), staged{sender: b.senderOf(&e)}, &e)
}

// Track gives the batch's messages consecutive positions on a lane, as if a relay had sent them. Package receipts then
// tracks the messages' states. The given mark becomes the lane's mark. For example, with three messages and a mark at
// position 10, the messages get the positions 7, 8 and 9. Call Track after the last message is added.
func (b *Batch) Track(mark receipts.Mark) {
	end := mark.Position
	for i := range slices.Backward(b.entries) {
		own := envelope.Run{First: end - uint64(b.entries[i].Count), End: end}
		routing.SetSources(&b.entries[i], mark.Lane, envelope.Runs{own})
		end = own.First
	}
	b.Checkpoint(mark.Note())
}

// FindSite makes the queues of a site that has just been invited. Call it before adding a message that is addressed to
// the site.
func (in *Intake) FindSite(name string) error {
	if in.hooks.FindSite == nil {
		return nil
	}
	return in.hooks.FindSite(name)
}

// Checkpoint returns the value that Batch.Checkpoint last stored under a key, or nil.
func (in *Intake) Checkpoint(key string) []byte { return in.dir.Messages.Note(key) }

// BatchBytes returns how many payload bytes a source should put in one batch. The size is a small fraction of
// storage.max_bytes, and of every destination's max_pending_bytes.
func (in *Intake) BatchBytes() int {
	bytes := uint64(in.dir.Limits().MaxBytes / 32)
	for _, l := range in.routes.Load().Limits {
		bytes = min(bytes, l.MaxBytes/4)
	}
	return int(min(max(bytes, 1), envelope.MaxData))
}
