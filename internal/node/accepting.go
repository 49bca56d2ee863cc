package node

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/relay/relay/internal/base/iolock"
)

var errNotAccepting = errors.New("this relay is being drained, and accepts no new messages")

const notAcceptingWarning = "This node refuses new messages, after `relay drain --stop-accepting`. " +
	"To accept them again, run `relay reload`, or restart it."

// An entrance is the switch with which an operator stops the node from accepting messages. While the entrance is open,
// the node accepts messages. The zero value is open.
type entrance struct {
	closed atomic.Bool
	// storing is locked for reading while a producer's messages are stored, so that the method close can wait for those
	// writes.
	storing iolock.RWMutex
}

// check returns errNotAccepting if an operator has stopped the node from accepting messages.
func (e *entrance) check() error {
	if e.closed.Load() {
		return errNotAccepting
	}
	return nil
}

// admit calls the function store, which stores a producer's messages. If an operator has stopped the node from
// accepting messages, admit returns an error instead.
func (e *entrance) admit(store func() error) error {
	e.storing.RLock()
	defer e.storing.RUnlock()
	if err := e.check(); err != nil {
		return err
	}
	return store()
}

// close stops the node from accepting messages. It waits until every write that had already begun has ended, so that
// status then counts those messages.
func (e *entrance) close() {
	e.storing.Lock()
	defer e.storing.Unlock()
	e.closed.Store(true)
}

// StopAccepting makes the node answer 503 to new messages and to health checks, until a reload or a restart. The node
// goes on delivering, answering with receipts, and serving its inboxes and sites.
func (n *Node) StopAccepting(context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.entrance.close()
	// Close each connection after its answer. A load balancer can then send the producer's retry to another node.
	n.producer.server.SetKeepAlivesEnabled(false)
	n.log.Info("no longer accepting messages")
	return nil
}

// acceptAgain undoes StopAccepting. The caller must have locked n.mu.
func (n *Node) acceptAgain() {
	n.entrance.closed.Store(false)
	n.producer.server.SetKeepAlivesEnabled(true)
}
