package storage_test

import (
	"testing"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/scripttest"
)

func TestScripts(t *testing.T) {
	scripttest.Run(t, func(s *scripttest.Script) scripttest.Commands {
		n := scripttest.NewNode(s)
		var unpin func()
		return n.Commands(scripttest.Commands{
			"pin":   func(scripttest.Line) { unpin = n.Dir.Pin() },
			"unpin": func(scripttest.Line) { unpin() },
			"free":  func(scripttest.Line) { n.Dir.Tidy(s.Context()) }, // the part of tidy that is this package's
			"files": func(scripttest.Line) { s.Say("%d segments", len(n.Dir.Messages.Segments())) },

			// room shows the use of storage.max_bytes, and each destination's bill, to the nearest twentieth.
			"room": func(scripttest.Line) {
				status := n.Dir.Status()
				percent := func(bytes int64) int64 { return (bytes*40/status.MaxBytes + 1) / 2 * 5 }
				s.Say("used: %d%%, healthy: %t", percent(status.Bytes), n.Dir.Health() == nil)
				for _, rule := range n.Intake.Table() {
					s.Say(
						"%s: %d%%, full: %t",
						rule.Destination,
						percent(n.Dir.Bill(rule.Destination)),
						n.Dir.Full(rule.Destination) != nil,
					)
				}
			},

			// history [add=N] offers so many entries of 16 KiB to the history, and shows how many it holds.
			"history": func(l scripttest.Line) {
				j := n.Dir.History
				for range l.Int("add") {
					n.Dir.AppendSpare(
						j,
						journal.Commit{Entries: []journal.Entry{{Count: 1, Body: make([]byte, 16<<10)}}},
					)
				}
				s.Say("%d entries", j.Head().Position-j.First())
			},
		})
	})
}
