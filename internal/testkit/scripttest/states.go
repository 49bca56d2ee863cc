package scripttest

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/relay/relay/envelope"
)

var farStates = map[envelope.State]string{
	envelope.Unsaid:          "unsaid",
	envelope.Delivered:       "delivered",
	envelope.Superseded:      "superseded",
	envelope.Discarded:       "discarded",
	envelope.Pending:         "pending",
	envelope.Delayed:         "delayed",
	envelope.Retrying:        "retrying",
	envelope.Dead("refused"): "dead",
	envelope.NotHeld:         "not-held",
	envelope.Lost:            "lost",
}

// State returns the receipt state with the given name, such as "delivered".
func (s *Script) State(name string) envelope.State {
	for state, known := range farStates {
		if known == name {
			return state
		}
	}
	s.T.Fatalf("no state is named %q", name)
	return 0
}

// Run returns the value of the line's argument named key, as a range of positions. For example, 3..7 means the
// positions 3 to 6.
func (l Line) Run(key string) envelope.Run {
	first, end, _ := strings.Cut(l.Text(key), "..")
	number := func(text string) (uint64, error) { return strconv.ParseUint(text, 10, 64) }
	return envelope.Run{First: parse(l.script, first, number), End: parse(l.script, end, number)}
}

// Spans formats the ranges of positions in a receipt, with their states, as text for a script's output.
func Spans(r *envelope.Receipt) string {
	var spans []string
	first := r.From
	for _, s := range r.Spans {
		name := farStates[s.State]
		if reason, dead := s.State.Dead(); dead {
			name = "dead (" + reason + ")"
		}
		spans = append(spans, fmt.Sprintf("%d..%d %s", first, s.End, name))
		first = s.End
	}
	if spans == nil {
		return "nothing"
	}
	return strings.Join(spans, ", ")
}
