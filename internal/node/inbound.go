package node

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/relay/relay/internal/accept/inbound"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/provider"
	"github.com/relay/relay/transport"
)

const inboundPath = "/v1/inbound/"

// An inboundHook is one inbound webhook, which turns HTTP calls from a provider, such as GitHub, into messages.
type inboundHook struct {
	*inbound.Webhook
	refusals *inbound.Refusals // outlasts a reload
}

// webhooks has the inbound webhooks by name.
type webhooks map[string]inboundHook

func (n *Node) inboundHooks() webhooks {
	if hooks := n.inbound.Load(); hooks != nil {
		return *hooks
	}
	return nil
}

// planInbound builds the inbound webhooks that a config describes. The webhooks do not serve requests until the config
// is applied.
func (n *Node) planInbound(cfg *config.Config) (webhooks, error) {
	hooks := webhooks{}
	for _, c := range cfg.Inbound {
		options := c.Options()
		options.Refusals = cmp.Or(n.inboundHooks()[c.Name].refusals, inbound.NewRefusals(c.Name, n.log))
		options.MaxBytes = int64(cfg.Limits.MessageBytes)
		// GitHub never sends an event again by itself, so take its largest, unless the operator has lowered the limit.
		if c.Provider == provider.GitHub && !lowersMessageBytes(cfg) {
			options.MaxBytes = max(options.MaxBytes, provider.GitHubBytes)
		}
		hook, err := inbound.New(options)
		if err != nil {
			return nil, fmt.Errorf("%w: inbound %q: %w", ErrConfig, c.Name, err)
		}
		hooks[c.Name] = inboundHook{hook, options.Refusals}
	}
	return hooks, nil
}

// noteInbound adds the refusals of the inbound webhooks to a status.
func (n *Node) noteInbound(s *api.Status) {
	hooks := n.inboundHooks()
	for _, name := range slices.Sorted(maps.Keys(hooks)) {
		status, warning := hooks[name].refusals.Status()
		s.Inbound = append(s.Inbound, status)
		if warning != "" {
			s.Warnings = append(s.Warnings, warning)
		}
	}
}

// serveInbound returns a handler that answers calls to inbound webhooks, and passes other requests to the handler next.
// A webhook with secrets authenticates its callers itself, and needs no relay token. A call to a webhook without
// secrets must pass the same token check as a producer's request.
func (n *Node) serveInbound(producer transport.Handler, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, ok := strings.CutPrefix(r.URL.Path, inboundPath)
		if !ok {
			next.ServeHTTP(w, r)
			return
		}
		switch hook := n.inboundHooks()[strings.TrimRight(name, "/")].Webhook; {
		case hook == nil:
			const detail = "no inbound webhook has this name: see `inbound` in the config"
			transport.WriteProblem(w, http.StatusNotFound, detail)
		case hook.Verifies():
			producer.Inbound(hook).ServeHTTP(w, r)
		default:
			n.producer.guard.Wrap(producer.Inbound(hook)).ServeHTTP(w, r)
		}
	})
}
