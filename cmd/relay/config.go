package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/node"
)

func (a *app) configCommand() *cobra.Command {
	return parent("config", "Check a config file", &cobra.Command{
		Use:   "check FILE",
		Short: "Check a config file, and print where each topic goes",
		Long: `Check a config file, with this shell's RELAY_* variables, and print where each
topic goes. Nothing is started or contacted, and no secret is printed.`,
		Example: "  relay config check /etc/relay/primary.yaml && relay reload",
		Args:    takes(1, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			cfg, err := config.Load(config.Source{File: args[0], Env: a.env})
			if err == nil {
				err = node.CheckTLS(vfs.OS{}, cfg)
			}
			if err != nil {
				return configError{err}
			}
			p := newPage(a.stdout)
			p.row(fmt.Sprintf("%s is valid.", args[0]))
			p.row()
			for line := range strings.Lines(cfg.Routing()) {
				p.row(strings.TrimSuffix(line, "\n"))
			}
			return p.Flush()
		},
	})
}
