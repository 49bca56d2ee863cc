package admin

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"strconv"

	"github.com/relay/relay/internal/api"
)

const (
	// countPage is how many messages each page of search results has, while the server counts messages.
	countPage = 8192
	// countedValues is how many different values of one field, such as the topic, get their own count. Messages with
	// any further value are counted together as "other". This limits the memory that a request can use.
	countedValues = 10_000
	// shownValues is how many values of one field, such as the topic, the reply to GET /v1/counts lists. The reply has
	// the most common values.
	shownValues = 20
)

// groupedFields names the message fields by which GET /v1/counts groups its counts. valuesOf returns a message's values
// for these fields, in the same order.
var groupedFields = [...]string{"state", "reason", "error", "reply", "topic", "destination", "site", "origin"}

func valuesOf(m *api.Message) [len(groupedFields)]string {
	cause := m.LastError
	// Only a dead or retrying message has an error of its own. In other states, LastError is the destination's error.
	// The search filter "error" does not match a destination's error, so that error is not counted either.
	if m.State != api.Dead && m.State != api.Retrying {
		cause = ""
	}
	return [...]string{m.State, m.Reason, cause, m.Reply, m.Topic, m.Destination, m.Site, m.Origin}
}

// counts answers GET /v1/counts. It runs a single search and reads all of its pages. So each message is counted once,
// even if the message's state changes during the count.
func (s server) counts(w http.ResponseWriter, r *http.Request) error {
	limit := math.MaxInt
	values := r.URL.Query()
	if text := values.Get("limit"); text != "" {
		var err error
		limit, err = strconv.Atoi(text)
		if err != nil || limit < 1 {
			return invalid("limit %.40q is not a number from 1 up", text)
		}
	}
	values.Del("limit")
	q, err := parseQuery(values)
	if err != nil {
		return err
	}

	counts := api.Counts{More: true, Groups: []api.Grouping{}}
	var tallies [len(groupedFields)]tally
	q.Brief = true
	for counts.More && counts.Count < limit {
		q.Limit = min(countPage, limit-counts.Count)
		page, err := s.backend.Search(r.Context(), q)
		if err != nil {
			return err
		}
		for i := range page.Messages {
			for field, value := range valuesOf(&page.Messages[i]) {
				tallies[field].add(value)
			}
		}
		counts.Count += len(page.Messages)
		counts.More = page.Next != ""
		q.After = page.Next
	}

	for i, field := range groupedFields {
		if len(tallies[i].groups) > 0 {
			counts.Groups = append(counts.Groups, tallies[i].grouping(field))
		}
	}
	return reply(w, counts)
}

// A tally counts how many messages have each value of one field, such as the topic.
type tally struct {
	groups []api.Group
	index  map[string]int // for each value, the index of its count in groups
	// other counts the messages whose value has no count of its own. A value gets no count if it is first seen when the
	// tally already has its limit of different values (countedValues).
	other int
}

func (t *tally) add(value string) {
	switch i, known := t.index[value]; {
	case known:
		t.groups[i].Count++
	case value == "":
	case len(t.groups) == countedValues:
		t.other++
	default:
		if t.index == nil {
			t.index = map[string]int{}
		}
		t.index[value] = len(t.groups)
		t.groups = append(t.groups, api.Group{Value: value, Count: 1})
	}
}

func (t *tally) grouping(field string) api.Grouping {
	largestFirst := func(a, b api.Group) int { return cmp.Or(b.Count-a.Count, api.Naturally(a.Value, b.Value)) }
	slices.SortFunc(t.groups, largestFirst)
	g := api.Grouping{Field: field, Values: t.groups[:min(len(t.groups), shownValues)], Other: t.other}
	for _, rest := range t.groups[len(g.Values):] {
		g.Other += rest.Count
	}
	return g
}
