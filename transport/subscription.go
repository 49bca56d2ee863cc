package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
)

const (
	// defaultPing is the silence after which a site asks whether its stream is still there. That also
	// keeps the stream open through a proxy that closes one after a silent minute, as nginx does.
	defaultPing = 45 * time.Second
	// steadyAfter is how long a stream must last for its end not to count as one more failure in a row.
	steadyAfter = 5 * time.Second
)

// SubscriptionOptions say what a site receives, and from where.
type SubscriptionOptions struct {
	Arrival     envelope.Arrival
	Node        uint64 // as in envelope.Batch
	Peers       []Peer
	Timeout     time.Duration
	PreferFirst bool                             // of several addresses of one secondary
	Delay       func(failures int) time.Duration // before it tries again
}

// A Subscription keeps a stream open to each distinct secondary in a list, and takes batches on them.
// It is safe for concurrent use.
type Subscription struct {
	SubscriptionOptions
	handler *handler

	mu        sync.Mutex
	addresses []address     // by peer
	changed   chan struct{} // closed and replaced when an address changes
	hurry     chan struct{} // likewise, to end the waits after failures
}

// An address is what is known of one peer.
type address struct {
	secondary string // the id that last answered there
	tried     bool   // since Run began
	open      bool
	err       error
}

// Subscribe implements Handler.
func (h *handler) Subscribe(o SubscriptionOptions) *Subscription {
	s := &Subscription{
		SubscriptionOptions: o,
		handler:             h,
		addresses:           make([]address, len(o.Peers)),
		changed:             make(chan struct{}),
		hurry:               make(chan struct{}),
	}
	s.Peers = nil
	for _, p := range o.Peers {
		s.Peers = append(s.Peers, newPeer(p))
	}
	return s
}

// Run receives until ctx ends. A stream that is silent for ping is checked; zero is a default. took is
// called after each batch, and must not block.
func (s *Subscription) Run(ctx context.Context, ping time.Duration, took func()) {
	defer s.release()
	var wg sync.WaitGroup
	for i := range s.Peers {
		s.change(i, func(a *address) { a.tried = false })
	}
	for i := range s.Peers {
		wg.Go(func() {
			for failures := 0; s.awaitTurn(ctx, i); {
				began := time.Now()
				opened := s.receive(ctx, i, cmp.Or(ping, defaultPing), took)
				failures++
				if opened && time.Since(began) >= steadyAfter {
					failures = 1
				}
				s.rest(ctx, s.Delay(failures))
			}
		})
	}
	wg.Wait()
}

// release lets other subscriptions have its secondaries.
func (s *Subscription) release() {
	for id := range s.handler.subscribers.Range {
		s.handler.subscribers.CompareAndDelete(id, s)
	}
}

// others returns the secondaries that the node's other subscriptions receive from. A secondary keeps one
// stream and one list of topics for a site, so a second subscription would cost the first its messages.
func (s *Subscription) others() (ids []string) {
	for id, owner := range s.handler.subscribers.Range {
		if owner != s {
			ids = append(ids, id.(string))
		}
	}
	return ids
}

// claim makes a secondary that has answered this subscription's, unless it is another's.
func (s *Subscription) claim(id string) error {
	if owner, _ := s.handler.subscribers.LoadOrStore(id, s); owner != s {
		return fmt.Errorf(
			"destination %q receives from that secondary, which sends to one stream only: list all the topics there",
			owner.(*Subscription).Arrival.Destination,
		)
	}
	return nil
}

func (s *Subscription) rest(ctx context.Context, length time.Duration) {
	s.mu.Lock()
	hurry := s.hurry
	s.mu.Unlock()
	select {
	case <-time.After(length):
	case <-hurry:
	case <-ctx.Done():
	}
}

// Hurry ends the waits after failures.
func (s *Subscription) Hurry() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.hurry)
	s.hurry = make(chan struct{})
}

func (s *Subscription) change(i int, edit func(*address)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit(&s.addresses[i])
	close(s.changed)
	s.changed = make(chan struct{})
}

// has returns the secondaries whose streams one from the i'th address must not replace. The caller holds s.mu.
func (s *Subscription) has(i int) (ids []string) {
	for k, a := range s.addresses {
		if a.open && (k < i || !s.PreferFirst) {
			ids = append(ids, a.secondary)
		}
	}
	return ids
}

