package admin

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
)

var _ Backend = (*Client)(nil)

// A fake is a Backend that has a status and some messages, and records each change that it is asked to make.
type fake struct {
	tokens []api.Token

	mu       sync.Mutex
	status   api.Status
	messages []api.Message
	sites    []api.Site
	audit    []api.AuditEntry // newest first
	pageSize int              // the size of a page of search results; zero means the query's limit
	before   func() error     // if set, runs before each call; if it returns an error, the call fails
	warning  string           // the warning that each result carries
	calls    [][]any
	queries  []api.Query
}

func (f *fake) with(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *fake) run(do func()) (err error) {
	f.with(func() {
		if f.before != nil {
			err = f.before()
		}
		if err == nil {
			do()
		}
	})
	return err
}

func (f *fake) note(call ...any) error {
	return f.run(func() { f.calls = append(f.calls, call) })
}

// take returns the recorded calls, and clears the record.
func (f *fake) take() (calls [][]any) {
	f.with(func() {
		calls = f.calls
		f.calls = nil
	})
	return calls
}

func fits(f api.Filter, m api.Message) bool {
	is := func(want, got string) bool { return want == "" || want == got }
	return is(f.Ref, m.Ref) && is(f.ID, m.ID) && is(f.State, m.State) &&
		is(f.Destination, m.Destination) && is(f.Topic, m.Topic) &&
		is(f.Origin, m.Origin) && is(f.Site, m.Site) && is(f.Reply, m.Reply) &&
		!m.Time.Before(f.Since)
}

func (f *fake) Status(context.Context) (st api.Status, err error) {
	err = f.run(func() {
		st = f.status
		st.Destinations = slices.Clone(st.Destinations)
		for _, m := range f.messages {
			if m.State == api.Dead {
				st.Dead++
			}
		}
	})
	return st, err
}

func (f *fake) Search(_ context.Context, q api.Query) (page api.Page, err error) {
	err = f.run(func() {
		f.queries = append(f.queries, q)
		if f.pageSize > 0 {
			q.Limit = f.pageSize
		}
		start, _ := strconv.Atoi(q.After)
		for i := start; i < len(f.messages); i++ {
			// As in a real node, the search for one page looks at a limited number of messages. So a page can be empty
			// although later messages match.
			if i == start+q.Limit {
				page.Next = strconv.Itoa(i)
				return
			}
			if fits(q.Filter, f.messages[i]) {
				page.Messages = append(page.Messages, f.messages[i])
			}
		}
	})
	return page, err
}

func (f *fake) SetRetry(_ context.Context, enabled bool) error {
	f.with(func() { f.status.Retry.Enabled = enabled })
	return f.note("SetRetry", enabled)
}

// at calls a function that changes the status of the named destination.
func (f *fake) at(name string, change func(*api.Destination)) {
	f.with(func() {
		for i := range f.status.Destinations {
			if d := &f.status.Destinations[i]; d.Name == name {
				change(d)
			}
		}
	})
}

func (f *fake) SetRetryAt(_ context.Context, name string, enabled bool) error {
	f.at(name, func(d *api.Destination) { d.RetryEnabled = enabled })
	return f.note("SetRetryAt", name, enabled)
}

func (f *fake) RetryNowAt(_ context.Context, name string) error { return f.note("RetryNowAt", name) }

func (f *fake) SetPaused(_ context.Context, name string, paused bool) error {
	f.at(name, func(d *api.Destination) { d.State = map[bool]string{true: "paused", false: "ready"}[paused] })
	return f.note("SetPaused", name, paused)
}

func (f *fake) remove(method string, s api.Selection) (api.Result, error) {
	result := api.Result{DryRun: s.DryRun}
	err := f.note(method, s)
	f.with(func() {
		// In this fake, the token of a dry run (as_of) is the list of the records that the dry run counted.
		var refs []string
		for i, m := range f.messages {
			if m.State == api.Dead && fits(s.Filter, m) &&
				(s.AsOf == "" || slices.Contains(strings.Fields(s.AsOf), m.Ref)) {
				refs = append(refs, m.Ref)
				if !s.DryRun && method == "ReplayDead" {
					f.messages[i].State = api.Delivered
				}
			}
		}
		f.messages = slices.DeleteFunc(f.messages, func(m api.Message) bool {
			return !s.DryRun && m.State == api.Dead && slices.Contains(refs, m.Ref)
		})
		result.Count = len(refs)
		result.Warning = f.warning
		if s.DryRun {
			result.AsOf = strings.Join(refs, " ")
		}
	})
	return result, err
}

