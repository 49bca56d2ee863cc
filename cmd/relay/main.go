// Relay gets messages across links that fail. This command runs its daemons and controls them.
//
// The exit status is 0 for success, 1 for a failure, and 2 for a wrong command line or config. Results go to stdout.
// Logs, progress and advice go to stderr.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/node"
)

func main() {
	tuneRuntime()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	a := app{
		stdin:     os.Stdin,
		stdout:    os.Stdout,
		stderr:    os.Stderr,
		env:       os.Environ(),
		primary:   config.Default(config.Primary),
		secondary: config.Default(config.Secondary),
	}
	code := a.run(ctx, os.Args[1:])
	stop()
	os.Exit(code)
}

// An app is one run of the relay command. The process's standard streams and environment are fields, so that tests can
// replace them.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	env            []string
	// primary and secondary are the default configs of the two roles. If the user gives no address, a command looks for
	// a daemon at the addresses in these configs.
	primary, secondary *config.Config

	logs *logQueue // the non-blocking queue in front of stderr; nil unless the command runs a node
}

// run carries out a command line, and returns the exit status.
func (a *app) run(ctx context.Context, args []string) int {
	root := a.rootCommand()
	parsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		parsed = true
		_, own, _ := root.Find(args) // This has succeeded before.
		return refuseRepeats(cmd, own)
	}
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if a.logs != nil {
		defer a.logs.Close()
	}
	if err == nil {
		return 0
	}

	for line := range strings.Lines(strings.TrimSpace(err.Error())) {
		fmt.Fprintln(a.stderr, "relay:", escape(strings.TrimSpace(line)))
	}
	if _, wrong := errors.AsType[usageError](err); wrong || !parsed {
		fmt.Fprintf(a.stderr, "See '%s --help'.\n", cmd.CommandPath())
		return 2
	}
	if _, wrong := errors.AsType[configError](err); wrong || errors.Is(err, node.ErrConfig) {
		return 2
	}
	return 1
}

func (a *app) rootCommand() *cobra.Command {
	root := parent("relay", "Get messages across links that fail")
	root.Long = `relay gets messages across links that fail.

A primary takes messages from your programs, syncs them to disk, and forwards
them when it can. A secondary drops repeats and delivers to your application.`
	root.Example = `  relay dev                                    try it, with nothing to set up
  relay secondary --sink https://app/hook      at the far site
  relay primary --to http://127.0.0.1:7080     beside your programs
  relay send orders '{"total": 12}'
  relay status`
	root.Version = buildVersion()
	root.SilenceErrors = true
	root.SilenceUsage = true
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Run", a.devCommand(), a.primaryCommand(), a.secondaryCommand())
	group("Send and look", a.sendCommand(), a.receiveCommand(), a.statusCommand(), a.sitesCommand(),
		a.messagesCommand(), a.auditCommand(), a.drainCommand())
	group("Control", a.retryCommand(), a.pauseCommand(), a.resumeCommand(), a.reloadCommand(),
		a.deadCommand(), a.replayCommand(), a.resendCommand(), a.discardCommand())
	group("Set up", a.inviteCommand(), a.invitesCommand(), a.revokeCommand(), a.forgetCommand(), a.configCommand(),
		a.schemaCommand(), a.verifyCommand())

	root.AddCommand(a.versionCommand())
	// Like every other group of commands, "relay completion" fails if its subcommand is missing or misspelt.
	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Args = cobra.ArbitraryArgs
	completion.RunE = needsChild
	return root
}

// getenv returns a variable of the app's environment.
func (a *app) getenv(name string) string {
	for _, entry := range a.env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}
