package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/envelope"
)

// A usageError is a wrong call, and a configError a wrong config. Both exit with 2.
type (
	usageError  struct{ error }
	configError struct{ error }
)

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// takes accepts from least to most arguments. Its errors repeat none of them, since a misplaced
// URL may hold a token. The first must not be empty: an unset shell variable would mean "all".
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

// parent returns a command that only holds others.
func parent(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs, RunE: needsChild, SuggestionsMinimumDistance: 2,
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true}, // a misspelt command matters more
	}
	cmd.AddCommand(children...)
	return cmd
}

// needsChild runs in place of a missing or misspelt command, for which cobra would exit with 0.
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

// A nonEmpty is a text flag for which "", as from an unset shell variable, must not pass for absent.
type nonEmpty string

func (n *nonEmpty) String() string { return string(*n) }
func (*nonEmpty) Type() string     { return "string" }

func (n *nonEmpty) Set(value string) error {
	if value == "" {
		return usagef("it is empty")
	}
	*n = nonEmpty(value)
	return nil
}

// choiceFlag adds a flag whose values the help lists and the shell completes. Others check them.
func choiceFlag(cmd *cobra.Command, value *string, name, usage string, choices ...string) {
	cmd.Flags().Var((*nonEmpty)(value), name, usage+": "+strings.Join(choices, ", "))
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

// A duration is a flag that takes what Relay-Delay does, such as 90s, 7d or a number of seconds.
type duration time.Duration

func (*duration) String() string { return "" }
func (*duration) Type() string   { return "duration" }

func (d *duration) Set(value string) error {
	parsed, err := envelope.ParseDuration(value)
	*d = duration(parsed)
	return err
}
