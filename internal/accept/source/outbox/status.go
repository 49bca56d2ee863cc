package outbox

import (
	"errors"
	"fmt"

	"github.com/relay/relay/internal/api"
)

// Status describes the outbox. It is safe for concurrent use.
func (o *Outbox) Status() api.Source { return *o.status.Load() }

// publish updates the value that Status returns. err is the result of the latest attempt to take rows.
func (o *Outbox) publish(err error) {
	s := api.Source{
		Name:     o.opts.Name,
		Kind:     "postgres",
		Target:   o.opts.Target.String(),
		State:    "ready",
		Accepted: o.saved.accepted,
	}
	switch {
	case errors.Is(err, errStandby):
		s.State = "standby"
		s.Cause = err.Error()
		s.NextStep = "this relay takes over when that one stops"
	case err != nil:
		s.State = "backoff"
		s.Failures = o.failures + 1
		s.LastError = err.Error()
		s.Cause = "cannot take rows: " + err.Error()
		s.NextStep = fmt.Sprintf("the rows stay in the table, and relay tries again every %s", o.opts.RetryEvery)
	case o.blocked.full != nil:
		s.State = "waiting"
		s.Cause = o.blocked.full.Error()
		s.NextStep = "the rows stay in the table until there is room"
	case len(o.blocked.rows) > 0:
		s.Cause = fmt.Sprintf("the row with seq %d is too large to store, even as a dead letter", o.blocked.rows[0])
		s.NextStep = "it stays in the table, and other rows go on; delete it, or replace it with a smaller one"
	}

	s.Oversized = len(o.blocked.rows)
	o.failures = s.Failures
	switch before := o.status.Swap(&s); {
	case before == nil, before.State == s.State && (before.Cause == "") == (s.Cause == ""):
	case s.Cause != "":
		o.opts.Logger.Warn("source is held up", "source", s.Name, "cause", s.Cause)
	default:
		o.opts.Logger.Info("source is ready", "source", s.Name)
	}
}
