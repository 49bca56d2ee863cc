// Package stdout is the sink that prints each message, as one line of JSON.
package stdout

import (
	"context"
	"io"
	"sync"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink"
)

// A Sink is a [sink.Batcher] that prints a JSON line for each message. It keeps no mark, so a
// batch that is sent again is printed again.
type Sink struct {
	mu      sync.Mutex
	out     io.Writer
	buffer  []byte
	midLine bool // set if a failed write left an incomplete line, so the next write must begin with a newline
}

// New returns a sink that writes to out.
func New(out io.Writer) *Sink { return &Sink{out: out} }

// Traits tells delivery that this sink is standard output, which keeps no mark and takes batches of the usual size.
func (*Sink) Traits() sink.Traits {
	return sink.Traits{Kind: "stdout", BatchBytes: sink.BatchBytes, BatchCount: sink.BatchCount}
}

// Check always returns nil, because only a write shows whether the output works.
func (*Sink) Check(context.Context) error { return nil }

// Close leaves the output open, since it belongs to the caller.
func (*Sink) Close() error { return nil }

// Send prints the batch's records with a single write.
func (w *Sink) Send(_ context.Context, b *envelope.Batch) (envelope.Ack, error) {
	if b.Empty() {
		return envelope.Ack{}, nil
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	lines := w.buffer
	if w.midLine {
		lines = append(lines, '\n')
	}
	for i := range b.Records {
		lines = append(b.Records[i].AppendJSON(lines), '\n')
	}

	n, err := w.out.Write(lines)
	if n > 0 {
		w.midLine = lines[n-1] != '\n'
	}
	w.buffer = sink.ResetBuffer(lines)
	return envelope.Ack{Taken: err == nil}, err
}
