package operate

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/parked"
)

// asOf is the moment of a dry run, and what it counted.
type asOf struct {
	moment        parked.Moment // no dead letter that it counted died later
	head          uint64        // no record that it counted has a later home
	count         int
	since, before int64 // of its filter, in Unix nanoseconds, since "1h ago" moves on
}

const asOfFormat = "%x.%x.%x.%x.%x"

func (a *asOf) String() string {
	return fmt.Sprintf(asOfFormat, uint64(a.moment), a.head, a.count, a.since, a.before)
}

func parseAsOf(text string) (*asOf, error) {
	a := &asOf{}
	if _, err := fmt.Sscanf(
		text,
		asOfFormat,
		&a.moment,
		&a.head,
		&a.count,
		&a.since,
		&a.before,
	); err != nil ||
		a.String() != text {
		return nil, fmt.Errorf("%w: as_of must be that of a dry run", api.ErrInvalid)
	}
	return a, nil
}

func unixNano(t time.Time) int64 {
	if t.IsZero() || t.Year() > 2261 { // later ones overflow, and are not how long ago
		return 0
	}
	return t.UnixNano()
}

// pin gives s the times that it had in an earlier request, since "1h ago" moves on.
func (s *selector) pin(since, before int64) {
	if since != 0 && !s.Since.IsZero() {
		s.Since = time.Unix(0, since)
	}
	if before != 0 && !s.Before.IsZero() {
		s.Before = time.Unix(0, before)
	}
}

const pinnedFormat = "%x,%x"

// next returns the text from which resume goes on at a ref, with the same times.
func (s *selector) next(r ref) string {
	if s.Since.IsZero() && s.Before.IsZero() {
		return r.String()
	}
	return r.String() + "," + fmt.Sprintf(pinnedFormat, unixNano(s.Since), unixNano(s.Before))
}

func (s *selector) resume(next string) (ref, bool) {
	text, times, pinned := strings.Cut(next, ",")
	var since, before int64
	if _, err := fmt.Sscanf(times, pinnedFormat, &since, &before); pinned && err != nil {
		return ref{}, false
	}
	s.pin(since, before)
	return parseRef(text)
}

// A command changes the messages that a selector picks, or only counts them.
type command func(sel *selector, dryRun bool) (count int, err error)

// run applies a command to a selection.
func (o *Operator) run(ctx context.Context, s *Snapshot, selection api.Selection, do command) (api.Result, error) {
	result := api.Result{DryRun: selection.DryRun}
	sel, err := o.check(s, &selection.Filter)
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
			return result, fmt.Errorf(
				"%w: the dry run counted %d, and %d fit now, so nothing was changed: look again",
				api.ErrConflict,
				a.count,
				count,
			)
		}
	}
	result.Count, err = do(&sel, false)
	return result, err
}

// eachParked shows visit the picked dead letters, or else the other parked messages, in batches of
// one destination each. It returns how many it showed before any error.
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

// stoppedAfter says how far a command came before an error.
func stoppedAfter(count int, err error) error {
	if err == nil {
		return nil
	}
	if isFull(err) {
		return fmt.Errorf("%w: stopped after %s: %w", api.ErrConflict, Messages(uint64(count)), err)
	}
	return err
}
