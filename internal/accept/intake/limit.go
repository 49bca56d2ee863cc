package intake

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/storage"
)

// ErrBacklog is the error for messages whose destination has reached its max_pending_bytes.
var ErrBacklog = errors.New("a destination is full")

// refusalStands is how long a destination is reported as full after it refused a request. The destination stops being
// full sooner if the refused request would now fit. The time is longer than a sender's backoff, so the report lasts
// until the sender's next attempt.
const refusalStands = time.Minute

// A Limit enforces max_pending_bytes, the setting that limits the size of a destination's backlog.
type Limit struct {
	Destination string
	MaxBytes    uint64
	// PayloadBytes returns the payload bytes of the destination's pending messages and of its dead letters. It must not
	// block.
	PayloadBytes func() (pending, dead uint64)
	// Overflow is set if the destination drops its oldest messages. It is nil if the destination refuses new ones.
	Overflow *Overflow

	refused  atomic.Pointer[refusal]
	admitted atomic.Bool // set once this limit has let a request through since the start or the last reload
}

type refusal struct {
	bytes uint64
	at    time.Time
}

// check returns ErrBacklog if the given number of extra bytes would take the backlog over max_pending_bytes. An empty
// backlog accepts any size, because waiting would never make more room.
func (l *Limit) check(adding uint64) error {
	if l.Overflow != nil {
		return l.checkDrops()
	}
	pending, dead := l.PayloadBytes()
	if pending+dead == 0 || pending+dead+adding <= l.MaxBytes {
		return nil
	}
	backlog := humanize.IBytes(pending) + " pending"
	if dead > 0 {
		backlog += " and " + humanize.IBytes(dead) + " of dead letters"
	}
	return fmt.Errorf("%w: %q has %s, and its max_pending_bytes is %s; %s",
		ErrBacklog, l.Destination, backlog, humanize.IBytes(l.MaxBytes), storage.WayOut(l.Destination, "that"))
}

func (l *Limit) admit(adding uint64) error {
	err := l.check(adding)
	if err != nil {
		l.refused.Store(&refusal{adding, time.Now()})
		return err
	}
	if l.refused.Load() != nil || !l.admitted.Load() {
		l.refused.Store(nil)
		l.admitted.Store(true)
	}
	return nil
}

// admitPassing checks max_pending_bytes for messages that come from one relay and go on to another relay.
//
// Such messages may fill the backlog to 1.5 times the limit. Otherwise, where relays forward to each other in a ring,
// producers could fill every link, and each relay would wait for the next for ever. Also, one message of any size may
// join a backlog that is within the limit.
//
// Pass true for inRing if the ring has filled anyway, and the messages come from a relay of the ring that this link
// waits for. The messages may then fill the backlog to twice the limit. So the ring has room that no other sender can
// take.
func (l *Limit) admitPassing(adding journal.Tally, inRing bool) error {
	pending, dead := l.PayloadBytes()
	backlog := pending + dead
	overLimit := backlog+adding.Bytes > l.MaxBytes
	most := l.MaxBytes + l.MaxBytes/2
	if inRing {
		most = 2 * l.MaxBytes
	}
	passes := backlog+adding.Bytes <= most || (adding.Count == 1 && backlog <= l.MaxBytes)
	if overLimit && passes {
		return nil
	}
	return l.admit(adding.Bytes)
}

// nextRequest estimates the size of the next request. A destination is reported as full if that many bytes do not fit.
// After a recent refusal, the estimate is the size of the refused request.
//
// A restart or a reload forgets the last refusal. So until a request is admitted or refused, the estimate is the size
// of a small batch, or the backlog's average message size if that is larger.
func (in *Intake) nextRequest(l *Limit) uint64 {
	last := l.refused.Load()
	switch {
	case last != nil && time.Since(last.at) < refusalStands:
		return last.bytes
	case last == nil && !l.admitted.Load():
		return max(in.dir.AverageBytes(l.Destination), min(l.MaxBytes/32, 128<<10), 1)
	}
	return 1
}

// Full returns an error that says why a destination refuses new messages. It returns nil if the destination has room.
func (in *Intake) Full(destination string) error {
	if l := in.Limit(destination); l != nil {
		if err := l.check(in.nextRequest(l)); err != nil {
			return err
		}
	}
	return in.dir.Full(destination)
}
