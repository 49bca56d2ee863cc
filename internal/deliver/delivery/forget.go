package delivery

import (
	"context"
	"errors"
	"fmt"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/store/parked"
)

// ForgetSite removes a site: it calls revoke to cancel the invite, and removes the site's queues. had reports whether
// the site had any queue. If the site has undelivered messages, ForgetSite returns an error, unless discard is set.
func (e *Engine) ForgetSite(
	ctx context.Context, name string, discard bool, revoke func() error,
) (result api.Result, had bool, err error) {
	if err := e.checkForget(name, discard); err != nil {
		return result, false, err
	}
	if len(e.node.Roster.Sites(name)) == 0 {
		return result, false, revoke()
	}

	forget := func(ctx context.Context, s *operate.Snapshot, all api.Selection) (result api.Result, _ error) {
		discardAll := func() error {
			waiting, err := e.operator.Discard(ctx, s, all)
			dead, deadErr := e.operator.DiscardDead(ctx, s, all)
			result.Count += waiting.Count + dead.Count
			return errors.Join(err, deadErr)
		}
		// Discard most of the site's messages first. The site's removal blocks producers, and is then quick.
		if discard {
			if err := discardAll(); err != nil {
				return result, err
			}
		}
		err := e.node.Intake.Exclusively(func() error {
			if err := e.checkForget(name, discard); err != nil {
				return err
			}
			if err := revoke(); err != nil {
				return err
			}
			if err := discardAll(); err != nil {
				return err
			}
			e.node.Roster.Forget(ctx, name)
			return nil
		})
		return result, errors.Join(err, e.node.Dir.Messages.Sync())
	}
	all := api.Selection{Filter: api.Filter{Site: name}, All: true}
	result, err = e.operate(ctx, "forgot a site", all, true, forget)
	return result, true, err
}

// checkForget returns an error if a site must not be removed: it has undelivered messages or dead letters, and discard
// is not set.
func (e *Engine) checkForget(name string, discard bool) error {
	var n uint64
	for _, site := range e.node.Roster.Sites(name) {
		c := site.Ledger().Counts()
		n += c.Undelivered() + c.Parked.Count[parked.Dead]
	}
	if n == 0 || discard {
		return nil
	}
	return fmt.Errorf("%w: site %q has %s undelivered; to drop that, add --discard",
		api.ErrConflict, name, operate.Messages(n))
}
