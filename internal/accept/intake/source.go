package intake

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/routing"
)

// AddDead adds a valid message as a dead letter that belongs to no destination. It is for input that cannot be refused,
// because no producer is waiting for an answer.
func (b *Batch) AddDead(e envelope.Envelope, reason, cause string) {
	b.append(routing.DeadEntry(e, reason, cause), staged{sender: b.senderOf(&e)}, &e)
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
