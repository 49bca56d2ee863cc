package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/internal/demo"
	"github.com/relay/relay/internal/node"
)

type devOptions struct {
	primary, secondary config.Flags
	demo               bool
}

func (a *app) devCommand() *cobra.Command {
	var o devOptions
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Try relay: both roles in one process, delivering to stdout",
		Long: `Run a primary and a secondary in one process, with no config and no Redis.
Messages come out on stdout. The data is temporary, and is removed at exit.`,
		Example: "  relay dev\n  relay dev --demo > /dev/null",
		Args:    takes(0, 0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return a.dev(cmd.Context(), o) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.BoolVar(&o.demo, "demo", false, "add a shop's traffic, and a link that fails and recovers")
	f.StringVar(&o.primary.Listen, "listen", a.primary.Listen, "the primary takes messages at `ADDR`")
	f.StringVar(&o.primary.Admin, "admin", a.primary.Admin.Listen, "the primary's dashboard is at `ADDR`")
	f.StringVar(&o.secondary.Listen, "secondary-listen", a.secondary.Listen, "the secondary takes the link at `ADDR`")
	secondaryAdmin := a.secondary.Admin.Listen
	f.StringVar(&o.secondary.Admin, "secondary-admin", secondaryAdmin, "the secondary's dashboard is at `ADDR`")
	logFlags(cmd, &o.primary)
	return cmd
}

func (a *app) dev(ctx context.Context, o devOptions) error {
	for _, address := range []string{o.primary.Listen, o.primary.Admin, o.secondary.Listen, o.secondary.Admin} {
		if !secure.Loopback(address) {
			return usagef("dev listens on loopback only, as at 127.0.0.1:7070; " +
				"to serve others, see 'relay primary' and 'relay secondary'")
		}
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	hangups := a.detach()
	defer signal.Stop(hangups)
	// "relay dev" has no config file to reload. So SIGHUP can only mean that the terminal has closed, and the command
	// stops.
	go func() {
		select {
		case <-hangups:
			stop()
		case <-ctx.Done():
		}
	}()

	dir, err := os.MkdirTemp("", "relay-dev-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	o.primary.Name = "store-12"
	o.primary.DataDir = filepath.Join(dir, "primary")
	o.secondary.Name = "head-office"
	o.secondary.DataDir = filepath.Join(dir, "secondary")
	o.secondary.Sink = "stdout"
	o.secondary.LogFormat = o.primary.LogFormat
	o.secondary.LogLevel = o.primary.LogLevel

	return withStopLimit(ctx, func() error {
		group, ctx := errgroup.WithContext(ctx)
		err := a.startDev(ctx, group, o)
		if err != nil {
			stop()
		}
		return errors.Join(err, group.Wait())
	})
}

// startDev starts a secondary and a primary, each in a goroutine of the given errgroup. The secondary starts first,
// because the primary needs the secondary's address.
func (a *app) startDev(ctx context.Context, group *errgroup.Group, o devOptions) error {
	link := demo.NewLink(node.System().Dial)
	start := func(src config.Source) (*node.Node, *slog.Logger, error) {
		cfg, err := config.Load(src)
		if err != nil {
			return nil, nil, configError{err}
		}
		env := a.nodeEnv(cfg.Log)
		log := env.Logger
		env.Logger = log.With("node", cfg.Name)
		env.Dial = link.Dial
		env.Load = func() (*config.Config, error) { return config.Load(src) }
		n, err := node.Open(cfg, env)
		if err == nil {
			group.Go(func() error { return n.Run(ctx) })
		}
		return n, log, err
	}

	secondary, _, err := start(config.Source{Role: config.Secondary, Flags: o.secondary})
	if err != nil {
		return err
	}
	o.primary.To = []string{"http://" + secondary.Addr().String()}
	primary, log, err := start(config.Source{Role: config.Primary, Flags: o.primary})
	if err != nil {
		return err
	}

	fmt.Fprintf(a.stderr, devWelcome, primary.Addr(), primary.AdminAddr(), secondary.AdminAddr())
	if o.demo {
		group.Go(func() error { return demo.Run(ctx, "http://"+primary.Addr().String(), link, log) })
	}
	return nil
}

const devWelcome = `
relay is running. Send it a message from another terminal, and see it come out here:

  curl http://%s/v1/topics/orders -H 'Content-Type: application/json' -d '{"total": 12}'

The primary's dashboard:    http://%s
The secondary's dashboard:  http://%s

Ctrl-C stops it, and removes its data.

`
