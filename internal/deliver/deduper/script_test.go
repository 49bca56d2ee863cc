package deduper_test

import (
	"testing"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/scripttest"
)

func TestScripts(t *testing.T) {
	names := map[dedupe.Verdict]string{
		dedupe.Deliver:   "deliver",
		dedupe.Duplicate: "duplicate",
		dedupe.Conflict:  "conflict",
		dedupe.Contested: "contested",
	}
	scripttest.Run(t, func(s *scripttest.Script) scripttest.Commands {
		n := scripttest.NewNode(s)
		return n.Commands(scripttest.Commands{
			// The script command "verdicts SINK" prints dedupe's stored cursor, and the verdict on each of the sink's
			// records before the cursor.
			"verdicts": func(l scripttest.Line) {
				cursor := n.Deduper.Cursor()
				verdicts := n.Deduper.Verdicts(l.Word())
				s.Say("cursor=%d duplicates=%d", cursor.Place.Position, cursor.Duplicates)
				for e, err := range n.Dir.Messages.Scan(journal.Place{}, cursor.Place.Position) {
					s.Must(err)
					messages, err := envelope.Block(e.Body).Unpack(nil)
					s.Must(err)
					for i := range messages {
						route := e.Route(l.Word())
						position := e.Place.Position + uint64(i)
						if route != nil && route.Has(i) {
							s.Say("%d %s: %s", position, messages[i].ID, names[verdicts.Of(position)])
						}
					}
				}
			},
			"notes": func(l scripttest.Line) { s.Say("%d", len(n.Dir.Messages.Notes(l.Word()))) },
		})
	})
}
