package storage_test

import (
	"testing"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/memfs"
	"github.com/relay/relay/internal/testkit/scripttest"
)

func TestScripts(t *testing.T) {
	scripttest.Run(t, func(s *scripttest.Script) scripttest.Commands {
		n := scripttest.NewNode(s)
		var unpin func()
		var peak int64
		return n.Commands(scripttest.Commands{
			"pin":   func(scripttest.Line) { unpin = n.Dir.Pin() },
			"unpin": func(scripttest.Line) { unpin() },
			"free":  func(scripttest.Line) { n.Dir.Tidy(s.Context()) }, // only storage's part of the node's tidying
			"files": func(scripttest.Line) { s.Say("%d segments", len(n.Dir.Messages.Segments())) },

			// The script command "room" prints how much of storage.max_bytes is used, in total and by each destination,
			// to the nearest 5%.
			"room": func(scripttest.Line) {
				status := n.Dir.Status()
				percent := func(bytes int64) int64 { return (bytes*40/status.MaxBytes + 1) / 2 * 5 }
				s.Say("used: %d%%, healthy: %t", percent(status.Bytes), n.Dir.Health() == nil)
				for _, rule := range n.Intake.Table() {
					name := rule.Destination
					s.Say("%s: %d%%, full: %t", name, percent(n.Dir.Bill(name)), n.Dir.Full(name) != nil)
				}
			},

			// The script command "watch" starts to measure the directory's size before each file is deleted, which is
			// when the size is largest. The command "peak" then prints whether the size has passed storage.max_bytes
			// by more than a thirty-second.
			"watch": func(scripttest.Line) {
				n.FS.SetHook(func(c memfs.Call) error {
					if c.Op == memfs.OpRemove {
						peak = max(peak, n.Dir.Messages.Size()+n.Dir.Parked.Size()+n.Dir.Claims.Size())
					}
					return nil
				})
			},
			"peak": func(scripttest.Line) {
				limit := n.Dir.Limits().MaxBytes
				s.Say("files were deleted: %t, over the limit: %t", peak > 0, peak > limit+limit/32)
			},

			// The script command "history [add=N]" tries to add N entries of 16 KiB to the webhook history, and prints
			// how many entries the history has.
			"history": func(l scripttest.Line) {
				j := n.Dir.History
				for range l.Int("add") {
					entry := journal.Entry{Count: 1, Body: make([]byte, 16<<10)}
					n.Dir.AppendSpare(j, journal.Commit{Entries: []journal.Entry{entry}})
				}
				s.Say("%d entries", j.Head().Position-j.First())
			},
		})
	})
}
