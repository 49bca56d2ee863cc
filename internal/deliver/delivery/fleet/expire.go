package fleet

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/loop"
)

// fullRetry is how long to wait before trying again, after there was no disk space to turn expired messages into dead
// letters.
const fullRetry = 5 * time.Second

// expiry says when to look for expired messages in the queues of disconnected sites.
type expiry struct {
	next      time.Time // when the next message expires; zero if none does
	notBefore time.Time // after the disk was full, the earliest time to try again
	warned    bool      // set once the log has warned that some expired messages to all sites stay pending
}

// expire turns one batch of expired messages of disconnected sites into dead letters. It reports whether more expired
// messages remain. Set changed if any site's queue may have changed since the last call.
func (f *Fleet) expire(t *loop.Task, changed bool) (more bool, err error) {
	x := &f.expiry
	now := time.Now()
	due := !x.next.IsZero() && !now.Before(x.next)
	if (!changed && !due) || now.Before(x.notBefore) {
		return false, nil
	}

	// Mark the search for expired messages as due now. If this call fails, the next call then searches again.
	x.next = now
	absent := slices.DeleteFunc(slices.Clone(f.sites.Sites()), func(s *sites.Site) bool { return !f.mayWorkOn(s) })
	limit := f.dest.Spec.MaxPendingBytes
	if limit == 0 {
		limit = math.MaxInt64
	}
	var expired *sites.Expired
	err = f.dest.Tasks.Do(t, func(ctx context.Context) (err error) {
		expired, err = f.sites.FindExpired(ctx, absent, limit)
		return err
	})
	if err != nil {
		return false, err
	}
	if expired.LeftQueued && !x.warned {
		x.warned = true
		f.dest.Log.Warn("some expired broadcasts stay pending until their sites return, " +
			"since a dead letter for each site would take too much room")
	}

	for _, s := range expired.Sites() {
		if !f.mayWorkOn(s) {
			continue
		}
		err := f.workOn(t, s, func(ctx context.Context) error { return s.Expire(ctx, expired) })
		if errors.Is(err, storage.ErrFull) {
			x.notBefore = time.Now().Add(fullRetry)
			return false, nil
		}
		if err != nil {
			return false, err
		}
	}
	x.next = expired.Next
	return expired.More, nil
}
