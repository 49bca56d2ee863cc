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

// Reload reads the config again and applies it. If Reload fails, the node keeps running with the old config.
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
	// Load the new certificates as a test before changing anything, so that a bad file makes the whole reload fail.
	certificates := map[*secure.Server]secure.ServerFiles{
		n.producer.tls: producerFiles,
		n.admin.tls:    serverFiles(next.Admin.TLS),
	}
	delete(certificates, nil) // a port without TLS has a nil server
	for _, files := range certificates {
		if _, err := secure.NewServer(n.env.FS, files, n.log); err != nil {
			return err
		}
	}
	if err := n.configure(ctx, next); err != nil {
		return err
	}

	for server, files := range certificates {
		// The error is ignored, because the certificate files were checked above. If they have become invalid since,
		// the server keeps its last valid certificate.
		_ = server.Set(files)
	}
	n.producer.guard.Set(producerPolicy(next))
	n.admin.guard.Set(adminPolicy(next))
	n.remote.Store(&next.Admin.Remote)
	n.dir.SetLimits(storageLimits(next))
	if n.env.Level != nil {
		n.env.Level.Set(next.Log.Level)
	}
	n.acceptAgain()
	n.config = next
	return nil
}

// configure applies a config's destinations, sources and inbound webhooks. If it fails, nothing has changed.
// The caller must have locked n.mu.
func (n *Node) configure(ctx context.Context, cfg *config.Config) error {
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

	n.sources.holdBackAtStart(outboxes)
	next, err := n.planDestinations(cfg)
	if err == nil {
		err = n.configureEngine(ctx, cfg, next)
	}
	if err != nil {
		closeUnused(next, n.destinations)
		return err
	}

	n.sources.set(outboxes)
	n.inbound.Store(&hooks)
	closeUnused(n.destinations, next)
	n.destinationsMu.Lock()
	defer n.destinationsMu.Unlock()
	n.destinations = next
	return nil
}

// planDestinations builds the destinations that cfg describes, but does not start them. It reuses each running
// destination whose settings have not changed. On an error it also returns the destinations that it has so far, so that
// the caller can close the newly built destinations.
func (n *Node) planDestinations(cfg *config.Config) (planned []*destination, err error) {
	for _, c := range cfg.Destinations {
		unchanged := func(old *destination) bool { return reflect.DeepEqual(old.config, c) }
		if i := slices.IndexFunc(n.destinations, unchanged); i >= 0 {
			planned = append(planned, n.destinations[i])
			continue
		}
		d := &destination{node: n, config: c}
		planned = append(planned, d)
		if err := d.build(); err != nil {
			return planned, fmt.Errorf("%w: destination %q: %w", ErrConfig, c.Name, err)
		}
	}
	return planned, nil
}

// closeUnused closes each destination that is in the first list and not in the second list.
func closeUnused(destinations, kept []*destination) {
	for _, d := range destinations {
		if !slices.Contains(kept, d) {
			d.closeClients()
			d.close()
		}
	}
}

func (n *Node) configureEngine(ctx context.Context, cfg *config.Config, destinations []*destination) error {
	settings := delivery.Settings{RetryEnabled: cfg.Retry.Enabled, Heartbeat: cfg.Heartbeat}
	for _, d := range destinations {
		settings.Destinations = append(settings.Destinations, &d.spec)
	}
	err := n.Configure(ctx, settings)
	if errors.Is(err, delivery.ErrBacklog) {
		return fmt.Errorf("%w: %w", ErrConfig, err)
	}
	return err
}
