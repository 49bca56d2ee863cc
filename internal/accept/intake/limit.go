package intake

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/relay/relay/internal/store/storage"
)

// ErrBacklog is the error for messages whose destination has reached its max_pending_bytes.
var ErrBacklog = errors.New("a destination is full")

// refusalStands is how long a refused request makes its destination count as full. It outlasts a
// sender's backoff.
const refusalStands = time.Minute

// A Limit is a destination's max_pending_bytes.
type Limit struct {
	Destination string
	MaxBytes    uint64
	Held        func() (pending, dead uint64) // the bytes of its payloads; must not block

	refused atomic.Pointer[refusal]
}

type refusal struct {
	bytes uint64
	at    time.Time
}

// check lets anything into an empty backlog, since no wait would make more room.
func (l *Limit) check(adding uint64) error {
	pending, dead := l.Held()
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
	} else if l.refused.Load() != nil {
		l.refused.Store(nil)
	}
	return err
}

// Full returns why new messages for a destination are refused, or nil.
func (in *Intake) Full(destination string) error {
	for _, l := range in.routes.Load().Limits {
		if l.Destination != destination {
			continue
		}
		adding := uint64(1)
		if r := l.refused.Load(); r != nil && time.Since(r.at) < refusalStands {
			adding = r.bytes
		}
		if err := l.check(adding); err != nil {
			return err
		}
	}
	return in.dir.Full(destination)
}
