// Package lease has the drivers that hand out single messages: a webhook, which makes a call for each,
// and an inbox, from which programs fetch them. Both do the I/O for a dispatch.Dispatcher, which decides.
//
// All state here belongs to the loop. Only Fetch and Answer are for other goroutines.
package lease

import "github.com/relay/relay/internal/deliver/delivery/driver"

// A Driver is a webhook or an inbox. Its leases outlast a halt, so a reload or an operator's command
// repeats no message.
type Driver interface {
	driver.Driver
	// Configure puts the destination's spec and the gate's policy in force.
	Configure()
	// Hurry ends the timers of the parked messages.
	Hurry()
	// Suspend starts no more leases, until the next step. With drain, there may be no next step.
	Suspend(drain bool)
	// UnderWay returns how many workers the driver's calls take.
	UnderWay() int
	// CancelCalls ends the calls that are under way.
	CancelCalls()
}

// New returns the driver for a destination whose spec leases messages.
func New(dest *driver.Destination) Driver {
	if dest.Spec.Traits().Fetched {
		return newInbox(dest)
	}
	return newWebhook(dest)
}
