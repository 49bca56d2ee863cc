package health_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/health"
)

// An outcome is a fake check that always gives the same result.
type outcome health.Result

func (o outcome) Check(context.Context) health.Result { return health.Result(o) }

func holds(detail string) outcome   { return outcome{Holds: true, Detail: detail} }
func fails(detail string) outcome   { return outcome{Detail: detail} }
func unknown(detail string) outcome { return outcome{Err: true, Detail: detail} }

func run(t *testing.T, c health.Check) outcome { return outcome(c.Check(t.Context())) }

func TestACheckThatCannotBeEvaluatedNeverMakesAConditionHold(t *testing.T) {
	up := holds("up")
	down := fails("down")
	broken := unknown("broken")
	all := health.All
	anyOf := health.Any
	not := health.Not
	for name, c := range map[string]struct {
		check health.Check
		want  outcome
	}{
		"not up":               {not(up), fails("up (negated)")},
		"not down":             {not(down), holds("down")},
		"not broken":           {not(broken), broken},
		"not not broken":       {not(not(broken)), broken},
		"all up":               {all(up, up), holds("up; up")},
		"all up, down":         {all(up, down), down},
		"all up, broken":       {all(up, broken), broken},
		"all broken, down":     {all(broken, down), fails("down; broken")},
		"all of none":          {all(), holds("no checks are listed")},
		"any down, up":         {anyOf(down, up), up},
		"any broken, up":       {anyOf(broken, up), up},
		"any down":             {anyOf(down, down), fails("down; down")},
		"any down, broken":     {anyOf(down, broken), unknown("down; broken")},
		"any of none":          {anyOf(), fails("no checks are listed")},
		"not all up, broken":   {not(all(up, broken)), broken},
		"not all down, broken": {not(all(down, broken)), holds("down; broken")},
		"nested":               {not(anyOf(down, all(up, not(broken)))), unknown("down; broken")},
	} {
		assert.Equal(t, c.want, run(t, c.check), name)
	}
}

func takes(name string, d time.Duration) health.Check {
	return health.Func(name, func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func TestAHungCheckTakesNoTimeFromTheOthers(t *testing.T) {
	hung := takes("hung", time.Hour)
	slow := takes("slow", 4*time.Second)
	for name, c := range map[string]struct {
		check health.Check
		want  outcome
		took  time.Duration
	}{
		"any":      {health.Any(hung, slow), holds("slow passed"), 4 * time.Second},
		"all":      {health.All(hung, slow), unknown("hung: context deadline exceeded"), 5 * time.Second},
		"all slow": {health.All(slow, slow), holds("slow passed; slow passed"), 4 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			defer cancel()
			began := time.Now()
			assert.Equal(t, c.want, outcome(c.check.Check(ctx)), name)
			assert.Equal(t, c.took, time.Since(began), name)
		})
	}
}
