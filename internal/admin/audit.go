package admin

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/secure"
)

// A Recorder keeps the audit.
type Recorder interface {
	// Record is called before a request that changes something. The function end is called when the request has run,
	// with the finished entry, and the request is answered only after end has returned.
	Record(begun api.AuditEntry) (end func(finished api.AuditEntry))
}

// askForReceipts is the one action that the audit leaves out. It only asks, and "relay drain" repeats it every two
// seconds.
const askForReceipts = "receipts now"

// maxHeldReply limits the reply to a request that changes something. Only a faulty site can give a reply so large.
const maxHeldReply = 1 << 20

// shownFields are the arguments whose values the audit shows. Any other argument may hold a secret or a part of a
// payload, as an invite's "url" or a filter's "reply" can. So the audit shows only its name.
var shownFields = append(filterKeys("error", "reply"),
	"at", "all", "enabled", "name", "discard", "uses", "expires", "rejoin", "inbound", "topics")

// audited returns a handler that calls next, and records in the audit each request that changes something. Every route
// has this handler, so a new route is in the audit without any code of its own.
func audited(next handler, recorder Recorder) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if r.Method == http.MethodGet || r.Method == http.MethodHead {
			return next(w, r)
		}
		action, arguments := readPath(r)
		fields := peekFields(r)
		if action == askForReceipts || fields["dry_run"] == true {
			return next(w, r)
		}

		entry := api.AuditEntry{Change: api.Change{By: secure.Caller(r.Context()), Action: action}}
		// The details are left out until the node has accepted them: see finish.
		end := recorder.Record(entry)
		entry.Details = detailsOf(fields, r.URL.Query(), arguments)
		held := &heldReply{header: w.Header()}
		err := held.run(next, r, func(err error) { end(finish(entry, held, err)) })
		if err == nil {
			w.WriteHeader(held.statusCode())
			// A failed write means that the client has gone, so there is nobody to report it to.
			_ = write(w, held.body.Bytes())
		}
		return err
	}
}

// readPath returns the name of what a request does, and the arguments in its path. For example,
// "/v1/destinations/billing/retry/now" gives "retry now", with the destination "billing".
func readPath(r *http.Request) (action string, arguments map[string]string) {
	arguments = map[string]string{}
	words := strings.Split(strings.Trim(r.URL.EscapedPath(), "/"), "/")[1:]
	for i := range words {
		words[i], _ = url.PathUnescape(words[i]) // EscapedPath is always valid.
	}
	if len(words) > 4 && words[0] == "sites" { // sites/NAME/admin/v1/…
		arguments["at"] = words[1]
		words = words[4:]
	}
	if len(words) > 2 && words[0] == "destinations" {
		arguments["destination"] = words[1]
		words = words[2:]
	}
	switch {
	case words[0] == "invites" && len(words) == 1:
		return "invite", arguments
	case words[0] == "invites" && r.Method == http.MethodDelete:
		arguments["name"] = words[1]
		return "revoke", arguments
	}
	return fmt.Sprintf("%.40s", strings.Join(words, " ")), arguments
}

// peekFields returns the fields of the JSON object in a request's body, and leaves the body for the handler to read.
func peekFields(r *http.Request) (fields map[string]any) {
	// Errors are ignored here, because the handler meets them again and refuses the request.
	body, _ := io.ReadAll(io.LimitReader(r.Body, maxBody))
	_ = api.DecodeBody(body, &fields)
	r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(body), r.Body))
	return fields
}

// detailsOf returns the arguments of a request that the audit may show, from its body, its query and its path.
func detailsOf(fields map[string]any, query url.Values, path map[string]string) map[string]string {
	const maxFields = 32 // No route takes so many. A request with more is refused.
	details := map[string]string{}
	add := func(key string, value any) {
		key = strings.ToLower(key)
		if !slices.Contains(shownFields, key) {
			value = "(hidden)"
		}
		if key != "as_of" && key != "dry_run" && len(details) < maxFields {
			details[fmt.Sprintf("%.40s", key)] = fmt.Sprintf("%.255s", fmt.Sprint(value))
		}
	}
	for key, value := range fields {
		add(key, value)
	}
	for key, values := range query {
		add(key, values[0])
	}
	for key, value := range path {
		add(key, value)
	}
	return details
}

// finish adds to an entry how its request has ended. err is the handler's error.
func finish(entry api.AuditEntry, held *heldReply, err error) api.AuditEntry {
	status := held.statusCode()
	if err != nil {
		status = statusOf(err)
	}
	partly, changedSome := errors.AsType[partlyDone](err)
	switch {
	case changedSome:
		entry.Outcome = api.OutcomeFailed
		entry.Count = &partly.count
	case status >= http.StatusInternalServerError:
		entry.Outcome = api.OutcomeFailed
	case status >= http.StatusBadRequest && err == nil && entry.Details["at"] != "":
		// The refusal is the site's word, which may be false. So the entry still says which site was asked.
		entry.Outcome = api.OutcomeRefused
		entry.Details = map[string]string{"at": entry.Details["at"]}
	case status >= http.StatusBadRequest:
		// A wrong argument may be a secret that was pasted in the wrong place.
		entry.Outcome = api.OutcomeRefused
		entry.Details = nil
	default:
		entry.Outcome = api.OutcomeDone
		if count := gjson.GetBytes(held.body.Bytes(), "count"); count.Type == gjson.Number {
			entry.Count = new(int(count.Int()))
		}
	}
	return entry
}

// partlyDone is the error of a command that changed some messages before it failed.
type partlyDone struct {
	error
	count int
}

func (p partlyDone) Unwrap() error { return p.error }

// replyResult answers a request with a command's result. If the command has failed, it returns the error instead.
func replyResult(w http.ResponseWriter, result api.Result, err error) error {
	switch {
	case err == nil:
		return reply(w, result)
	case result.Count > 0:
		return partlyDone{err, result.Count}
	}
	return err
}

// A heldReply keeps a reply in memory, until the request's entry in the audit is on disk.
type heldReply struct {
	header http.Header
	status int
	body   bytes.Buffer
	err    error // set if the body was too large
}

// run lets a handler write its reply to h, and returns the handler's error. It calls ended with that error, even if the
// handler panics to abort its reply.
func (h *heldReply) run(next handler, r *http.Request, ended func(error)) error {
	outcome := http.ErrAbortHandler
	defer func() { ended(outcome) }()
	err := next(h, r)
	outcome = cmp.Or(err, h.err)
	return outcome
}

func (h *heldReply) Header() http.Header    { return h.header }
func (h *heldReply) WriteHeader(status int) { h.status = status }
func (h *heldReply) statusCode() int        { return cmp.Or(h.status, http.StatusOK) }

func (h *heldReply) Write(p []byte) (int, error) {
	if h.body.Len()+len(p) > maxHeldReply {
		h.err = fmt.Errorf("the answer is over %d bytes; the change may have been made", maxHeldReply)
		return 0, h.err
	}
	return h.body.Write(p)
}

// audit answers GET /v1/audit.
func (s server) audit(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	by := query.Get("by")
	query.Del("by")
	q, err := parseQuery(query)
	if err != nil {
		return err
	}
	auditQuery := api.AuditQuery{By: by, Since: q.Since, Before: q.Before, Limit: q.Limit, After: q.After}
	page, err := s.backend.Audit(r.Context(), auditQuery)
	if err != nil {
		return err
	}
	page.Entries = list(page.Entries)
	return reply(w, page)
}
