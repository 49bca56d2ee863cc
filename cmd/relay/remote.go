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

// answerWithin bounds the calls whose work does not grow with a backlog.
const answerWithin = 15 * time.Second

// A remote is a running daemon, as a command sees it.
type remote struct {
	*admin.Client
	json bool // the user asked for JSON
}

type remoteFunc func(ctx context.Context, r remote, args []string) error

// asRemote gives cmd the flags that find a daemon, and makes it call run. With no --admin it looks
// for this machine's primary, then for its secondary.
func (a *app) asRemote(cmd *cobra.Command, run remoteFunc) *cobra.Command {
	return a.asRemoteAt(a.primary.Admin.Listen, a.secondary.Admin.Listen, cmd, run)
}

func (a *app) asRemoteAt(first, second string, cmd *cobra.Command, run remoteFunc) *cobra.Command {
	var (
		address string
		creds   credentials
		r       remote
	)
	cmd.Flags().SortFlags = false
	jsonFlag(cmd, &r.json)
	cmd.Flags().
		Var((*nonEmpty)(&address), "admin", "the daemon's admin `ADDR` or URL (default "+first+", else "+second+")")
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

// plainly drops the HTTP from a refusal that the daemon has put in its own words.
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

// findDaemon says so when it falls back: the first may only be down, and the user may mean that one.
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

// promptly makes a call that a daemon answers at once, unless it is frozen.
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

// command makes a call that has no result, and then says what it did.
func (a *app) command(ctx context.Context, r remote, did string, call func(context.Context) error) error {
	if err := promptly(ctx, call); err != nil {
		return err
	}
	return a.report(r.json, map[string]bool{"ok": true}, did)
}

// sleep waits for d, and reports whether ctx outlasted it.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
