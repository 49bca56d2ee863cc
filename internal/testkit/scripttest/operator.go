package scripttest

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/operate"
	"github.com/relay/relay/internal/sink"
)

type operatorMethod func(*operate.Operator, context.Context, *operate.Snapshot, api.Selection) (api.Result, error)

// operatorCommands returns the script commands that discard or replay messages, and that add, discard or replay dead
// letters. Each command takes a filter, and optionally dry_run or as_of. An as_of without a value uses the token of the
// last dry run.
func (n *Node) operatorCommands() Commands {
	command := func(do operatorMethod) func(Line) {
		return func(l Line) {
			selection := api.Selection{Filter: Filter(l), DryRun: l.Has("dry_run")}
			if l.Has("as_of") {
				selection.AsOf = cmp.Or(l.Text("as_of"), n.asOf)
			}
			result, err := do(n.Operator, n.Context(), n.Snapshot(), selection)
			n.asOf = cmp.Or(result.AsOf, n.asOf)
			if n.OK(err) {
				n.Say("%s", strings.TrimSpace(operate.Messages(uint64(result.Count))+"\n"+result.Warning))
			}
		}
	}
	return Commands{
		"discard":      command((*operate.Operator).Discard),
		"replay":       command((*operate.Operator).Replay),
		"dead-add":     command((*operate.Operator).AddDead),
		"dead-discard": command((*operate.Operator).DiscardDead),
		"dead-replay":  command((*operate.Operator).ReplayDead),
	}
}

// Filter builds a message filter from the arguments of a script command. The arguments since and before are ages:
// since=1h means since one hour ago.
func Filter(l Line) api.Filter {
	f := api.Filter{
		Ref:         l.Text("ref"),
		ID:          l.Text("id"),
		Key:         l.Text("key"),
		Topic:       l.Text("topic"),
		Destination: l.Text("destination"),
		State:       l.Text("state"),
		Reason:      l.Text("reason"),
	}
	if l.Has("since") {
		f.Since = time.Now().Add(-l.Duration("since"))
	}
	if l.Has("before") {
		f.Before = time.Now().Add(-l.Duration("before"))
	}
	return f
}

// Snapshot returns the node's state, with every destination idle.
func (n *Node) Snapshot() *operate.Snapshot {
	s := &operate.Snapshot{Now: time.Now(), Deduped: n.deduped.Place.Position}
	for _, rule := range n.Intake.Table() {
		s.Destinations = append(s.Destinations, operate.Destination{
			Name:   rule.Destination,
			Traits: sink.Traits{Forwards: !rule.Sink},
			Counts: n.Ledgers.Ledger(rule.Destination).Counts(),
		})
	}
	return s
}
