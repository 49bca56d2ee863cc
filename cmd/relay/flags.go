package main

import (
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/admin"
)

// A moment is a flag whose value is a time. The user may write a date, or how long ago, such as 90m.
type moment time.Time

func (*moment) String() string { return "" }

func (*moment) Type() string { return "time" }

func (m *moment) Set(value string) error {
	t, err := admin.ParseTime(value, time.Now())
	*m = moment(t)
	return err
}

// A nonEmpty is a text flag that refuses an empty value. In a script, --id "$ID" gives an empty value if ID is unset.
// Treating that as a missing flag could select the wrong messages.
type nonEmpty string

func (n *nonEmpty) String() string { return string(*n) }

func (*nonEmpty) Type() string { return "string" }

func (n *nonEmpty) Set(value string) error {
	if value == "" {
		return usagef("it is empty")
	}
	*n = nonEmpty(value)
	return nil
}

// A duration is a flag that takes the same values as the Relay-Delay header, such as 90s, 7d or a number of seconds.
type duration time.Duration

func (*duration) String() string { return "" }

func (*duration) Type() string { return "duration" }

func (d *duration) Set(value string) error {
	parsed, err := envelope.ParseDuration(value)
	*d = duration(parsed)
	return err
}

// choiceFlag adds a flag that has a fixed set of values. The help text lists the values, and shell completion offers
// them. The flag does not check that its value is in the set: package config or the daemon checks that later.
func choiceFlag(cmd *cobra.Command, value *string, name, usage string, choices ...string) {
	cmd.Flags().Var((*nonEmpty)(value), name, usage+": "+strings.Join(choices, ", "))
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

func jsonFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON, for scripts")
}

// refuseRepeats returns an error if args, which cmd has parsed, give a flag twice that holds only one value. The flag
// library would silently keep the last value.
func refuseRepeats(cmd *cobra.Command, args []string) error {
	seen := map[string]bool{}
	var repeated error
	_ = cmd.Flags().ParseAll(args, func(f *pflag.Flag, _ string) error { // These arguments have parsed before.
		if _, takesMany := f.Value.(pflag.SliceValue); seen[f.Name] && !takesMany {
			repeated = usagef("--%s is given twice, and takes only one value", f.Name)
		}
		seen[f.Name] = true
		return nil
	})
	return repeated
}
