package delivery

import (
	"context"
	"errors"
	"fmt"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
)

// ForgetSite revokes a site and retires its queues, and returns whether it had any. Unless told to
// discard them, it refuses while they hold anything.
func (e *Engine) ForgetSite(
	ctx context.Context,
	name string,
	discard bool,
	revoke func() error,
) (result api.Result, had bool, err error) {
	queues := func() (all []*queue.Queue) {
		for _, l := range e.roster.listings() {
			if q := l.Site(name); q != nil {
				all = append(all, q)
			}
		}
		return all
	}
	refuse := func() error {
		var n uint64
		for _, q := range queues() {
			c := q.Counts()
			n += c.Pending().Count + c.Forwarded + c.Parked.Count[parked.Dead]
		}
		if n > 0 && !discard {
			return fmt.Errorf(
				"%w: site %q has %s undelivered; to drop that, add --discard",
				api.ErrConflict,
				name,
				operate.Messages(n),
			)
		}
		return nil
	}
	if err := refuse(); err != nil || queues() == nil {
		if err == nil {
			err = revoke()
		}
		return result, false, err
	}

	all := api.Selection{Filter: api.Filter{Site: name}, All: true}
	result, err = e.operate(
		ctx,
		"forgot a site",
		all,
		true,
		func(ctx context.Context, s *operate.Snapshot, all api.Selection) (result api.Result, _ error) {
			empty := func() error {
				waiting, err := e.operator.Discard(ctx, s, all)
				dead, deadErr := e.operator.DiscardDead(ctx, s, all)
				result.Count += waiting.Count + dead.Count
				return errors.Join(err, deadErr)
			}
			if discard { // most of it, before producers must wait
				if err := empty(); err != nil {
					return result, err
				}
			}
			err := e.Intake.Exclusively(func() error {
				for _, step := range []func() error{refuse, revoke, empty} {
					if err := step(); err != nil {
						return err
					}
				}
				for _, l := range e.roster.listings() {
					if l.Has(name) {
						retire(l.Fleet, name)
					}
				}
				e.roster.set(e.roster.listings()) // it may have been invited again meanwhile
				return nil
			})
			return result, errors.Join(err, e.Dir.Messages.Sync())
		},
	)
	return result, true, err
}

func retire(f *queue.Fleet, site string) {
	name := f.Site(site).Name()
	f.Retire(site, journal.Notes{ordered.LaneNote(name): nil, ordered.ReceiversNote(name): nil, driver.StateNote(name): nil})
}
