// Package health evaluates conditions on the outside world, and combines them.
//
// A check is true, false, or could not be evaluated. A check that could not be evaluated counts as false, even under
// [Not]. So a broken check never makes a condition true.
//
// Checks keep no state, are safe for concurrent use, and take their time limit from the context. [Result.Detail] leaves
// out anything that may be secret. It shows only the scheme and host of a URL, and never a command's arguments, a
// command's output or a Redis value.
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
	// Err is true if the check could not be evaluated. Holds is then false.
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

// Not returns a check that is true when c could be evaluated and is false.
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

// All returns a check that is true when every given check is true, or when no check is given. The checks run
// concurrently. Each runs to its end, so that Result.Detail can name every check that is false.
func All(checks ...Check) Check {
	return checkFunc(func(ctx context.Context) Result {
		yes, no, unsure := evaluate(ctx, checks, func() {})
		if len(no)+len(unsure) == 0 {
			return Result{Holds: true, Detail: join(yes)}
		}
		// One false check decides the result, even if other checks could not be
		// evaluated.
		return Result{Err: len(no) == 0, Detail: join(append(no, unsure...))}
	})
}

// Any returns a check that is true when at least one given check is true. The checks
// run concurrently, and the first true one cancels the rest.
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

// evaluate runs the checks concurrently, and calls onTrue as soon as a check is true.
// It returns the checks' details, grouped by outcome and in their original order.
func evaluate(ctx context.Context, checks []Check, onTrue func()) (yes, no, unsure []string) {
	results := make([]Result, len(checks))
	var wg sync.WaitGroup
	for i, c := range checks {
		wg.Go(func() {
			results[i] = c.Check(ctx)
			if results[i].Holds {
				onTrue()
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
