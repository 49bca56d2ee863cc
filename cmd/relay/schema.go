package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/connect/postgres"
)

func (a *app) schemaCommand() *cobra.Command {
	var name string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "schema inbox|outbox",
		Short: "Print the SQL for a Postgres sink's or source's tables",
		Long: `Print the SQL that makes the tables of a Postgres sink (inbox) or source (outbox).
Relay runs it by itself if a table is missing and its user may create one.`,
		Example:   "  relay schema outbox --table shop.events | psql shop",
		Args:      takes(1, 1),
		ValidArgs: []string{"inbox", "outbox"},
		RunE: func(_ *cobra.Command, args []string) error {
			table, err := postgres.ParseTable(cmp.Or(name, args[0]))
			var sql string
			switch {
			case args[0] != "inbox" && args[0] != "outbox":
				return usagef("want inbox or outbox; name your own table with --table")
			case err != nil:
				return usageError{err}
			case args[0] == "inbox":
				sql = postgres.Inbox.Create(table) + postgres.Marks.Create(table.Marks())
			default:
				sql = postgres.Outbox.Create(table)
			}
			if asJSON {
				return a.printJSON(map[string]string{"sql": sql})
			}
			_, err = fmt.Fprint(a.stdout, sql)
			return err
		},
	}
	cmd.Flags().StringVar(&name, "table", "", "the table's `NAME` or SCHEMA.NAME, if it is not inbox or outbox")
	jsonFlag(cmd, &asJSON)
	return cmd
}
