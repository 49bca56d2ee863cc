package intake

import (
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/routing"
)

// AddDead adds a valid message as a dead letter of no destination. It is for input that cannot be
// refused, because no producer waits for an answer.
func (b *Batch) AddDead(e envelope.Envelope, reason, cause string) {
	b.append(routing.DeadEntry(e, reason, cause), staged{sender: b.senderOf(&e)}, &e)
}

// Checkpoint returns what a batch last set under a key, or nil.
func (in *Intake) Checkpoint(key string) []byte { return in.dir.Messages.Note(key) }

// BatchBytes returns a size for a source's batches that is small beside every limit.
func (in *Intake) BatchBytes() int {
	bytes := uint64(in.dir.Limits().MaxBytes / 32)
	for _, l := range in.routes.Load().Limits {
		bytes = min(bytes, l.MaxBytes/4)
	}
	return int(min(max(bytes, 1), envelope.MaxData))
}
