package delivery

import (
	"context"
	"fmt"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/lease"
	"github.com/relay/relay/internal/sink/inbox"
)

// Fetch leases messages from an inbox. If no message is ready, it waits for one, for up to request.Wait. It may return
// messages even if ctx has ended.
func (e *Engine) Fetch(ctx context.Context, destination string, request inbox.Fetch) ([]inbox.Message, error) {
	return lease.Fetch(ctx, e.node, e.inboxNamed(destination), request)
}

// Answer applies a worker's ack, nack or extend request to the leases that the request names. It returns how many
// leases it changed. For an ack, it returns only after the change is synced to disk.
func (e *Engine) Answer(ctx context.Context, destination string, request inbox.Answer) (int, error) {
	return lease.Answer(ctx, e.node, e.inboxNamed(destination), request)
}

func (e *Engine) inboxNamed(name string) lease.Finder {
	return func() (lease.Driver, error) {
		d := e.destinations.find(name)
		if d == nil || !d.Spec.Traits().Fetched {
			return nil, fmt.Errorf("%w: no inbox is named %.80q", api.ErrNotFound, name)
		}
		return d.leases, nil
	}
}
