package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/redisconn"
	"github.com/relay/relay/internal/node"
)

// stopWithin is how long a node may take to stop. Writing the last log lines may then take up to flushWithin. The sum
// is below five seconds, which is the time limit for a stop that the manual promises.
const stopWithin = 4400 * time.Millisecond

// asDaemon gives cmd the flags of "relay primary" and "relay secondary", and makes cmd run a node. defaults is the
// default config of the node's role.
func (a *app) asDaemon(cmd *cobra.Command, defaults *config.Config) *cobra.Command {
	src := config.Source{Role: defaults.Role, Env: a.env}
	f := cmd.Flags()
	set := &src.Flags
	f.SortFlags = false
	to := f.StringArray("to", nil, "forward to the relay at this `URL`; several make a failover list")
	f.StringVar(&set.Sink, "sink", "", "deliver to this `URL`: https://, redis://, file:// or stdout")
	f.StringVarP(&src.File, "config", "c", "", "read settings from this YAML `FILE`")
	f.StringVar(&set.Listen, "listen", "", "take messages at `ADDR` (default "+defaults.Listen+")")
	adminUsage := "serve the dashboard and admin API at `ADDR` (default " + defaults.Admin.Listen + ")"
	f.StringVar(&set.Admin, "admin", "", adminUsage)
	f.StringVar(&set.DataDir, "data-dir", "", "keep messages in `DIR` (default: in your state directory)")
	f.StringVar(&set.Name, "name", "", "the `NAME` of this origin (default: the host's, with a suffix)")
	f.StringVar(&set.Redis, "redis", "", "keep dedupe claims in the Redis at `URL` (default: embedded)")
	retry := f.Bool("retry", true, "retry after a failure; with --retry=false, messages are held")
	logFlags(cmd, set)

	cmd.Args = takes(0, 0)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// Each --to value is split at its commas here, and not by the flag library. The library's error for a bad list
		// would print the URLs, which may contain secret tokens.
		for _, list := range *to {
			set.To = append(set.To, strings.Split(list, ",")...)
		}
		if f.Changed("retry") {
			set.Retry = retry
		}
		return a.daemon(cmd.Context(), src)
	}
	return cmd
}

func logFlags(cmd *cobra.Command, set *config.Flags) {
	choiceFlag(cmd, &set.LogFormat, "log-format", "log in this `FORMAT`", "text", "json")
	choiceFlag(cmd, &set.LogLevel, "log-level", "log from this `LEVEL` up", "debug", "info", "warn", "error")
}

// daemon runs a node until ctx ends. SIGHUP reloads the node's config.
func (a *app) daemon(ctx context.Context, src config.Source) error {
	hangups := a.detach()
	defer signal.Stop(hangups)
	return withStopLimit(ctx, func() error {
		cfg, err := config.Load(src)
		if err != nil {
			return configError{err}
		}
		env := a.nodeEnv(cfg.Log)
		env.Load = func() (*config.Config, error) { return config.Load(src) }
		redisconn.SetLogger(env.Logger)
		n, err := node.Open(cfg, env)
		if err != nil {
			return err
		}

		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		go reloadOn(ctx, hangups, n)
		return n.Run(ctx)
	})
}

// detach keeps a blocked or closed terminal or pipe from stopping the daemon. After the call, a write to stderr never
// blocks, a write to a closed stdout returns an error and does not kill the process, and SIGHUP goes to the returned
// channel.
func (a *app) detach() chan os.Signal {
	a.logs = startLogQueue(a.stderr)
	a.stderr = a.logs
	// Catch SIGPIPE, so that it does not kill the process. signal.Ignore is not used, because child processes, such as
	// the program of an exec condition, would then ignore SIGPIPE too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	return hangups
}

func reloadOn(ctx context.Context, hangups <-chan os.Signal, n *node.Node) {
	for {
		select {
		case <-hangups:
			n.ReloadOnSignal(ctx)
		case <-ctx.Done():
			return
		}
	}
}

// withStopLimit calls the function work, and returns its result. Once ctx has ended, withStopLimit waits for that
// function for at most the duration stopWithin.
func withStopLimit(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(stopWithin):
		return fmt.Errorf("still stopping after %v, so exiting now; all that was accepted is on disk", stopWithin)
	}
}

// nodeEnv returns the real filesystem and network for a node, with this process's stdout and log.
func (a *app) nodeEnv(log config.Log) node.Env {
	env := node.System()
	env.Stdout = a.stdout
	env.Version = buildVersion()
	env.Logger, env.Level = a.logs.logger(log)
	return env
}
