package node

import (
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

// A receiver connects package transport to the node. It stores what arrives through the producer API and the link.
type receiver struct {
	name   string
	intake *intake.Intake
	dir    *storage.Dir
	loop   *loop.Loop
	engine *delivery.Engine
}

func (r receiver) Name() string                      { return r.name }
func (r receiver) Routes(topic string) bool          { return r.intake.Routes(topic) }
func (r receiver) Health() error                     { return r.dir.Health() }
func (r receiver) Accept(e *envelope.Envelope) error { return answerFor(r.intake.Accept(e)) }
func (r receiver) Begin() transport.Staging          { return staging{r.intake.Begin()} }

func (r receiver) Receive(b *envelope.Batch, origin string) (envelope.Ack, error) {
	if origin != "" {
		r.engine.Heard(origin, b)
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

// sites connects package transport to the engine, for the sites that fetch messages from this node.
type sites struct {
	*delivery.Engine
	hop uint64 // this node's number in the list of relays that a message has passed
}

func (s sites) AdmitSite(name string) (id string, timeout time.Duration, err error) {
	timeout, err = s.Engine.AdmitSite(name)
	return strconv.FormatUint(s.hop, 16), timeout, err
}

// A staging is an intake batch whose Commit returns errors that package transport can turn into an HTTP status.
type staging struct{ *intake.Batch }

func (s staging) Commit() error { return answerFor(s.Batch.Commit()) }

// answerFor wraps an intake error in the transport error that selects its HTTP status.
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
