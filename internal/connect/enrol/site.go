package enrol

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"sync/atomic"

	"github.com/relay/relay/internal/connect/invite"
	"github.com/relay/relay/transport"
)

// Client returns the HTTP client for a peer whose token is an invite that enrols. The client enrols the site when that
// is needed, and sends the site's own token in place of the invite. If head office refuses the site, its refusal is the
// answer to each request. pin is the hash of the peer's key, or nil.
func (k *Keyring) Client(destination string, peer transport.Peer, pin []byte) *http.Client {
	client := *peer.Client
	client.Transport = &enroller{
		keyring: k,
		peer:    peer,
		place: place{
			Destination: destination,
			URL:         peer.URL,
			Invite:      invite.Hash(peer.Token),
			Pin:         hex.EncodeToString(pin),
		},
	}
	return &client
}

// An enroller is the http.RoundTripper of one peer.
type enroller struct {
	keyring *Keyring
	peer    transport.Peer
	place   place
	// admitted is the site's token, from when the peer accepts it until the peer refuses it. Otherwise it is nil.
	admitted atomic.Pointer[string]
}

func (e *enroller) CloseIdleConnections() { e.peer.Client.CloseIdleConnections() }

func (e *enroller) RoundTrip(r *http.Request) (*http.Response, error) {
	if token := e.admitted.Load(); token != nil {
		resp, err := e.send(r, *token)
		if err != nil || resp.StatusCode != http.StatusUnauthorized {
			return resp, err
		}
		// The token is revoked, or head office has lost it. Enrolling again tells which, and mends the second.
		e.admitted.CompareAndSwap(token, nil)
		if r.Body != nil {
			return resp, nil // the body cannot be sent twice, so the sender's next attempt enrols
		}
		_ = resp.Body.Close()
	}

	token, resp, err := e.enrol(r.Context(), "")
	if err == nil && resp.StatusCode == http.StatusGone {
		_ = resp.Body.Close()
		token, resp, err = e.enrol(r.Context(), token)
	}
	if err != nil || resp.StatusCode != http.StatusNoContent {
		if r.Body != nil {
			_ = r.Body.Close()
		}
		return resp, err
	}
	_ = resp.Body.Close()
	e.admitted.Store(&token)
	return e.send(r, token)
}

// enrol asks the peer to register the site's token. stale is a token that must not be used again, or "".
func (e *enroller) enrol(ctx context.Context, stale string) (token string, resp *http.Response, err error) {
	token, err = e.keyring.token(e.place, stale)
	if err != nil {
		return "", nil, err
	}
	body, _ := json.Marshal(invite.Application{Name: e.keyring.site, Hash: invite.Hash(token)})

	// Take only the cancellation from ctx. Its values include the hooks that watch the progress of the caller's
	// request.
	own, cancel := context.WithCancelCause(context.Background())
	context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })
	r, err := http.NewRequestWithContext(own, http.MethodPost, e.peer.URL+Path, bytes.NewReader(body))
	if err != nil {
		return "", nil, err
	}
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("User-Agent", "relay")
	resp, err = e.send(r, e.peer.Token)
	return token, resp, err
}

func (e *enroller) send(r *http.Request, token string) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+token)
	return e.peer.Client.Transport.RoundTrip(r)
}
