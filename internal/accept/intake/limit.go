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

// refusalStands is how long a refused request makes its destination count as full. It outlasts a
// sender's backoff.
const refusalStands = time.Minute

// A Limit is a destination's max_pending_bytes.
type Limit struct {
	Destination  string
	MaxBytes     uint64
	PayloadBytes func() (pending, dead uint64) // the bytes of its payloads; must not block

	refused  atomic.Pointer[refusal]
	admitted atomic.Bool // some request, since the start or the last reload
	wait     linkWait
}

type refusal struct {
	bytes uint64
	at    time.Time
}

// check lets anything into an empty backlog, since no wait would make more room.
func (l *Limit) check(adding uint64) error {
	pending, dead := l.PayloadBytes()
	if pending+dead == 0 || pending+dead+adding <= l.MaxBytes {
		return nil
	}
	held := humanize.IBytes(pending) + " pending"
	if dead > 0 {
		held += " and " + humanize.IBytes(dead) + " of dead letters"
	}
	return fmt.Errorf("%w: %q has %s, and its max_pending_bytes is %s; %s",
		ErrBacklog, l.Destination, held, humanize.IBytes(l.MaxBytes), storage.WayOut(l.Destination, "that"))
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

// admitPassing is admit for messages that come from one relay and go on to another.
//
// They may pass the limit by half of it. Otherwise producers could fill every link of a ring, and each relay
// would wait for the next for ever. One message of any size may join a backlog that is within the limit.
// If that is not enough, see linkWait.
func (l *Limit) admitPassing(adding journal.Tally, linkTag string) error {
	pending, dead := l.PayloadBytes()
	held := pending + dead
	overLimit := held+adding.Bytes > l.MaxBytes
	passes := held+adding.Bytes <= l.MaxBytes+l.MaxBytes/2 || (adding.Count == 1 && held <= l.MaxBytes)
	if overLimit && passes {
		return nil
	}
	if err := l.admit(adding.Bytes); err != nil {
		return l.wait.refuse(linkTag, err)
	}
	return nil
}

// nextRequest returns the size of request by which to tell whether a limit is reached.
//
// A restart or a reload forgets the last refusal. So until a request shows otherwise, there must be room for a small
// batch, and for a message like those that wait.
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

// Full returns why new messages for a destination are refused, or nil.
func (in *Intake) Full(destination string) error {
	for _, l := range in.routes.Load().Limits {
		if l.Destination != destination {
			continue
		}
		if err := l.check(in.nextRequest(l)); err != nil {
			return err
		}
	}
	return in.dir.Full(destination)
}
