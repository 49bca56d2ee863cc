package node

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/internal/deliver/delivery"
)

// Reload reads the config again and puts it in force. If it fails, the old one goes on running.
func (n *Node) Reload(ctx context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.reload(ctx); err != nil {
		n.log.Error("kept the old config", "error", err)
		return fmt.Errorf("%w: kept the old config: %w", api.ErrInvalid, err)
	}
	n.log.Info("reloaded the config")
	return nil
}

func (n *Node) reload(ctx context.Context) error {
	if n.env.Load == nil {
		return errors.New("this node has no config to read")
	}
	next, err := n.env.Load()
	if err != nil {
		return err
	}
	if keys := config.RestartOnly(n.config, next); len(keys) > 0 {
		return fmt.Errorf("a change to %s needs a restart", strings.Join(keys, ", "))
	}
	producerFiles, err := n.producerFiles(next)
	if err != nil {
		return err
	}
	certificates := map[*secure.Server]secure.ServerFiles{
		n.producer.tls: producerFiles,
		n.admin.tls:    serverFiles(next.Admin.TLS),
	}
	delete(certificates, nil)
	for _, files := range certificates {
		if _, err := secure.NewServer(n.env.FS, files, n.log); err != nil {
			return err
		}
	}
	if err := n.configure(ctx, next); err != nil {
		return err
	}

	for server, files := range certificates {
		_ = server.Set(files) // they were good a moment ago; if not, the last good ones stay
	}
	n.producer.guard.Set(producerPolicy(next))
	n.admin.guard.Set(adminPolicy(next))
	n.dir.SetLimits(storageLimits(next))
	if n.env.Level != nil {
		n.env.Level.Set(next.Log.Level)
	}
	n.config = next
	return nil
}

// configure gives the engine a config's destinations, building only those that have changed, and then
// starts its sources and inbound webhooks.
func (n *Node) configure(ctx context.Context, cfg *config.Config) (err error) {
	for _, note := range cfg.Unused {
		n.log.Warn("a setting is unused", "detail", note)
	}
	outboxes, err := n.planSources(cfg)
	if err != nil {
		return err
	}
	hooks, err := n.planInbound(cfg)
	if err != nil {
		return err
	}
	var next []*destination
	defer func() {
		kept := next
		dropped := n.destinations
		if err != nil {
			kept, dropped = dropped, kept
		} else {
			n.sources.set(outboxes)
			n.inbound.Store(&hooks)
		}
		for _, d := range dropped {
			if !slices.Contains(kept, d) {
				d.closeClients()
				d.close()
			}
		}
		n.destinationsMu.Lock()
		defer n.destinationsMu.Unlock()
		n.destinations = kept
	}()

	settings := delivery.Settings{RetryEnabled: cfg.Retry.Enabled, Heartbeat: cfg.Heartbeat}
	for _, c := range cfg.Destinations {
		d := &destination{node: n, config: c}
		if i := slices.IndexFunc(
			n.destinations,
			func(old *destination) bool { return reflect.DeepEqual(old.config, c) },
		); i >= 0 {
			d = n.destinations[i]
		} else {
			err = d.build()
		}
		next = append(next, d)
		if err != nil {
			return fmt.Errorf("%w: destination %q: %w", ErrConfig, c.Name, err)
		}
		settings.Destinations = append(settings.Destinations, &d.spec)
	}
	err = n.Configure(ctx, settings)
	if errors.Is(err, delivery.ErrBacklog) {
		return fmt.Errorf("%w: %w", ErrConfig, err)
	}
	return err
}
