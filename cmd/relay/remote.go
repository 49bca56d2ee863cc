package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/transport"
)

// answerWithin is the time limit for admin calls that a daemon should answer at once, such as a status request. Calls
// that may read a whole backlog have no time limit.
const answerWithin = 15 * time.Second

// A remote is a command's client for the admin API of a running daemon.
type remote struct {
	*admin.Client
	json bool   // whether the user gave --json
	site string // the value of --at; empty if the daemon itself is meant
}

type remoteFunc func(ctx context.Context, r remote, args []string) error

// asRemote makes cmd a client of a running daemon. It adds the flags for the daemon's admin address and credentials,
// and makes cmd call run. Without --admin, the command tries the default address of a primary on this machine, and then
// the default address of a secondary.
func (a *app) asRemote(cmd *cobra.Command, run remoteFunc) *cobra.Command {
	return a.asRemoteAt(a.primary.Admin.Listen, a.secondary.Admin.Listen, cmd, run)
}

// asSecondaryRemote makes cmd a client of a running daemon, as asRemote does. But without --admin, the command tries
// the secondary's default address before the primary's.
func (a *app) asSecondaryRemote(cmd *cobra.Command, run remoteFunc) *cobra.Command {
	return a.asRemoteAt(a.secondary.Admin.Listen, a.primary.Admin.Listen, cmd, run)
}

func (a *app) asRemoteAt(first, second string, cmd *cobra.Command, run remoteFunc) *cobra.Command {
	var (
		address string
		creds   credentials
		r       remote
	)
	cmd.Flags().SortFlags = false
	jsonFlag(cmd, &r.json)
	adminUsage := "the daemon's admin `ADDR` or URL (default " + first + ", else " + second + ")"
	cmd.Flags().Var((*nonEmpty)(&address), "admin", adminUsage)
	cmd.Flags().Var((*nonEmpty)(&r.site), "at", "have head office pass the command to this `SITE`")
	creds.flags(cmd, "RELAY_ADMIN_TOKEN")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case address != "":
		case r.site != "": // only a secondary has sites
			address = a.secondary.Admin.Listen
		default:
			address = a.findDaemon(first, second)
		}
		e, err := a.endpoint(address, creds)
		if err != nil {
			return err
		}
		defer e.http.CloseIdleConnections()
		r.Client = admin.NewClient(e.url, e.token, e.http)
		if r.site != "" {
			r.Client = r.At(r.site)
		}
		return e.explain(plainly(run(cmd.Context(), r, args)), "--admin")
	}
	return cmd
}

// plainly rewrites an error from the admin API for the user. If the daemon explained why it refused the request,
// plainly returns only the explanation, without the HTTP status.
func plainly(err error) error {
	problem, ok := errors.AsType[*transport.Problem](err)
	if !ok {
		return err
	}
	kind, cause, _ := strings.Cut(problem.Detail, ": ")
	switch kind {
	case api.ErrInvalid.Error():
		return usagef("%s", cause)
	case api.ErrNotFound.Error(), api.ErrConflict.Error():
		return errors.New(cause)
	}
	if strings.HasPrefix(problem.Detail, `site "`) { // head office could not pass the request to a site
		return errors.New(problem.Detail)
	}
	if problem.Status == http.StatusNotFound && strings.Contains(problem.Detail, `has no "/v1/sites/`) {
		return errors.New("this head office runs a relay that is too old for --at: upgrade it to 0.3.0 or later")
	}
	if problem.Status == http.StatusNotFound {
		return fmt.Errorf("%w\nthis is not relay's admin API: --admin takes the address in admin.listen", err)
	}
	return err
}

// findDaemon chooses between two admin addresses. It returns the first address, unless a daemon listens only at the
// second. When it returns the second address it prints a warning, because the user may have meant the first daemon, and
// may not know that this daemon is down.
func (a *app) findDaemon(first, second string) string {
	if listening(first) || !listening(second) {
		return first
	}
	a.notef("Nothing listens on %s, so this is for the daemon on %s.", first, second)
	return second
}

func listening(address string) bool {
	conn, err := net.DialTimeout("tcp", address, answerWithin)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// promptly makes a call with the time limit answerWithin. Use it for calls that a working daemon answers at once.
func promptly(ctx context.Context, call func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, answerWithin)
	defer cancel()
	err := call(limited)
	if err != nil && limited.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("the daemon has not answered in %v: its log may say what it is stuck on", answerWithin)
	}
	return err
}

func (r remote) status(ctx context.Context) (s api.Status, err error) {
	err = promptly(ctx, func(ctx context.Context) error {
		s, err = r.Status(ctx)
		return err
	})
	return s, err
}

// command makes an admin request that returns no data, with the time limit answerWithin. On success it prints the text
// in the argument "did", or {"ok":true} with --json.
func (a *app) command(ctx context.Context, r remote, did string, call func(context.Context) error) error {
	if err := promptly(ctx, call); err != nil {
		return err
	}
	return a.report(r.json, map[string]bool{"ok": true}, did)
}

// sleep waits for d and returns true. It returns false as soon as ctx ends.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
