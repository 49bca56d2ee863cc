package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/deliver/delivery"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
	"github.com/relay/relay/transport"
)

// A receiver lets the HTTP handlers of package transport call the node. The handlers use it to store the messages that
// arrive from producers and from other nodes.
type receiver struct {
	name     string
	entrance *entrance
	intake   *intake.Intake
	dir      *storage.Dir
	loop     *loop.Loop
	engine   *delivery.Engine
}

func (r receiver) Name() string             { return r.name }
func (r receiver) Routes(topic string) bool { return r.intake.Routes(topic) }
func (r receiver) Health() error            { return cmp.Or(r.entrance.check(), r.intake.Health()) }
func (r receiver) Begin() transport.Staging { return staging{r.intake.Begin(), r.entrance} }

func (r receiver) Accept(e *envelope.Envelope) error {
	return answerFor(r.entrance.admit(func() error { return r.intake.Accept(e) }))
}

func (r receiver) Receive(b *envelope.Batch, origin string) (envelope.Ack, error) {
	if origin != "" {
		r.engine.Heard(origin, b)
	}
	// A node that has stopped accepting messages still takes an empty batch, because senders use empty batches to ask
	// for receipts.
	if err := r.entrance.check(); err != nil && len(b.Blocks) > 0 {
		return envelope.Ack{}, answerFor(err)
	}
	ack, err := r.intake.ReceiveWhenRoom(b, origin)
	return ack, answerFor(err)
}

func (r receiver) Watch(changed func()) transport.Watcher { return r.dir.Receipts.NewWatcher(changed) }

// Live returns nil once the event loop has run a task, which shows that the loop is not stuck.
func (r receiver) Live(ctx context.Context) error {
	_, err := loop.Call(ctx, r.loop, "live", func() bool { return true })
	return err
}

// sites lets the HTTP handlers of package transport call the delivery engine, to serve the sites that fetch messages
// from this node.
type sites struct {
	*delivery.Engine
	// hop is the number that identifies this node in a message's list of the relays that have forwarded the message.
	hop uint64
}

func (s sites) AdmitSite(name string) (id string, timeout time.Duration, err error) {
	timeout, err = s.Engine.AdmitSite(name)
	return strconv.FormatUint(s.hop, 16), timeout, err
}

// A staging is a batch of incoming messages that is not yet stored. It wraps intake.Batch, so that Commit returns
// errors that package transport can turn into an HTTP status.
type staging struct {
	*intake.Batch
	entrance *entrance
}

func (s staging) Commit() error { return answerFor(s.entrance.admit(s.Batch.Commit)) }

// answerFor takes an error from storing incoming messages, and wraps it in the error of package transport that selects
// the reply's HTTP status. It returns nil for nil.
func answerFor(err error) error {
	if err == nil {
		return nil
	}
	answer := transport.ErrUnavailable
	switch _, refused := errors.AsType[*intake.Refusal](err); {
	case errors.Is(err, storage.ErrTooLarge):
		answer = transport.ErrTooLarge
	case refused:
		answer = transport.ErrInvalid
	}
	return fmt.Errorf("%w: %w", answer, err)
}
