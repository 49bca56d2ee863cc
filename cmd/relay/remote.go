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

// answerWithin is the time limit for quick calls to a daemon. Calls that may read a whole backlog have no limit.
const answerWithin = 15 * time.Second

// A remote is a command's client for the admin API of a running daemon.
type remote struct {
	*admin.Client
	json bool // whether the user gave --json
}

type remoteFunc func(ctx context.Context, r remote, args []string) error

// asRemote gives cmd the flags that find a daemon, and makes it call run. Without --admin it looks for this machine's
// primary, and then for its secondary.
func (a *app) asRemote(cmd *cobra.Command, run remoteFunc) *cobra.Command {
	return a.asRemoteAt(a.primary.Admin.Listen, a.secondary.Admin.Listen, cmd, run)
}

// asSecondaryRemote is asRemote for a command that is meant for a secondary, so it looks for the secondary first.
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
	creds.flags(cmd, "RELAY_ADMIN_TOKEN")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if address == "" {
			address = a.findDaemon(first, second)
		}
		e, err := a.endpoint(address, creds)
		if err != nil {
			return err
		}
		defer e.http.CloseIdleConnections()
		r.Client = admin.NewClient(e.url, e.token, e.http)
		return e.explain(plainly(run(cmd.Context(), r, args)), "--admin")
	}
	return cmd
}

// plainly removes the HTTP status from a refusal that the daemon has explained, and leaves only the explanation.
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
	if problem.Status == http.StatusNotFound {
		return fmt.Errorf("%w\nthis is not relay's admin API: --admin takes the address in admin.listen", err)
	}
	return err
}

// findDaemon returns the first address, unless only the second has a listener. It then warns the user, who may have
// meant the first daemon and not know that it is down.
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

// command makes a quick call that has no result. On success it prints did, or {"ok":true} with --json.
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
