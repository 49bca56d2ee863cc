// Package health evaluates conditions on the outside world, and combines them.
//
// A check is true, false, or could not be evaluated. The last counts as false
// wherever it matters to the outcome, under [Not] too, so a broken probe never
// makes a condition hold.
//
// Checks keep no state, are safe for concurrent use, and take their time limit
// from the context. Their details leave out what may be secret: all of a URL
// but its scheme and host, a command's arguments and output, and Redis values.
package health

import (
	"context"
	"fmt"
	"strings"
	"sync"
)

// A Check evaluates one condition.
type Check interface {
	Check(ctx context.Context) Result
}

// A Result is the outcome of a [Check].
type Result struct {
	Holds bool
	// Detail names the checks that decided the outcome, and what they found.
	Detail string
	// Err means that the check could not be evaluated. Holds is then false.
	Err bool
}

type checkFunc func(context.Context) Result

func (f checkFunc) Check(ctx context.Context) Result { return f(ctx) }

func found(holds bool, format string, args ...any) Result {
	return Result{Holds: holds, Detail: fmt.Sprintf(format, args...)}
}

func unknown(name string, cause error) Result {
	return Result{Err: true, Detail: fmt.Sprintf("%s: %v", name, cause)}
}

// Not holds when c was evaluated and is false.
func Not(c Check) Check {
	return checkFunc(func(ctx context.Context) Result {
		r := c.Check(ctx)
		if r.Err {
			return r
		}
		if r.Holds {
			return found(false, "%s (negated)", r.Detail)
		}
		return found(true, "%s", r.Detail)
	})
}

// All holds when every check does, and so when there are none. The checks run
// concurrently, each to its end, so that the detail names all that are false.
func All(checks ...Check) Check {
	return checkFunc(func(ctx context.Context) Result {
		yes, no, unsure := evaluate(ctx, checks, func() {})
		if len(no)+len(unsure) == 0 {
			return Result{Holds: true, Detail: join(yes)}
		}
		// One false check settles it, whatever the unsure ones would have said.
		return Result{Err: len(no) == 0, Detail: join(append(no, unsure...))}
	})
}

// Any holds when at least one check does. The checks run concurrently, and the
// first that holds cancels the rest.
func Any(checks ...Check) Check {
	return checkFunc(func(ctx context.Context) Result {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		yes, no, unsure := evaluate(ctx, checks, cancel)
		if len(yes) > 0 {
			return Result{Holds: true, Detail: yes[0]}
		}
		return Result{Err: len(unsure) > 0, Detail: join(append(no, unsure...))}
	})
}

// evaluate runs the checks concurrently, calls onHold as soon as one holds,
// and returns their details, in order, by outcome.
func evaluate(ctx context.Context, checks []Check, onHold func()) (yes, no, unsure []string) {
	results := make([]Result, len(checks))
	var wg sync.WaitGroup
	for i, c := range checks {
		wg.Go(func() {
			results[i] = c.Check(ctx)
			if results[i].Holds {
				onHold()
			}
		})
	}
	wg.Wait()

	for _, r := range results {
		switch {
		case r.Err:
			unsure = append(unsure, r.Detail)
		case r.Holds:
			yes = append(yes, r.Detail)
		default:
			no = append(no, r.Detail)
		}
	}
	return yes, no, unsure
}

func join(details []string) string {
	if len(details) == 0 {
		return "no checks are listed"
	}
	return strings.Join(details, "; ")
}
