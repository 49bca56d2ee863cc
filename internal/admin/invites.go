package admin

import (
	"net/http"

	"github.com/relay/relay/internal/api"
)

func (s server) invite(w http.ResponseWriter, r *http.Request) error {
	var body api.InviteRequest
	if err := readBody(w, r, &body); err != nil {
		return err
	}
	if body.Name == "" {
		return invalid(`"name" is missing: it is the origin that the invite may send as`)
	}
	invite, err := s.backend.Invite(r.Context(), body)
	if err != nil {
		return err
	}
	return reply(w, invite)
}

func (s server) invites(w http.ResponseWriter, r *http.Request) error {
	tokens, err := s.backend.Invites(r.Context())
	if err != nil {
		return err
	}
	return reply(w, api.Invites{Invites: list(tokens)})
}

func (s server) revoke(r *http.Request) error {
	query := r.URL.Query()
	// An empty id is probably a script's unset variable. It must not revoke all of the name's tokens.
	if query.Has("id") && query.Get("id") == "" {
		return invalid(`"id" is empty: give a token's id, or leave it out to revoke all of the name's tokens`)
	}
	return s.backend.Revoke(r.Context(), r.PathValue("name"), query.Get("id"))
}
