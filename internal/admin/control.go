package admin

import (
	"context"
	"net/http"
	"slices"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/secure"
)

// A server handles the requests of the admin API. Its methods are the handlers, and they call backend.
type server struct{ backend Backend }

// done is the reply of an operation that has no result: {"ok":true}.
type done struct {
	OK bool `json:"ok"`
}

func (s server) status(w http.ResponseWriter, r *http.Request) error {
	status, err := s.backend.Status(r.Context())
	if err != nil {
		return err
	}
	status.Destinations = list(status.Destinations)
	byName := func(a, b api.Origin) int { return api.Naturally(a.Name, b.Name) }
	status.Origins = list(slices.SortedFunc(slices.Values(status.Origins), byName))
	status.ReadOnly = secure.ReadOnly(r.Context())
	status.Warnings = list(status.Warnings)
	return reply(w, status)
}

func (s server) sites(w http.ResponseWriter, r *http.Request) error {
	sites, err := s.backend.Sites(r.Context())
	if err != nil {
		return err
	}
	return reply(w, api.Sites{Sites: list(sites)})
}

// list replaces a nil slice with an empty slice, so that JSON has [] and not null.
func list[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

func (s server) setRetry(w http.ResponseWriter, r *http.Request) error {
	var body struct {
		Enabled *bool `json:"enabled"`
	}
	if err := readBody(w, r, &body); err != nil {
		return err
	}
	if body.Enabled == nil {
		return invalid(`"enabled" is missing: send {"enabled": true} or {"enabled": false}`)
	}
	var err error
	if name := r.PathValue("name"); name != "" {
		err = s.backend.SetRetryAt(r.Context(), name, *body.Enabled)
	} else {
		err = s.backend.SetRetry(r.Context(), *body.Enabled)
	}
	if err != nil {
		return err
	}
	return reply(w, api.Retry{Enabled: *body.Enabled})
}

func (s server) setPaused(paused bool) handler {
	return command(func(r *http.Request) error {
		return s.backend.SetPaused(r.Context(), r.PathValue("name"), paused)
	})
}

// discard drops undelivered messages of one destination. Besides the destination, the selection must have another
// filter field, or "all". Otherwise a request that left out a field such as "before" by mistake would drop the whole
// backlog.
func (s server) discard(ctx context.Context, sel api.Selection) (api.Result, error) {
	switch {
	case sel.Destination == "":
		return api.Result{}, invalid(`"destination" is missing: a discard is for one destination`)
	case !sel.All && sel.Filter == (api.Filter{Destination: sel.Destination}):
		return api.Result{}, invalid(`besides the destination, give a filter such as "before", or "all"`)
	}
	return s.backend.Discard(ctx, sel)
}

func (s server) resend(w http.ResponseWriter, r *http.Request) error {
	if err := readBody(w, r, &struct{}{}); err != nil {
		return err
	}
	result, err := s.backend.Resend(r.Context(), r.PathValue("name"))
	return replyResult(w, result, err)
}

type forgetRequest struct {
	Name    string `json:"name"`
	Discard bool   `json:"discard,omitempty"`
}

func (s server) forget(w http.ResponseWriter, r *http.Request) error {
	var body forgetRequest
	if err := readBody(w, r, &body); err != nil {
		return err
	}
	if body.Name == "" {
		return invalid(`"name" is missing: it is the site or the origin to retire`)
	}
	result, err := s.backend.Forget(r.Context(), body.Name, body.Discard)
	return replyResult(w, result, err)
}

// command returns the handler for an operation that takes no body and has no result.
func command(do func(*http.Request) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if err := readBody(w, r, &struct{}{}); err != nil {
			return err
		}
		if err := do(r); err != nil {
			return err
		}
		return reply(w, done{OK: true})
	}
}

// selecting returns the handler for an operation on the messages that the request's body selects.
func selecting(do func(context.Context, api.Selection) (api.Result, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		sel, err := readSelection(w, r)
		if err != nil {
			return err
		}
		result, err := do(r.Context(), sel)
		return replyResult(w, result, err)
	}
}
