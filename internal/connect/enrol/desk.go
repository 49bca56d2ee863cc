// Package enrol lets a site trade a fleet invite for a token of its own.
//
// The site makes the token, syncs it to its [Keyring], and sends only the token's hash to head office's [Desk]:
//
//	POST /v1/enrol
//	Authorization: Bearer INVITE
//
//	{"name": "store-12", "hash": "SHA-256 OF THE TOKEN, IN HEX"}
//
// The answer is 204 once the token works, also if it did before. So a crash at either end does no harm: the site asks
// again. A refusal is a 403 that says what to do, or a 410 if the site must make a new token.
package enrol

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/group"
	"github.com/relay/relay/internal/connect/invite"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/transport"
)

// Path is where a site enrols, on head office's `listen`.
const Path = "/v1/enrol"

const maxRequestBytes = 4 << 10

// An Office is the node at which sites enrol.
type Office interface {
	// FetchInvites gets the changes that other members of the group have made, if it can.
	FetchInvites(context.Context)
	// ChangeInvites changes the invites, and returns once the change is synced and in force.
	ChangeInvites(context.Context, func(*invite.Book) error) error
	// NameInUse reports whether the node knows a name from elsewhere than its invites.
	NameInUse(name string) bool
}

// A Desk answers the sites that ask to enrol.
type Desk struct {
	office  Office
	invites *secure.Invites
	log     *slog.Logger
	queue   *group.Queue[*applicant] // lets the sites that ask at the same time share one write of the invites
}

type applicant struct {
	invite.Application
	err error
}

// NewDesk returns the desk of an office that has these invites.
func NewDesk(office Office, invites *secure.Invites, log *slog.Logger) *Desk {
	d := &Desk{office: office, invites: invites, log: log}
	d.queue = group.New(d.enrolTogether)
	return d
}

// Wrap returns a handler that answers requests to enrol, and passes the others to next. It checks the invite itself, so
// it goes outside the listener's guard.
func (d *Desk) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == Path && r.Method == http.MethodPost {
			d.serve(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func (d *Desk) serve(w http.ResponseWriter, r *http.Request) {
	var a invite.Application
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxRequestBytes))
	if err != nil || api.DecodeBody(body, &a) != nil || !a.Valid() {
		const want = `want {"name": NAME, "hash": HASH}, with the SHA-256 of the site's token in lower-case hex`
		transport.WriteProblem(w, http.StatusBadRequest, want)
		return
	}
	a.Invite = invite.Hash(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))

	err = d.enrol(a)
	refusal, refused := errors.AsType[*invite.Refusal](err)
	switch {
	case err == nil:
		d.invites.Refusals.Resolve(a.Name)
		w.WriteHeader(http.StatusNoContent)
	case !refused:
		// The cause may name a path or a host, and the caller may be anybody. Head office's log has the cause.
		transport.WriteProblem(w, http.StatusServiceUnavailable,
			"head office cannot use its invites now; its status and its log say why")
	case refusal.Reason == invite.Stale:
		transport.WriteProblem(w, http.StatusGone, refusal.Advice)
	default:
		d.invites.Refused(refusal)
		transport.WriteProblem(w, http.StatusForbidden, refusal.Advice)
	}
}

func (d *Desk) enrol(a invite.Application) error {
	book, err := d.invites.Book()
	if err != nil || book.Enrolled(a) {
		return err
	}
	waiting := &applicant{Application: a}
	if err := d.queue.Do(waiting); err != nil {
		return err
	}
	return waiting.err
}

// enrolTogether gives each applicant its answer. It writes the invites at most once, and only if it admits somebody.
func (d *Desk) enrolTogether(applicants []*applicant) error {
	ctx := context.Background() // the work is shared, so it goes on if one site hangs up
	d.office.FetchInvites(ctx)
	book, err := d.invites.Book()
	if err != nil {
		return err
	}
	for _, a := range applicants {
		a.InUse = d.office.NameInUse(a.Name)
		a.err = book.Check(a.Application, time.Now())
	}
	if !slices.ContainsFunc(applicants, func(a *applicant) bool { return a.err == nil }) {
		return nil
	}

	err = d.office.ChangeInvites(ctx, func(book *invite.Book) error {
		for _, a := range applicants {
			a.err = book.Enrol(a.Application, time.Now())
		}
		return nil
	})
	if err != nil {
		d.log.Error("cannot enrol a site", "site", applicants[0].Name, "error", err)
		return err
	}
	for _, a := range applicants {
		if a.err == nil {
			d.log.Info("enrolled a site", "site", a.Name)
			d.invites.Usage.Note(invite.ID(a.Invite))
		}
	}
	return nil
}
