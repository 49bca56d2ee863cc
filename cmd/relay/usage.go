package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// A usageError is a wrong command line, and a configError is a wrong config. Both make the process exit with 2.
type (
	usageError  struct{ error }
	configError struct{ error }
)

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// takes returns a function that checks a command's number of arguments against a minimum and a maximum. Its errors
// never quote an argument, because a misplaced URL may contain a token. The function also refuses an empty first
// argument. An unset shell variable gives such an argument, and a command such as "relay pause" would take it to mean
// all destinations.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) < least:
			return usagef("an argument is missing: %s", cmd.UseLine())
		case len(args) > most && (slices.Contains(args, "true") || slices.Contains(args, "false")):
			return usagef("a switch takes its value after an equals sign, as in --retry=false")
		case len(args) > most:
			return usagef("too many arguments: %s", cmd.UseLine())
		case len(args) > 0 && args[0] == "":
			return usagef("an argument is empty: %s", cmd.UseLine())
		}
		return nil
	}
}

// parent returns a command that only groups subcommands, such as "relay dead".
func parent(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:                        name,
		Short:                      short,
		Args:                       cobra.ArbitraryArgs,
		RunE:                       needsChild,
		SuggestionsMinimumDistance: 2,
		// Unknown flags are ignored, so that the error is about the misspelt subcommand and not about its flags.
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
	}
	cmd.AddCommand(children...)
	return cmd
}

// needsChild returns a usage error for a missing or misspelt subcommand. Without this check, cobra would exit with 0.
func needsChild(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		cmd.PrintErr(cmd.UsageString(), "\n")
		return usagef("a command is missing")
	}
	if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
		return usagef("unknown command %.12q: did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return usagef("unknown command %.12q", args[0])
}
