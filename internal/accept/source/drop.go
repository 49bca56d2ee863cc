package source

import (
	"context"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/positions"
)

// Delivery is what a Runner needs from the part of the node that sends messages.
type Delivery interface {
	// DropCopies removes the node's undelivered copies of the messages at some positions of a lane. Those messages then
	// count as missing, and never as settled. If at is nil, it means every position.
	DropCopies(ctx context.Context, lane uint64, at *positions.Bitmap) error
	// HoldBack stops sending to each destination that has unsettled messages of a lane, until release is called.
	HoldBack(lane uint64) (release func())
}

// HoldBack keeps the node from sending the source's messages until the Runner knows that they are still its own to
// send, or until Options.Timeout has passed. Call it before Run, and before the node starts to send.
func (r *Runner) HoldBack() {
	release := r.opts.Delivery.HoldBack(r.book.Lane())
	timer := time.AfterFunc(r.opts.Timeout, release)
	r.release = func() {
		timer.Stop()
		release()
	}
}

// standBy gives up all of the node's undelivered copies, because the relay that has the lock sends those items. It
// returns ErrStandby if it succeeds.
func (r *Runner) standBy(ctx context.Context) error {
	if _, err := r.giveUp(ctx, positionsWith(r.states(r.book.Open()), unsettled)); err != nil {
		return err
	}
	// Damage may have destroyed the tickets of some copies, so drop whatever is left on the lane.
	if err := r.dropCopies(ctx, nil); err != nil {
		return err
	}
	r.release()
	return ErrStandby
}

// giveUp closes the tickets at the given positions without deleting their items. It first drops the copies of the
// messages that are unsettled, and reports whether there was any such message.
func (r *Runner) giveUp(ctx context.Context, at *positions.Bitmap) (dropped bool, err error) {
	copies := positionsWith(r.states(at), unsettled)
	if err := r.dropCopies(ctx, copies); err != nil {
		return false, err
	}
	r.book.Close(at)
	if !copies.Empty() {
		r.opts.Logger.Info("dropped the copies of rows that another relay reads, or that have gone or changed",
			"source", r.opts.Name, "messages", copies.Len())
	}
	return !copies.Empty(), nil
}

// dropCopies removes the node's copies of the messages at the given positions, or at every position if at is nil.
//
// If it fails, some copies may be gone and others left, so a later message could overtake an earlier one. It then holds
// delivery back until finishDrop succeeds.
func (r *Runner) dropCopies(ctx context.Context, at *positions.Bitmap) error {
	if at != nil && at.Empty() {
		return nil
	}
	err := r.opts.Delivery.DropCopies(ctx, r.book.Lane(), at)
	if err != nil && r.failedDrop == nil {
		r.failedDrop = &failedDrop{at, r.opts.Delivery.HoldBack(r.book.Lane())}
	}
	return err
}

// A failedDrop is a call to Delivery.DropCopies that must be made again.
type failedDrop struct {
	at      *positions.Bitmap // the call's positions
	release func()            // lets delivery go on
}

// finishDrop repeats the last drop, if that failed.
func (r *Runner) finishDrop(ctx context.Context) error {
	if r.failedDrop == nil {
		return nil
	}
	err := r.dropCopies(ctx, r.failedDrop.at)
	if err == nil {
		r.forgetFailedDrop()
	}
	return err
}

func (r *Runner) forgetFailedDrop() {
	if r.failedDrop != nil {
		r.failedDrop.release()
		r.failedDrop = nil
	}
}

// states returns the states of the messages at the given positions of the book's lane.
func (r *Runner) states(at *positions.Bitmap) *positions.Map {
	return r.opts.Dir.Receipts.States(r.book.Lane(), at)
}

func unsettled(s envelope.State) bool { return !s.Settled() }

// positionsWith returns the positions for whose state pick returns true.
func positionsWith(states *positions.Map, pick func(envelope.State) bool) *positions.Bitmap {
	picked := &positions.Bitmap{}
	for run, state := range positions.Spans(positions.Everywhere, states) {
		if pick(state) {
			picked.AddRun(run)
		}
	}
	return picked
}
