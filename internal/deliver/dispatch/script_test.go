package dispatch

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/parked"
)

var rewrite = flag.Bool("rewrite", false, "write the scripts' output, in place of checking it")

// TestScripts runs testdata/*.txt. A line there is a comment, a command, or, if it is indented, the
// output of the command before it. A group is the messages whose ids differ only in their number.
//
//	new [slots=N] [hold_key] [max_attempts=N] [retry_off]    begin again
//	send GROUP [count=N] [key=K] [bytes=N] [expires=D]
//	answer GROUP|ID|* delivered|refused|failed|down [status=N] [takes=D] [retry_after=D]
//	trace D                                                  let time pass, and print each event
//	run D                                                    the same, and print a line for each group
//	discard ID | pause | stop_when | status
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			want := strings.ReplaceAll(string(text), "\r\n", "\n")
			s := &script{}
			synctest.Test(t, func(t *testing.T) {
				for line := range strings.Lines(want) {
					if strings.HasPrefix(line, " ") {
						continue
					}
					s.out.WriteString(line)
					if words := strings.Fields(line); len(words) > 0 && words[0] != "#" {
						s.do(t, words)
					}
				}
			})
			if *rewrite {
				require.NoError(t, os.WriteFile(path, []byte(s.out.String()), 0o600))
				return
			}
			require.Equal(t, want, s.out.String())
		})
	}
}

type script struct {
	*rig
	out     strings.Builder
	sent    map[string]int
	answers map[string]answer
	groups  map[string]*group // what has happened to each group of messages during the current run command
	tracing bool
}

type answer struct {
	sink.Reply
	takes time.Duration
}

type group struct {
	calls, atOnce, delivered, expired, backoffs int
	last                                        time.Duration
}

func groupOf(id string) string { return strings.TrimRight(id, "0123456789") }

type arguments map[string]string

func (a arguments) has(name string) bool { _, ok := a[name]; return ok }

func (a arguments) number(t *testing.T, name, otherwise string) int {
	n, err := strconv.Atoi(cmp.Or(a[name], otherwise))
	require.NoError(t, err)
	return n
}

func duration(t *testing.T, text string) time.Duration {
	d, err := time.ParseDuration(cmp.Or(text, "0"))
	require.NoError(t, err)
	return d
}

func (s *script) do(t *testing.T, words []string) {
	args := arguments{}
	for _, word := range words[1:] {
		name, value, _ := strings.Cut(word, "=")
		args[name] = value
	}
	switch words[0] {
	case "new":
		s.begin(t, args)
	case "send":
		data := make([]byte, args.number(t, "bytes", "10"))
		for range args.number(t, "count", "1") {
			s.sent[words[1]]++
			s.send(
				envelope.Envelope{
					ID:        fmt.Sprint(words[1], s.sent[words[1]]),
					Key:       args["key"],
					Data:      data,
					ExpiresIn: duration(t, args["expires"]),
				},
			)
		}
	case "answer":
		outcome := map[string]sink.Outcome{
			"delivered": sink.Delivered,
			"refused":   sink.Refused,
			"failed":    sink.Failed,
			"down":      sink.Down,
		}[words[2]]
		require.NotZero(t, outcome)
		s.answers[words[1]] = answer{
			sink.Reply{
				Outcome:    outcome,
				Status:     args.number(t, "status", "0"),
				RetryAfter: duration(t, args["retry_after"]),
				Err:        errors.New(cmp.Or(args["status"], "no answer")),
			},
			duration(t, cmp.Or(args["takes"], "10ms")),
		}
	case "trace", "run":
		s.tracing = words[0] == "trace"
		s.groups = map[string]*group{}
		s.run(duration(t, words[1]))
		if !s.tracing {
			s.summarize()
		}
	case "discard":
		s.discard(func(id string) bool { return id == words[1] })
	case "pause":
		s.gate.SetPaused(true)
	case "stop_when":
		s.stopWhen = true
	case "status":
		count := s.queue.Parked().Count
		_, refusals := s.dispatcher.RefusesAll()
		s.print(
			"%s: queued=%d retrying=%d behind=%d dead=%d cursor=%d streak=%d refusals=%d",
			s.gate.Decide(time.Now()).State,
			len(
				s.records,
			)-len(
				s.finished,
			),
			count[parked.Retrying],
			count[parked.Behind],
			count[parked.Dead],
			s.cursor,
			s.dispatcher.Streak(),
			refusals,
		)
	default:
		t.Fatalf("unknown command %q", words[0])
	}
}

func (s *script) begin(t *testing.T, args arguments) {
	s.rig = newRig(t)
	s.sent = map[string]int{}
	s.answers = map[string]answer{"*": {sink.Reply{Outcome: sink.Delivered}, 10 * time.Millisecond}}
	settings := s.dispatcher.settings
	settings.Slots = args.number(t, "slots", "16")
	settings.BlockKey = args.has("hold_key")
	settings.Policy.MaxAttempts = args.number(t, "max_attempts", "0")
	settings.Policy.Enabled = !args.has("retry_off")
	s.dispatcher.Configure(settings)
	s.gate.SetPolicy(settings.Policy)
	s.observe = s.note
	s.answer = func(m *Message) (sink.Reply, time.Duration) {
		a := cmp.Or(s.answers[m.Content.ID], s.answers[groupOf(m.Content.ID)], s.answers["*"])
		return a.Reply, a.takes
	}
}

func (s *script) print(format string, args ...any) { fmt.Fprintf(&s.out, "  "+format+"\n", args...) }

func (s *script) note(event string, m *Message, text string) {
	name := ""
	now := time.Since(s.began)
	if m != nil {
		name = groupOf(m.Content.ID)
		if event == "call" {
			text = fmt.Sprintf("is called, attempt %d", m.Content.Attempts)
			if m.trial {
				text += ", as a trial"
			}
		}
		text = m.Content.ID + " " + text
	}
	if s.tracing {
		s.print("%-6s %s", now, text)
	}
	g := cmp.Or(s.groups[name], &group{})
	s.groups[name] = g
	switch event {
	case "call":
		out := 0
		for _, c := range s.calls {
			if groupOf(c.Content.ID) == name {
				out++
			}
		}
		g.calls++
		g.atOnce = max(g.atOnce, out)
	case "delivered":
		g.delivered++
		g.last = now
	case "expired":
		g.expired++
	case "backoff":
		g.backoffs++
	}
}

func (s *script) summarize() {
	for _, name := range slices.Sorted(maps.Keys(s.groups)) {
		switch g := s.groups[name]; {
		case name == "":
			s.print("backoffs: %d", g.backoffs)
		case g.expired > 0:
			s.print("%s: calls=%d expired=%d", name, g.calls, g.expired)
		case g.delivered > 0:
			s.print("%s: calls=%d at_once=%d delivered=%d by %s", name, g.calls, g.atOnce, g.delivered, g.last)
		default:
			s.print("%s: calls=%d at_once=%d", name, g.calls, g.atOnce)
		}
	}
}
