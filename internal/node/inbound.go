package node

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/relay/relay/internal/accept/inbound"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/transport"
)

const inboundPath = "/v1/inbound/"

// webhooks maps the name of each inbound webhook to the webhook. An inbound webhook turns HTTP calls from a provider,
// such as GitHub, into messages.
type webhooks map[string]*inbound.Webhook

// planInbound builds the inbound webhooks that a config describes. The webhooks do not serve requests until the config
// is applied.
func (n *Node) planInbound(cfg *config.Config) (_ webhooks, err error) {
	hooks := webhooks{}
	for _, c := range cfg.Inbound {
		options := c.Options()
		options.Logger = n.log
		hooks[c.Name], err = inbound.New(options)
		if err != nil {
			return nil, fmt.Errorf("%w: inbound %q: %w", ErrConfig, c.Name, err)
		}
	}
	return hooks, nil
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
		switch hook := (*n.inbound.Load())[strings.TrimRight(name, "/")]; {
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
