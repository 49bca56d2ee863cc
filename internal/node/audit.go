package node

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/secure"
)

// Audit returns one page of the list of who changed what.
func (n *Node) Audit(ctx context.Context, q api.AuditQuery) (api.Audit, error) {
	return n.dir.Audit.List(ctx, q)
}

// Record puts a request in the audit, the log and the metrics. It sets the entries' times. It implements
// admin.Recorder.
func (n *Node) Record(begun api.AuditEntry) (end func(finished api.AuditEntry)) {
	now := func() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }
	begun.Time = now()
	store := n.dir.Audit.Begin(begun)
	return func(e api.AuditEntry) {
		e.Time = now()
		attributes := []any{"by", e.By, "action", e.Action, "outcome", e.Outcome}
		for _, key := range slices.Sorted(maps.Keys(e.Details)) {
			attributes = append(attributes, key, e.Details[key])
		}
		if e.Count != nil {
			attributes = append(attributes, "count", *e.Count)
		}
		n.log.Info("audit", attributes...)
		n.metrics.Audited(e.Outcome)
		if err := store(e); err != nil {
			n.log.Warn("cannot write the audit, so its newest entries wait in memory", "error", err)
		}
	}
}

// ReloadOnSignal reloads the config, and records in the audit that a signal asked for it.
func (n *Node) ReloadOnSignal(ctx context.Context) {
	entry := api.AuditEntry{Change: api.Change{By: secure.Hangup, Action: "reload"}}
	end := n.Record(entry)
	entry.Outcome = api.OutcomeDone
	if n.Reload(ctx) != nil { // Reload has logged the error.
		entry.Outcome = api.OutcomeRefused
	}
	end(entry)
}

// noteUnwrittenAudit adds a warning to the status if a part of the audit is not on disk.
func (n *Node) noteUnwrittenAudit(s *api.Status) {
	if count := n.dir.Audit.Unwritten(); count > 0 {
		const text = "The audit cannot be written, and a restart would lose %d of its entries. Free some disk space."
		s.Warnings = append(s.Warnings, fmt.Sprintf(text, count))
	}
}
