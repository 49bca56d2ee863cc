package delivery

import (
	"context"
	"time"

	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/transport"
)

// Receipt returns a message's receipt, as soon as that has ended or the wait is over.
func (e *Engine) Receipt(
	ctx context.Context, name transport.MessageName, wait time.Duration,
) (transport.MessageReceipt, error) {
	return e.receipts.Receipt(ctx, name, wait)
}

// A tracer is an engine as an await.Tracer.
type tracer struct{ engine *Engine }

func (t tracer) Update(ctx context.Context, traces []*operate.Trace) error {
	s, err := t.engine.snapshot(ctx)
	if err != nil {
		return err
	}
	return t.engine.operator.Update(ctx, s, traces)
}

func (t tracer) Changed(ctx context.Context, traces []*operate.Trace) ([]*operate.Trace, error) {
	return t.engine.operator.Changed(ctx, traces)
}