// awaitTurn waits until the address before the i'th has been tried, and no other serves its secondary.
func (s *Subscription) awaitTurn(ctx context.Context, i int) bool {
	for ctx.Err() == nil {
		s.mu.Lock()
		next := i == 0 || s.addresses[i-1].tried
		changed := s.changed
		served := slices.Contains(s.has(i), s.addresses[i].secondary)
		tried := s.addresses[i].tried
		s.mu.Unlock()
		if next && !served {
			return true
		}
		if next && !tried { // the turn passes to the address after it
			s.change(i, func(a *address) { a.tried = true })
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}

// receive opens one stream and serves it to its end. It reports whether it opened.
func (s *Subscription) receive(ctx context.Context, i int, ping time.Duration, took func()) bool {
	sock, answer, err := s.dial(ctx, i, ping)
	s.change(i, func(a *address) {
		*a = address{
			secondary: cmp.Or(answer.Get(secondaryHeader), a.secondary),
			tried:     true,
			open:      err == nil,
			err:       err,
		}
	})
	if err != nil {
		return false
	}
	progress, _ := strconv.ParseUint(answer.Get(progressHeader), 10, 32)
	e := &receivingEnd{
		socket: sock, handler: s.handler, idle: ping + s.Timeout, ping: ping, received: history{size: siteHistoryBytes},
		progressEvery: max(time.Duration(progress)*time.Millisecond, minProgress),
		prepare: func(b *envelope.Batch) error {
			b.Arrival = &s.Arrival
			took()
			return nil
		},
	}
	defer context.AfterFunc(ctx, e.leave)()
	err = e.run()
	if e.silent.Load() {
		err = fmt.Errorf("the stream went silent, and a check got no answer within %s", s.Timeout)
	} else if _, refused := errors.AsType[refusal](err); !refused {
		err = errors.New("the stream was closed")
	}
	s.change(i, func(a *address) {
		a.open = false
		a.err = err
	})
	return true
}

func (s *Subscription) dial(ctx context.Context, i int, ping time.Duration) (*socket, http.Header, error) {
	s.mu.Lock()
	request := url.Values{
		"topic": s.Arrival.Topics,
		"has":   append(s.has(i), s.others()...),
		"ping":  {strconv.FormatInt(ping.Milliseconds(), 10)},
		"node":  {strconv.FormatUint(s.Node, 16)},
		"run":   {strconv.FormatUint(s.handler.run, 16)},
	}
	s.mu.Unlock()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	limit := time.AfterFunc(s.Timeout, func() { cancel(stalled(s.Timeout)) })
	defer limit.Stop()

	var d dialing
	sock, err := s.Peers[i].dial(
		ctx,
		s.Timeout,
		http.Header{receiveHeader: {request.Encode()}},
		&d,
		func() { limit.Reset(s.Timeout) },
	)
	id := d.header.Get(secondaryHeader)
	if id != "" && (err == nil || d.status == http.StatusConflict) {
		if taken := s.claim(id); taken != nil {
			if err == nil {
				sock.close()
			}
			return nil, d.header, taken
		}
	}
	switch named := id != ""; {
	case err == nil && !named:
		sock.close()
		err = errors.New("a proxy dropped the header " + receiveHeader)
	case err == nil,
		named,
		d.status == http.StatusUnauthorized,
		d.status == http.StatusForbidden,
		d.status >= http.StatusInternalServerError:
	case d.status != 0:
		err = fmt.Errorf(
			"receiving needs a WebSocket, so upgrade that relay or let its proxy pass the upgrade: %w",
			err,
		)
	default:
		err = s.Peers[i].broken(ctx, err)
	}
	return sock, d.header, err
}

// State returns how many streams are open, and why any address that should have one has none.
func (s *Subscription) State() (open int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var causes []string
	for i, a := range s.addresses {
		served := slices.ContainsFunc(
			s.addresses,
			func(other address) bool { return other.open && other.secondary == a.secondary },
		)
		if a.open {
			open++
		} else if a.err != nil && !served {
			causes = append(causes, fmt.Sprintf("%s: %v", s.Peers[i].URL, a.err))
		}
	}
	if causes != nil {
		err = errors.New(strings.Join(causes, "; "))
	}
	return open, err
}
