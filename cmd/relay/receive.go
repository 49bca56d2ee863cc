package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/client"
	"github.com/relay/relay/transport"
)

// deadStatus is the exit status with which the user's program tells "relay receive" to make the current message a dead
// letter. The value is EX_DATAERR of sysexits.h.
const deadStatus = 65

// receiveOptions are the flags and arguments of "relay receive".
type receiveOptions struct {
	destination, url string
	program          []string
	follow           bool
	lease            time.Duration
	credentials      credentials
}

func (a *app) receiveCommand() *cobra.Command {
	o := receiveOptions{lease: time.Minute}
	cmd := &cobra.Command{
		Use:   "receive [DESTINATION] [-- PROGRAM ARGS...]",
		Short: "Take messages from an inbox",
		Long: `Print an inbox's messages as JSON lines, or run PROGRAM on each, and acknowledge
them. It stops when none is ready. DESTINATION is needed if there are several inboxes.

PROGRAM gets the payload on stdin, and RELAY_MESSAGE_ID, _TOPIC, _ORIGIN, _KEY,
_CONTENT_TYPE and _ATTEMPT in its environment. Exit status 0 acknowledges the
message, 65 makes it a dead letter, and any other has it tried again.`,
		Example: `  relay receive
  relay receive jobs --follow -- ./import.sh --verbose`,
		Args: func(cmd *cobra.Command, args []string) error { return o.check(args, cmd.ArgsLenAtDash()) },
		RunE: func(cmd *cobra.Command, _ []string) error { return a.receive(cmd.Context(), o) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.BoolVarP(&o.follow, "follow", "f", false, "wait for more messages, until interrupted")
	const leaseUsage = "if this process dies, others get its messages after this `DURATION` (default 1m)"
	f.Var((*duration)(&o.lease), "lease", leaseUsage)
	f.Bool("json", false, "accepted as by other commands: the lines are always JSON")
	defaultURL := a.primary.Listen + " or " + a.secondary.Listen + ", whichever has the inbox"
	f.Var((*nonEmpty)(&o.url), "url", "the relay's `URL` (default "+defaultURL+")")
	o.credentials.flags(cmd, "RELAY_INBOX_TOKEN")
	return cmd
}

// check validates the command's arguments, and stores the destination and the program from them in o. dash is the
// number of arguments before "--", or -1 if there is no "--".
func (o *receiveOptions) check(args []string, dash int) error {
	if dash >= 0 {
		o.program = args[dash:]
		args = args[:dash]
		if len(o.program) == 0 {
			return usagef("the PROGRAM after -- is missing")
		}
		if _, err := exec.LookPath(o.program[0]); err != nil {
			return usageError{err}
		}
	}
	switch {
	case len(args) > 1:
		return usagef("give one DESTINATION, and put a program after --, as in: relay receive jobs -- ./import.sh")
	case len(args) == 1:
		o.destination = args[0]
	}
	if o.lease < 100*time.Millisecond {
		return usagef("--lease must be at least 100ms")
	}
	return nil
}

// receive takes messages from an inbox. Without --url it looks for the inbox at this machine's primary, and then at its
// secondary.
func (a *app) receive(ctx context.Context, o receiveOptions) (err error) {
	addresses := []string{o.url}
	if o.url == "" {
		down := func(address string) bool { return !listening(address) }
		addresses = slices.DeleteFunc([]string{a.primary.Listen, a.secondary.Listen}, down)
		if len(addresses) == 0 {
			const format = "nothing listens on %s or %s\nstart relay, or give its address with --url"
			return fmt.Errorf(format, a.primary.Listen, a.secondary.Listen)
		}
	}
	for _, address := range addresses {
		err = a.receiveAt(ctx, address, o)
		if problem, ok := errors.AsType[*transport.Problem](err); !ok || problem.Status != http.StatusNotFound {
			break
		}
	}
	return err
}

func (a *app) receiveAt(interrupted context.Context, address string, o receiveOptions) error {
	e, err := a.endpoint(address, o.credentials)
	if err != nil {
		return err
	}
	defer e.http.CloseIdleConnections()
	c, err := client.New(e.url, client.WithToken(e.token), client.WithHTTPClient(e.http))
	if err != nil {
		return usageError{err}
	}
	defer c.Close()

	options := []client.ReceiveOption{
		client.WithLease(o.lease),
		client.OnRetry(func(err error) { a.notef("Waiting for the relay: %v", err) }),
	}
	if !o.follow {
		options = append(options, client.UntilEmpty())
	}

	ctx, stop := context.WithCancel(interrupted)
	defer stop()
	var line []byte
	// fatal is an error of "relay receive" itself, such as a closed stdout, and not a failure of the user's program.
	// Such an error stops the command, and the current message goes back to the inbox.
	var fatal error
	failed := 0
	err = c.Receive(ctx, o.destination, func(ctx context.Context, d *client.Delivery) (err error) {
		if o.program == nil {
			line = append(d.AppendJSON(line[:0]), '\n')
			_, err = jsonEscaper{a.stdout}.Write(line)
		} else {
			err = a.runProgram(o.program, d)
		}
		exit, ran := errors.AsType[*exec.ExitError](err)
		switch {
		case err == nil || ctx.Err() != nil:
			return err
		case !ran:
			fatal = err
			stop()
			return err
		case exit.ExitCode() == deadStatus:
			err = client.Dead(err)
		}
		failed++
		a.notef("Message %s failed on attempt %d: %v", d.ID, d.Attempt, err)
		return err
	}, options...)

	// The interrupt was a clean stop only if err is exactly the context's cause. An error that wraps the cause means
	// that the outcome of some message, such as its acknowledgement, did not reach the relay.
	stopped := err != nil && err == context.Cause(interrupted) //nolint:errorlint // a wrapped cause must not match
	switch {
	case fatal != nil:
		return fatal
	case stopped:
		if o.follow {
			return nil
		}
		return errInterrupted
	case err == nil && failed > 0:
		return fmt.Errorf("%s of the program failed", counted(failed, "run"))
	}
	return e.explain(err, "--url")
}

// runProgram runs the user's program on one message. After an interrupt, runProgram waits for the program and does not
// kill it, because Ctrl-C in a terminal signals the program too.
func (a *app) runProgram(program []string, d *client.Delivery) error {
	cmd := exec.Command(program[0], program[1:]...)
	cmd.Stdin = bytes.NewReader(d.Data)
	cmd.Stdout = a.stdout
	cmd.Stderr = a.stderr
	// The program may leave a child process running that keeps its stdin open. Do not wait long for that child.
	cmd.WaitDelay = time.Second
	cmd.Env = append(slices.Clone(a.env),
		"RELAY_MESSAGE_ID="+d.ID,
		"RELAY_MESSAGE_TOPIC="+d.Topic,
		"RELAY_MESSAGE_ORIGIN="+d.Origin,
		"RELAY_MESSAGE_KEY="+d.Key,
		"RELAY_MESSAGE_CONTENT_TYPE="+d.ContentType,
		"RELAY_MESSAGE_ATTEMPT="+strconv.Itoa(d.Attempt),
	)
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("%s: %w", program[0], err)
	}
	return nil
}
