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

// fullRetry is how long expired messages wait after there was no room for their dead letters.
const fullRetry = 5 * time.Second

// expiry says when to look for the expired messages of absent sites.
type expiry struct {
	next      time.Time // when the next message expires; zero if none does
	notBefore time.Time // the end of the wait for room
	warned    bool      // the log has said that some broadcasts stay pending
}

// expire makes dead letters of one batch of the absent sites' expired messages, and reports whether more are due.
// changed says that the fleet may have changed since the last call.
func (f *Fleet) expire(t *loop.Task, changed bool) (more bool, err error) {
	x := &f.expiry
	now := time.Now()
	due := !x.next.IsZero() && !now.Before(x.next)
	if (!changed && !due) || now.Before(x.notBefore) {
		return false, nil
	}

	x.next = now // After an error, the next step tries again.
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
