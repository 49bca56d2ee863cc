package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/verify"
)

func (a *app) verifyCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "verify DIR",
		Short: "Check a stopped node's data directory for damage",
		Long: `Read every journal in a stopped node's data directory, or in a backup of one,
and report any damage. Nothing is changed.`,
		Example: "  relay verify /var/lib/relay/primary",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			report, err := verify.Dir(cmd.Context(), vfs.OS{}, args[0])
			if errors.Is(err, verify.ErrNotDataDir) {
				return usageError{err}
			}
			if err != nil {
				return err
			}
			if asJSON {
				err = a.printJSON(report)
			} else {
				err = a.printVerified(report)
			}
			if n := len(report.Damage); n > 0 {
				return fmt.Errorf("found damage in %s\na node still starts here: "+
					"it skips what is damaged, and keeps a copy of those bytes", counted(n, "place"))
			}
			return err
		},
	}
	jsonFlag(cmd, &asJSON)
	return cmd
}

func (a *app) printVerified(report verify.Report) error {
	p := newPage(a.stdout)
	p.row("JOURNAL", "SEGMENTS", "RECORDS", "SIZE")
	for _, j := range report.Journals {
		p.row(j.Name, number(j.Segments), number(j.Records), size(j.Bytes))
	}
	p.row()
	for _, damage := range report.Damage {
		p.row("damaged: " + damage)
	}
	if len(report.Damage) == 0 {
		p.row("No damage found.")
	}
	return p.Flush()
}
