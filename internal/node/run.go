package node

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

// When the node stops, requestGrace is how long it waits for incoming requests to finish, and callGrace is how long it
// waits for its outgoing calls to webhooks.
const (
	requestGrace = 1500 * time.Millisecond
	callGrace    = 3750 * time.Millisecond
)

// countWithin limits how long a stopping node reads its backlog. The node reads the backlog to count the messages that
// no other node has, for a warning in the log.
const countWithin = 200 * time.Millisecond

// Run serves until ctx ends, and then closes the node.
func (n *Node) Run(ctx context.Context) error {
	loopCtx, stopLoop := context.WithCancel(context.WithoutCancel(ctx))
	var wg sync.WaitGroup
	wg.Go(func() { _ = n.loop.Run(loopCtx) })

	n.mu.Lock()
	cfg := n.config
	// A member that was down must learn of the group's revokes before it admits anybody.
	n.FetchInvites(ctx)
	err := n.configure(loopCtx, cfg)
	n.mu.Unlock()
	wg.Go(func() { n.maintainInvites(loopCtx, cfg) })
	if err == nil {
		n.leaveDamageBehind()
		n.dir.CheckAtStart(ctx)
		n.log.Info("relay is running", "role", n.role, "name", n.Name(),
			"listen", n.Addr().String(), "admin", n.AdminAddr().String(), "data_dir", cfg.DataDir)
		close(n.running)
		err = n.serve(ctx)
		n.warnOfOnlyCopies(loopCtx)
	}

	// Stop the sources only after the engine has stopped, because stopping a source gives up the lock on its table.
	// Otherwise another relay could take the lock, and send the same rows while this node still sends them.
	n.sources.stop()
	stopLoop()
	// Closing the Redis clients ends any call that still waits for a Redis that does not answer.
	n.closeClients()
	wg.Wait()
	return errors.Join(err, n.close())
}

// Running returns a channel that is closed once the node takes messages. If Run fails before that, it stays open.
func (n *Node) Running() <-chan struct{} { return n.running }

// leaveDamageBehind starts a new segment file of the journal, if the node found damage in the journal at this start.
// The next start then does not read the damaged part again, and so does not treat newer messages as possibly lost. Call
// it only after every part of the node has recorded which messages the damage may have affected.
func (n *Node) leaveDamageBehind() {
	if n.dir.Messages.RecoveredPastDamage() {
		// The error is ignored. If the journal cannot start a new segment, it reports the error itself, and tries again
		// at its next write.
		_ = n.dir.Messages.Roll()
	}
}

// serve answers requests on both ports until ctx ends or a port fails. It then stops the ports and the delivery
// engine, all at the same time.
func (n *Node) serve(ctx context.Context) (err error) {
	failed := make(chan error, 2)
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, l := range []*listener{&n.producer, &n.admin} {
		wg.Go(func() { failed <- l.server.Serve(l.socket) })
	}
	select {
	case <-ctx.Done():
	case err = <-failed:
	}

	n.log.Info("stopping")
	n.intake.StopWaiting()
	requests, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestGrace)
	defer cancel()
	calls, cancel := context.WithTimeout(context.WithoutCancel(ctx), callGrace)
	defer cancel()

	var stopping sync.WaitGroup
	stopping.Go(func() { n.producer.shutdown(requests) })
	stopping.Go(func() { n.admin.shutdown(requests) })
	// The error is ignored, because a send that does not finish in time is repeated at the next start.
	_ = n.Stop(calls)
	stopping.Wait()
	return err
}

// warnOfOnlyCopies logs how many messages would be lost if the data directory were deleted now.
func (n *Node) warnOfOnlyCopies(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, countWithin)
	defer cancel()
	const only = "stopping with the only copy of undelivered messages: keep the data directory"
	switch count, err := n.OnlyCopies(ctx); {
	case err == nil && count == 0:
	case err == nil:
		n.log.Warn(only, "messages", count)
	case count > 0:
		n.log.Warn(only, "messages_at_least", count)
	default:
		n.log.Warn("stopping without knowing whether this node has the only copy of any message", "error", err)
	}
}

// closeClients closes every Redis client of the node.
func (n *Node) closeClients() {
	if n.redis != nil {
		_ = n.redis.Close()
	}
	n.destinationsMu.Lock()
	defer n.destinationsMu.Unlock()
	for _, d := range n.destinations {
		d.closeClients()
	}
}

func (n *Node) close() (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, d := range n.destinations {
		// Run has already closed the Redis clients of the destinations. Close them again here, because a reload may
		// have added this destination since then.
		d.closeClients()
		d.close()
	}
	for _, c := range slices.Backward(n.closers) {
		if closeErr := c.Close(); !errors.Is(closeErr, net.ErrClosed) {
			err = errors.Join(err, closeErr)
		}
	}
	return err
}
