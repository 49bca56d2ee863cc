package node

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/internal/sink/inbox"
	"github.com/relay/relay/transport"
)

// inboxes returns the config of each running destination that is an inbox.
func (n *Node) inboxes() (found []*config.Destination) {
	n.destinationsMu.Lock()
	defer n.destinationsMu.Unlock()
	for _, d := range n.destinations {
		if d.spec.Sink.Traits().Fetched {
			found = append(found, &d.config)
		}
	}
	return found
}

// serveInboxes returns a handler that answers the requests for inboxes, and passes other requests to the handler rest.
// A request for an inbox must carry the inbox's token, not the token for producers.
func (n *Node) serveInboxes(rest http.Handler) http.Handler {
	inboxes := inbox.NewHandler(n.Engine, n.admitToInbox)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, inbox.Prefix) {
			inboxes.ServeHTTP(w, r)
		} else {
			rest.ServeHTTP(w, r)
		}
	})
}

// admitToInbox returns the name of the inbox that a request asks for, and whether the request may use that inbox. When
// it returns false, it has already written the error reply to w. name may be empty if the node has only one inbox.
func (n *Node) admitToInbox(w http.ResponseWriter, r *http.Request, name string) (string, bool) {
	inboxes := n.inboxes()
	for _, d := range inboxes {
		if d.Name == name || (name == "" && len(inboxes) == 1) {
			return d.Name, n.producer.guard.AdmitInbox(w, r, d.Token)
		}
	}

	var missing http.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		transport.WriteProblem(w, http.StatusNotFound, noSuchInbox(name, inboxes))
	})
	if !slices.ContainsFunc(inboxes, func(d *config.Destination) bool { return secure.Presents(r, d.Token) }) {
		// The 404 reply for an unknown inbox reveals the names of all inboxes. So a caller that has no valid token for
		// any inbox must pass the token check for producers to get the 404.
		missing = n.producer.guard.Wrap(missing)
	}
	missing.ServeHTTP(w, r)
	return "", false
}

func noSuchInbox(name string, inboxes []*config.Destination) string {
	var names []string
	for _, d := range inboxes {
		names = append(names, d.Name)
	}
	switch {
	case len(names) == 0:
		return "this relay has no inbox: add a destination with `sink: inbox`"
	case name == "":
		return "this relay has several inboxes, so name one: " + strings.Join(names, ", ")
	}
	return fmt.Sprintf("no inbox is named %.80q; this relay has: %s", name, strings.Join(names, ", "))
}

// noteClosedInboxes adds a warning to status for each inbox that no worker can reach. That happens to an inbox with no
// token after the first invite, because every request to the listener then needs a token.
func (n *Node) noteClosedInboxes(s *api.Status) {
	for _, c := range n.inboxes() {
		i := slices.IndexFunc(s.Destinations, func(d api.Destination) bool { return d.Name == c.Name })
		if i < 0 || c.Token != "" || !n.producer.guard.NeedsToken() {
			continue
		}
		d := &s.Destinations[i]
		d.Stuck = true
		d.Cause = "The inbox is closed: it has no token, and since the first invite its address needs one."
		d.NextStep = "Messages are kept. Give the destination a token, and reload."
		warning := fmt.Sprintf("Inbox %q has no token, so nobody can fetch from it. Give it one, and reload.", c.Name)
		s.Warnings = append(s.Warnings, warning)
	}
}
