package admin

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/internal/api"
)

const (
	maxBody      = 64 << 10
	defaultLimit = 100
	maxLimit     = 1000
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", api.ErrInvalid, fmt.Sprintf(format, args...))
}

// checkQuery returns an error if raw, the query part of a URL, is malformed, repeats a key, or has a key that is not
// among the allowed keys.
func checkQuery(raw string, keys []string) error {
	values, err := url.ParseQuery(raw)
	if err != nil {
		return invalid("the query is malformed: %v", err)
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		switch {
		case len(keys) == 0:
			return invalid("unknown query key %.40q: this endpoint takes none", key)
		case !slices.Contains(keys, key):
			return invalid("unknown query key %.40q: use %s", key, strings.Join(keys, ", "))
		case len(values[key]) > 1:
			return invalid("the query gives %q more than once", key)
		}
	}
	return nil
}

// readQuery reads a URL's query, after checkQuery has accepted it. A key with an empty value is ignored, because a web
// form sends its empty fields too.
func readQuery(r *http.Request) (api.Query, error) { return parseQuery(r.URL.Query()) }

func parseQuery(query url.Values) (api.Query, error) {
	q := api.Query{Limit: defaultLimit}
	now := time.Now()
	for key, values := range query {
		if values[0] == "" {
			continue
		}
		if err := setQuery(&q, key, values[0], now); err != nil {
			return q, err
		}
	}
	return q, checkFilter(q.Filter)
}

func setQuery(q *api.Query, key, value string, now time.Time) (err error) {
	switch key {
	case "after":
		q.After = value
	case "limit":
		q.Limit, err = strconv.Atoi(value)
		if err != nil || q.Limit < 1 || q.Limit > maxLimit {
			return invalid("limit %.40q is not a number from 1 to %d", value, maxLimit)
		}
	case "details":
		q.Details, err = strconv.ParseBool(value)
		if err != nil {
			return invalid("details %.40q is not true or false", value)
		}
	default:
		return setFilter(&q.Filter, key, value, now)
	}
	return nil
}

// readSelection reads from a request's body which messages to act on. It refuses a field with an empty value. Such a
// value usually comes from an unset variable in a script, and ignoring the field could select every message.
func readSelection(w http.ResponseWriter, r *http.Request) (api.Selection, error) {
	var sel api.Selection
	var fields map[string]any
	if err := readBody(w, r, &fields); err != nil {
		return sel, err
	}
	now := time.Now()
	flags := map[string]*bool{"all": &sel.All, "dry_run": &sel.DryRun}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		text, _ := fields[key].(string)
		on, isBool := fields[key].(bool)
		switch flag := flags[key]; {
		case flag != nil && isBool:
			*flag = on
		case flag != nil:
			return sel, invalid("%q must be true or false", key)
		case key != "as_of" && !slices.Contains(filterKeys(), key):
			known := strings.Join(filterKeys(), ", ")
			return sel, invalid("unknown field %.40q: use %s, all, dry_run, as_of", key, known)
		case text == "":
			return sel, invalid("%q must be a string that is not empty", key)
		case key == "as_of":
			sel.AsOf = text
		default:
			if err := setFilter(&sel.Filter, key, text, now); err != nil {
				return sel, err
			}
		}
	}
	if !sel.All && sel.Filter == (api.Filter{}) {
		return sel, invalid(`nothing is selected: give a filter, such as {"id": "…"}, or {"all": true}`)
	}
	return sel, checkFilter(sel.Filter)
}

// readBody decodes a request's body, which must be one JSON object, into v. It ignores the Content-Type header. An
// empty body leaves v unchanged.
func readBody(w http.ResponseWriter, r *http.Request, v any) error {
	body, err := readBytes(w, r)
	if err != nil {
		return err
	}
	if err := api.DecodeBody(body, v); err != nil {
		return invalid("%v", err)
	}
	return nil
}

func readBytes(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		return nil, fmt.Errorf("%w: reading a body of at most %d bytes: %w", api.ErrInvalid, maxBody, err)
	}
	return body, nil
}
