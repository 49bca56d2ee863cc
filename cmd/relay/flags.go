package main

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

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

// A nonEmpty is a text flag that refuses "". An unset shell variable gives "", and must not look as if the flag was
// left out.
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

// choiceFlag adds a flag whose choices the help lists and the shell completes. It does not check the value: the config
// or the daemon does that.
func choiceFlag(cmd *cobra.Command, value *string, name, usage string, choices ...string) {
	cmd.Flags().Var((*nonEmpty)(value), name, usage+": "+strings.Join(choices, ", "))
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp))
}

func jsonFlag(cmd *cobra.Command, asJSON *bool) {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON, for scripts")
}
