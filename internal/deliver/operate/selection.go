package operate

import (
	"context"
	"errors"
	"fmt"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/storage"
)

// A command changes the messages that an operator's filter picks. In a dry run, it only counts them.
type command func(sel *selector, dryRun bool) (count int, err error)

// run applies a command to the selected messages. If the selection has the token from an earlier dry run, run first
// counts the messages. It changes nothing if more messages match now than the dry run counted.
func (o *Operator) run(ctx context.Context, s *Snapshot, selection api.Selection, do command) (api.Result, error) {
	result := api.Result{DryRun: selection.DryRun}
	sel, err := o.checkFilter(s, &selection.Filter)
	switch {
	case err != nil:
	case selection.AsOf != "":
		sel.asOf, err = parseAsOf(selection.AsOf)
	case selection.DryRun:
		sel.asOf = &asOf{head: o.dir.Messages.Head().Position, since: unixNano(sel.Since), before: unixNano(sel.Before)}
		sel.asOf.moment, err = o.dir.Parked.Now(ctx)
	}
	if err != nil {
		return result, err
	}

	if a := sel.asOf; a != nil {
		sel.pin(a.since, a.before)
		count, err := do(&sel, true)
		if err != nil {
			return result, err
		}
		if selection.DryRun {
			a.count = count
			result.Count = count
			result.AsOf = a.String()
			return result, nil
		}
		if count > a.count {
			const text = "%w: the dry run counted %d, and %d fit now, so nothing was changed: look again"
			return result, fmt.Errorf(text, api.ErrConflict, a.count, count)
		}
	}
	result.Count, err = do(&sel, false)
	return result, err
}

// eachParked calls visit with the parked messages that an operator's filter picks, in batches that each have one
// destination. If dead is set, it takes only dead letters, and otherwise only the other parked messages. It returns how
// many messages were visited without an error.
func (o *Operator) eachParked(
	ctx context.Context,
	sel *selector,
	dead bool,
	visit func(destination string, batch []parked.Message) error,
) (count int, err error) {
	match := func(destination string, s parked.State) bool {
		return (s == parked.Dead) == dead && sel.scope(destination, s)
	}
	err = o.queues.Each(ctx, sel.from().cursor(), match, sel.picksParked, func(batch []parked.Message) error {
		by := map[string][]parked.Message{}
		for _, m := range batch {
			by[m.Destination] = append(by[m.Destination], m)
		}
		for destination, some := range by {
			if err := visit(destination, some); err != nil {
				return err
			}
			count += len(some)
		}
		return nil
	})
	return count, err
}

// stoppedAfter wraps an error for lack of room, so that the error says how many messages the command changed before it
// stopped. It returns any other error unchanged.
func stoppedAfter(count int, err error) error {
	if err == nil {
		return nil
	}
	if isFull(err) {
		return fmt.Errorf("%w: stopped after %s: %w", api.ErrConflict, Messages(uint64(count)), err)
	}
	return err
}

func isFull(err error) bool {
	return errors.Is(err, storage.ErrFull) || errors.Is(err, storage.ErrTooLarge)
}
