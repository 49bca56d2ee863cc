package intake

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/relay/relay/internal/store/storage"
)

const (
	// dropWait is how long a request waits for old messages to be dropped, before it is refused.
	dropWait = 5 * time.Second
	dropPoll = 2 * time.Millisecond

	// maxSlack is the largest value of Limit.Slack.
	maxSlack = 16 << 20
	// maxShortDrops is how many times one request has messages dropped because the storage is full.
	maxShortDrops = 4
)

// An Overflow connects the requests for a destination with when_full: drop_oldest to the task that drops its messages.
//
// Such a destination takes a request of any size, and the drop follows. To keep the backlog bounded, the next request
// waits if the drop has fallen behind. The zero value is ready for use, and it is safe for concurrent use.
type Overflow struct {
	wake    atomic.Pointer[func()]
	spared  atomic.Uint64 // the bytes over the limit that the latest drop had to leave
	short   atomic.Bool   // set while a request waits for a drop because the storage is full
	failure atomic.Pointer[error]
}

// OnWait sets the function that a request calls when it begins to wait for a drop. The function must not block.
func (o *Overflow) OnWait(wake func()) { o.wake.Store(&wake) }

// Short reports whether the storage is full, so that messages must be dropped even if the backlog is within its limit.
func (o *Overflow) Short() bool { return o.short.Load() }

// Dropped reports a finished drop. spared is how many bytes over the limit it had to leave, such as those of messages
// that are being sent. short is what Short returned before the drop.
func (o *Overflow) Dropped(spared uint64, short bool) {
	o.spared.Store(spared)
	if short {
		o.short.Store(false)
	}
}

// SetFailure records why the latest drop failed, or nil. Requests do not wait for drops that fail.
func (o *Overflow) SetFailure(err error) { o.failure.Store(&err) }

func (o *Overflow) failed() error {
	if err := o.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Limit returns a destination's limit, or nil if it has no max_pending_bytes.
func (in *Intake) Limit(destination string) *Limit {
	for _, l := range in.routes.Load().Limits {
		if l.Destination == destination {
			return l
		}
	}
	return nil
}

// Slack returns how far a drop may take the backlog below the limit. Requests may take it as far above the limit
// without waiting. A drop costs a few syncs whatever its size, so it should not be needed for each message.
func (l *Limit) Slack() uint64 { return min(l.MaxBytes/32, maxSlack) }

// excess returns how many bytes a drop could take now to bring the backlog down to the limit.
func (l *Limit) excess() uint64 {
	pending, dead := l.PayloadBytes()
	if pending+dead <= l.MaxBytes {
		l.Overflow.spared.Store(0)
	}
	return pending + dead - min(pending+dead, l.MaxBytes+l.Overflow.spared.Load())
}

// NeedsDrop reports whether a destination with an Overflow should drop messages now.
func (l *Limit) NeedsDrop() bool { return l.excess() > 0 || l.Overflow.Short() }

// checkDrops returns ErrBacklog if the backlog is too large, and the latest drop has failed.
func (l *Limit) checkDrops() error {
	if err := l.Overflow.failed(); err != nil && l.excess() > l.Slack() {
		return fmt.Errorf("%w: %q cannot drop its oldest messages: %w", ErrBacklog, l.Destination, err)
	}
	return nil
}

// awaitDrop waits until done returns true, and reports whether it has. It gives up if a drop fails or takes too long.
func (in *Intake) awaitDrop(o *Overflow, done func() bool) bool {
	if done() {
		return true
	}
	if wake := o.wake.Load(); wake != nil {
		(*wake)()
	}
	for deadline := time.Now().Add(dropWait); !done(); time.Sleep(dropPoll) {
		if o.failed() != nil || in.stopping.Load() || time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// storeWithDrops calls store, which stores a request. If the request is for a destination that drops its oldest
// messages, storeWithDrops first waits for any drop that has fallen behind. If the storage is full, it has more
// messages dropped, and calls store again. isFor reports whether the request has a message for a destination.
//
// The caller must not hold in.rerouting, because a reload holds up the drops while it waits for that lock.
func (in *Intake) storeWithDrops(isFor func(destination string) bool, store func() error) error {
	var dropping []*Limit
	for _, l := range in.routes.Load().Limits {
		if l.Overflow == nil || !isFor(l.Destination) {
			continue
		}
		dropping = append(dropping, l)
		// After a reload the limit may be gone, together with the task that drops.
		caughtUp := func() bool { return l.excess() <= l.Slack() || in.Limit(l.Destination) != l }
		if !in.awaitDrop(l.Overflow, caughtUp) {
			late := fmt.Errorf("%w: %q is still dropping its oldest messages; try again", ErrBacklog, l.Destination)
			return cmp.Or(l.checkDrops(), late)
		}
	}

	err := store()
	for range maxShortDrops {
		if !errors.Is(err, storage.ErrFull) {
			break
		}
		i := slices.IndexFunc(dropping, in.fillsStorage)
		if i < 0 {
			break
		}
		o := dropping[i].Overflow
		o.short.Store(true)
		if !in.awaitDrop(o, func() bool { return !o.Short() }) {
			break
		}
		err = store()
	}
	return err
}

// fillsStorage reports whether a destination takes at least a quarter of storage.max_bytes. Only then does it drop
// messages because the storage is full. Otherwise another destination, or another program on the volume, could make it
// drop its whole backlog to no purpose.
func (in *Intake) fillsStorage(l *Limit) bool {
	return in.dir.Bill(l.Destination) >= in.dir.Limits().MaxBytes/4
}
