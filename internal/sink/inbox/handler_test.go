package inbox

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
)

var held = Lease{7, Subject{8, 9}}

type node struct{ asked []any }

func (n *node) Fetch(_ context.Context, _ string, f Fetch) ([]Message, error) {
	n.asked = append(n.asked, f)
	e := envelope.Envelope{
		ID:          "a",
		Topic:       "t",
		Origin:      "o",
		Time:        time.Unix(0, 0),
		ContentType: "application/json",
		Data:        []byte("[\n1]"),
	}
	return []Message{{&e, held, 2}}, nil
}

func (n *node) Answer(_ context.Context, _ string, a Answer) (int, error) {
	n.asked = append(n.asked, a)
	return len(a.Leases), nil
}

// post sends a request to the inbox handler. It first replaces the word LEASE in the body with a valid lease.
func (n *node) post(path, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	body = strings.ReplaceAll(body, "LEASE", string(held.append(nil, "jobs")))
	admit := func(_ http.ResponseWriter, _ *http.Request, name string) (string, bool) { return name, true }
	NewHandler(n, admit).ServeHTTP(w, httptest.NewRequest(http.MethodPost, Prefix+path, strings.NewReader(body)))
	return w
}

func TestRequestsReachTheNode(t *testing.T) {
	one := []Lease{held}
	for _, c := range []struct {
		verb, body string
		want       any
	}{
		{"fetch", "", Fetch{100, 30 * time.Second, time.Minute}},
		{"fetch/", "\ufeff{\"max\": 5,\r\n \"wait\": 0, \"lease\": null}\r\n", Fetch{5, 0, time.Minute}},
		{"ack", `{"leases": ["LEASE"]}`, Answer{Verb: Ack, Leases: one}},
		{"extend", `{"leases": ["LEASE"], "lease": 90}`, Answer{Verb: Extend, Leases: one, Lease: 90 * time.Second}},
		{
			"nack",
			`{"leases": ["LEASE"], "delay": "0s", "error": "why"}`,
			Answer{Verb: Nack, Leases: one, Delay: new(time.Duration(0)), Error: "why"},
		},
		{"nack", `{"leases": ["LEASE"], "untried": true}`, Answer{Verb: Untried, Leases: one}},
	} {
		var n node
		require.Equal(t, http.StatusOK, n.post("jobs/"+c.verb, c.body).Code, c.body)
		assert.Equal(t, []any{c.want}, n.asked)
	}
}

func TestAFetchGivesAFileSinksFields(t *testing.T) {
	head := `{"messages":[{"lease":"` + string(
		held.append(nil, "jobs"),
	) + `","attempt":2,"id":"a","topic":"t","origin":"o","time":"1970-01-01T00:00:00.000Z",`
	assert.JSONEq(t, head+`"data":[1]}]}`, new(node).post("jobs/fetch", "").Body.String())
	assert.JSONEq(
		t,
		head+`"content_type":"application/json","data_base64":"WwoxXQ=="}]}`,
		new(node).post("jobs/fetch", `{"base64":true}`).Body.String(),
	)
}

func TestABadRequestSaysWhyAndChangesNothing(t *testing.T) {
	for _, c := range [][3]string{
		{"jobs/fetch", `{"max": 0}`, "from 1 to 10000"},
		{"jobs/fetch", `{"max": "5"}`, "must be a whole number, not this string"},
		{"jobs/fetch", `{"wait": "1h"}`, "from 0s to 5m"},
		{"jobs/fetch", `{"lease": "0s"}`, "from 1ms to 12h"},
		{"jobs/fetch", `{"lease": "soon"}`, "is not a duration"},
		{"jobs/fetch", `{"limit": 5}`, "unknown field"},
		{"jobs/fetch", `{} {}`, "goes on after its JSON object"},
		{"jobs/ack", `["LEASE"]`, "not a JSON object"},
		{"jobs/ack", `{}`, "is missing"},
		{"jobs/ack", `{"leases": ["LEASE", "order-1"]}`, "is not a lease of inbox"},
		{"jobs/ack", `{"leases": ["` + strings.Repeat("A", leaseText) + `"]}`, "is not a lease of inbox"},
		{"mail/ack", `{"leases": ["LEASE"]}`, "is not a lease of inbox"},
		{"jobs/nack", `{"leases": ["LEASE"], "untried": true, "dead": true}`, "takes no"},
		{"jobs/ack", strings.Repeat(" ", maxBodyBytes+1), "over the limit"},
		{"jobs/pull", "", "no such path"},
	} {
		var n node
		w := n.post(c[0], c[1])
		assert.Equal(t, 4, w.Code/100, c[2])
		assert.Contains(t, w.Body.String(), c[2])
		assert.Empty(t, n.asked)
	}
}
