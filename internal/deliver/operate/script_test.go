package operate_test

import (
	"cmp"
	"strings"
	"testing"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/history"
	"github.com/relay/relay/internal/testkit/scripttest"
)

func TestScripts(t *testing.T) {
	scripttest.Run(t, func(s *scripttest.Script) scripttest.Commands {
		n := scripttest.NewNode(s)
		var next string
		return n.Commands(scripttest.Commands{
			// The script command "search [FILTER] [limit=N] [next] [details]" prints one page of search results.
			"search": func(l scripttest.Line) {
				q := api.Query{
					Filter:  scripttest.Filter(l),
					Limit:   cmp.Or(l.Int("limit"), 100),
					Details: l.Has("details"),
				}
				if l.Has("next") {
					q.After = next
				}
				page, err := n.Operator.Search(s.Context(), n.Snapshot(), q)
				s.OK(err)
				for _, m := range page.Messages {
					text := strings.TrimSpace(m.State + " " + m.Reason)
					if m.PayloadDropped {
						text += ", payload dropped"
					}
					s.Say("%s %s: %s", m.Ref, m.ID, text)
					for _, a := range m.History {
						s.Say("  answered %d", a.Status)
					}
				}
				next = page.Next
				if next != "" {
					s.Say("more from %s", next)
				}
			},

			// The script command "call DESTINATION status=N [error=TEXT]" records a webhook attempt for the next
			// message in the queue.
			"call": func(l scripttest.Line) {
				read := n.NextRead(l.Word())
				read.Form = queue.Items
				b, err := n.Queues.Queue(l.Word()).Read(s.Context(), read)
				s.Must(err)
				var attempts history.Batch
				attempts.Add(&history.Attempt{
					Attempt:     api.Attempt{Status: l.Int("status"), Error: l.Text("error")},
					Message:     &b.Items[0].Envelope,
					Destination: l.Word(),
					Home:        b.Items[0].Home.Position(),
					Exact:       true,
					Number:      1,
				})
				s.Must(n.Dir.History.Append(attempts.Commit()))
			},
		})
	})
}
