package transport

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// A Node wraps these errors to choose the HTTP status of the answer.
var (
	ErrUnavailable = errors.New("unavailable")                    // gives HTTP 503, like any unlisted error
	ErrUnrouted    = errors.New("no destination takes the topic") // gives HTTP 422
	ErrNoSite      = errors.New("no such site")                   // gives HTTP 422
	ErrTooLarge    = errors.New("too large")                      // gives HTTP 413
	ErrInvalid     = errors.New("invalid")                        // gives HTTP 400
)

// A refusal is an error that the handler itself has found, with the HTTP status to answer.
type refusal struct {
	status int
	error
}

func statusOf(err error) int {
	if r, ok := errors.AsType[refusal](err); ok {
		return r.status
	}
	switch {
	case errors.Is(err, ErrUnrouted), errors.Is(err, ErrNoSite):
		return http.StatusUnprocessableEntity
	case errors.Is(err, ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, ErrNoMessage):
		return http.StatusNotFound
	case errors.Is(err, ErrInvalid):
		return http.StatusBadRequest
	}
	return http.StatusServiceUnavailable
}

// A Problem is the JSON body of an error answer, as RFC 9457 defines it.
type Problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

func (p *Problem) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("%d %s", p.Status, p.Title))
	if p.Detail == "" {
		return text
	}
	return text + ": " + p.Detail
}

const (
	problemType   = "application/problem+json"
	maxReplyBytes = 64 << 10
	maxRetryAfter = time.Hour
)

// WriteProblem answers with a Problem. A 503 gets "Retry-After: 1", unless that header is already set.
func WriteProblem(w http.ResponseWriter, status int, detail string) {
	body, _ := json.Marshal(Problem{http.StatusText(status), status, detail})
	h := w.Header()
	h.Set("Content-Type", problemType)
	h.Set("Content-Length", strconv.Itoa(len(body)+1))
	h.Set("X-Content-Type-Options", "nosniff")
	if status == http.StatusServiceUnavailable && h.Get("Retry-After") == "" {
		h.Set("Retry-After", "1")
	}
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n'))
}

// ReadProblem turns an error answer, or any other unexpected answer, into a Problem whose text is one line that is safe
// to print. The server need not be a relay. The caller closes the body.
func ReadProblem(resp *http.Response) *Problem {
	// Ignore a failed read of the body, and use the part that has arrived.
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes))
	return problemOf(resp, body)
}

func problemOf(resp *http.Response, body []byte) *Problem {
	text := string(body)
	var theirs struct{ Detail string }
	isProblem := json.Unmarshal(body, &theirs) == nil && theirs.Detail != ""
	if isProblem {
		text = theirs.Detail
	}
	if resp.Request != nil { // hide the request's token, because some servers echo the request
		if _, token, _ := strings.Cut(resp.Request.Header.Get("Authorization"), " "); token != "" {
			text = redact(text, token)
		}
	}

	p := &Problem{Title: http.StatusText(resp.StatusCode), Status: resp.StatusCode}
	if to, err := resp.Location(); err == nil && resp.StatusCode/100 == 3 {
		p.Detail = fmt.Sprintf("a redirect to %q, which relay does not follow", oneLine(to.Host, 120))
	} else if isProblem {
		p.Detail = oneLine(text, 2000)
	} else {
		text = oneLine(text, 120)
		if text != "" {
			p.Detail = strconv.Quote(text)
		}
	}
	return p
}

// redact hides a token, unless it is so short that it would match ordinary words.
func redact(text, token string) string {
	if len(token) < 6 {
		return text
	}
	return strings.ReplaceAll(text, token, "[token]")
}

// oneLine returns at most the given number of runes of an untrusted text. Each sequence of spaces and invisible
// characters becomes one space.
func oneLine(text string, runes int) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	line := []rune(strings.Join(words, " "))
	if len(line) > runes {
		line = append(line[:runes], '…')
	}
	return string(line)
}

// RetryAfter returns the wait that an answer's Retry-After header asks for, up to an hour. It returns zero if there is
// no such header.
func RetryAfter(h http.Header, now time.Time) time.Duration {
	value := h.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	if theirs, err := http.ParseTime(h.Get("Date")); err == nil {
		// Compare with the server's own time, because its clock may differ from this machine's.
		now = theirs
	}
	return min(max(at.Sub(now), 0), maxRetryAfter)
}
