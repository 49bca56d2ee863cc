package scripttest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

var parkedStates = []string{
	parked.Delayed:   "delayed",
	parked.Contested: "contested",
	parked.Retrying:  "retrying",
	parked.Behind:    "behind",
	parked.Dead:      "dead",
}

// destinationOf returns the destination that a command names.
func destinationOf(l Line) string {
	if l.Word() == "unrouted" {
		return routing.Unrouted
	}
	return l.Word()
}

// counts prints each destination's message counts. It always prints the count of pending messages, and prints the other
// counts only if they are not zero.
func (n *Node) counts(Line) {
	for _, name := range n.names() {
		c := n.Ledgers.Ledger(name).Counts()
		text := ""
		add := func(what string, count uint64) {
			if count > 0 {
				text += fmt.Sprintf(" %s=%d", what, count)
			}
		}
		add("queued", c.Queued.Count)
		for state, what := range parkedStates {
			add(what, c.Parked.Count[state])
		}
		add("delivered", c.Delivered)
		add("duplicates", c.Duplicates)
		n.Say("%s: pending=%d%s", name, c.Pending().Count, text)
	}
	if damaged := n.Dir.Status().Damaged; damaged > 0 {
		n.Say("damaged: %d", damaged)
	}
}

// parked is a script command. It prints the parked messages.
func (n *Node) parked(Line) {
	for m, err := range n.Dir.Parked.Scan(n.Context(), parked.Cursor{}, nil) {
		n.Must(err)
		detail := m.Reason
		if m.State != parked.Dead && m.State != parked.Behind {
			detail = "due in " + time.Until(m.Due).Round(time.Second).String()
		}
		n.Say("%s at %s: %s", m.ID, m.Destination, strings.TrimSpace(parkedStates[m.State]+" "+detail))
	}
}

// journal is a script command. It prints the records in the journal, grouped by destination.
func (n *Node) journal(Line) {
	held := map[string][]string{}
	for e, err := range n.Dir.Messages.Scan(journal.Place{}, n.Dir.Messages.Head().Position) {
		n.Must(err)
		messages, err := envelope.Block(e.Body).Unpack(nil)
		n.Must(err)
		for _, route := range e.Routes {
			for i := range messages {
				if route.Has(i) {
					held[route.Destination] = append(held[route.Destination], messages[i].ID)
				}
			}
		}
	}
	for _, name := range append(n.names(), routing.Unrouted) {
		if held[name] != nil || slices.Contains(n.names(), name) {
			n.Say("%s: %s", name, List(held[name]))
		}
	}
}
