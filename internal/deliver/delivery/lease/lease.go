// Package lease has the drivers that hand out single messages. A webhook makes one HTTP call for each message. An inbox
// lets programs fetch the messages. In both, a dispatch.Dispatcher decides what to do next, and the driver does the
// I/O.
//
// Only code on the event loop may use the state in this package. Only Fetch and Answer are for other goroutines.
package lease

import "github.com/relay/relay/internal/deliver/delivery/driver"

// A Driver is the driver of a webhook or an inbox. Its leases stay valid while the destination's tasks are stopped for
// a config reload or an operator's command. So neither causes a message to be delivered twice.
type Driver interface {
	driver.Driver
	// Configure applies the destination's current settings and retry policy.
	Configure()
	// Hurry ends the retry timers of the parked messages, so that they are retried at once.
	Hurry()
	// Suspend stops the driver from starting new leases, until Step is next called. Set drain if the driver may never
	// run again: a webhook then waits for its running calls, and an inbox saves its leases.
	Suspend(drain bool)
	// UnderWay returns how many worker goroutines are busy with webhook calls. It is zero for an inbox.
	UnderWay() int
	// CancelCalls cancels the webhook calls that are running.
	CancelCalls()
}

// New returns the driver for a destination that is a webhook or an inbox.
func New(dest *driver.Destination) Driver {
	if dest.Spec.Traits().Fetched {
		return newInbox(dest)
	}
	return newWebhook(dest)
}