func (f *fake) RetryNow(context.Context) error                  { return f.note("RetryNow") }
func (f *fake) Reload(context.Context) error                    { return f.note("Reload") }
func (f *fake) Revoke(_ context.Context, name, id string) error { return f.note("Revoke", name, id) }

func (f *fake) StopAccepting(context.Context) error { return f.note("StopAccepting") }

func (f *fake) AskForReceipts(context.Context) error { return f.note("AskForReceipts") }

func (f *fake) Resend(_ context.Context, destination string) (api.Result, error) {
	return api.Result{}, f.note("Resend", destination)
}

func (f *fake) Sites(context.Context) (sites []api.Site, err error) {
	err = f.run(func() { sites = slices.Clone(f.sites) })
	return sites, err
}

func (f *fake) Forget(_ context.Context, name string, discard bool) (api.Result, error) {
	f.with(func() { f.sites = slices.DeleteFunc(f.sites, func(s api.Site) bool { return s.Name == name }) })
	return api.Result{}, f.note("Forget", name, discard)
}

func (f *fake) Invite(_ context.Context, r api.InviteRequest) (api.Invite, error) {
	return api.Invite{Name: r.Name, URL: r.URL + "#sha256=pin"}, f.note("Invite", r)
}

func (f *fake) Invites(context.Context) ([]api.Token, error) { return f.tokens, nil }

func (f *fake) ReplayDead(_ context.Context, s api.Selection) (api.Result, error) {
	return f.remove("ReplayDead", s)
}

func (f *fake) DiscardDead(_ context.Context, s api.Selection) (api.Result, error) {
	return f.remove("DiscardDead", s)
}

func (f *fake) AddDead(_ context.Context, s api.Selection) (api.Result, error) {
	return f.remove("AddDead", s)
}

func (f *fake) Replay(_ context.Context, s api.Selection) (api.Result, error) {
	return f.remove("Replay", s)
}

func (f *fake) Discard(_ context.Context, s api.Selection) (api.Result, error) {
	return f.remove("Discard", s)
}

func noon() time.Time { return time.Date(2026, 3, 6, 12, 0, 0, 0, time.UTC) }

func deadLetter(id, contentType, data string) api.Message {
	e := &envelope.Envelope{
		ID:          id,
		Topic:       "orders.paid",
		Origin:      "store-12",
		Time:        noon(),
		ContentType: contentType,
		Data:        []byte(data),
	}
	return api.Message{
		Ref:         fmt.Sprintf("r%x", crc32.ChecksumIEEE([]byte(id+data))),
		Node:        "n1",
		ID:          id,
		Topic:       e.Topic,
		Origin:      e.Origin,
		Time:        e.Time,
		Bytes:       len(data),
		Envelope:    e,
		Destination: "billing",
		State:       api.Dead,
		Reason:      api.Refused,
		LastError:   "422 Unprocessable Entity",
		Attempts:    2,
	}
}

func deadLetters(n int) (messages []api.Message) {
	for i := range n {
		messages = append(messages, deadLetter(fmt.Sprint("order-", i), "application/json", fmt.Sprintf(`{"n":%d}`, i)))
	}
	return messages
}

// A site, in these tests, is a client of a test server. The server serves the admin API of a fake node on a real
// socket.
type site struct {
	*Client
	t *testing.T
}

func serve(t *testing.T, f *fake) site {
	metrics := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "relay_up 1") })
	server := httptest.NewServer(NewHandler(f, metrics))
	t.Cleanup(server.Close)
	return site{NewClient(server.Listener.Addr().String(), "", server.Client()), t}
}

// curl sends a request such as "PUT /v1/retry". It uses the Content-Type that "curl -d" sends.
func (s site) curl(request, body string) (*http.Response, string) {
	s.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.base+path, strings.NewReader(body))
	require.NoError(s.t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	resp, err := s.http.Do(req)
	require.NoError(s.t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(s.t, err)
	return resp, string(text)
}
