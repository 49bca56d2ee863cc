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
	// defaultPing is the silence after which a site checks that its stream still works. The check also keeps the stream
	// open through a proxy that closes connections after a silent minute, as nginx does.
	defaultPing = 45 * time.Second
	// steadyAfter is how long a stream must stay open to reset the count of failures in a row.
	steadyAfter = 5 * time.Second
)

// SubscriptionOptions say what a site receives, and from where.
type SubscriptionOptions struct {
	Arrival     envelope.Arrival
	Node        uint64 // the site's envelope.Batch.Node
	Peers       []Peer
	Timeout     time.Duration
	PreferFirst bool                             // if one secondary has several addresses, prefer the first
	Delay       func(failures int) time.Duration // the wait before the next try, after so many failures in a row
}

// A Subscription keeps a stream open to each distinct secondary in a list, and takes batches on them.
// It is safe for concurrent use.
type Subscription struct {
	SubscriptionOptions
	handler *handler

	mu        sync.Mutex
	addresses []address     // the state of each peer's address
	changed   chan struct{} // closed and replaced when an address changes
	hurry     chan struct{} // closed and replaced to end the waits after failures
}

// An address is the state of one peer's address.
type address struct {
	secondary string // the id of the secondary that last answered at the address
	tried     bool   // the address has had its turn since Run began
	open      bool   // a stream to the address is open
	err       error  // why the last stream failed or ended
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

// Run receives batches until ctx ends. It checks a stream that has been silent for ping; zero means 45 s. took is
// called as each batch arrives, and must not block.
func (s *Subscription) Run(ctx context.Context, ping time.Duration, took func()) {
	defer s.dropClaims()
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
				s.pause(ctx, s.Delay(failures))
			}
		})
	}
	wg.Wait()
}

// dropClaims lets the node's other subscriptions receive from this subscription's secondaries.
func (s *Subscription) dropClaims() {
	for id := range s.handler.subscribers.Range {
		s.handler.subscribers.CompareAndDelete(id, s)
	}
}

// others returns the secondaries that the node's other subscriptions receive from. A secondary keeps only one stream
// and one list of topics for each site, so a second subscription would take the messages away from the first.
func (s *Subscription) others() (ids []string) {
	for id, owner := range s.handler.subscribers.Range {
		if owner != s {
			ids = append(ids, id.(string))
		}
	}
	return ids
}

// claim reserves a secondary for this subscription. It returns an error if another subscription has reserved that
// secondary.
func (s *Subscription) claim(id string) error {
	if owner, _ := s.handler.subscribers.LoadOrStore(id, s); owner != s {
		const format = "destination %q receives from that secondary, which sends to one stream only: " +
			"list all the topics there"
		return fmt.Errorf(format, owner.(*Subscription).Arrival.Destination)
	}
	return nil
}

func (s *Subscription) pause(ctx context.Context, length time.Duration) {
	s.mu.Lock()
	hurry := s.hurry
	s.mu.Unlock()
	select {
	case <-time.After(length):
	case <-hurry:
	case <-ctx.Done():
	}
}

// Hurry makes the addresses that are waiting after a failure try again now.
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

// has returns the secondaries whose open streams must not be replaced by a stream to address i. Under PreferFirst, a
// stream to a later address may be replaced. The caller holds s.mu.
func (s *Subscription) has(i int) (ids []string) {
	for k, a := range s.addresses {
		if a.open && (k < i || !s.PreferFirst) {
			ids = append(ids, a.secondary)
		}
	}
	return ids
}

// awaitTurn waits until address i may be dialed: the address before it has been tried, and no other address serves the
// same secondary. It returns false if ctx ends first.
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
		if next && !tried { // skip this address, so that the next address gets its turn
			s.change(i, func(a *address) { a.tried = true })
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}

// receive opens a stream to address i, and serves the stream until it ends. It reports whether the stream opened.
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
		socket:        sock,
		handler:       s.handler,
		idle:          ping + s.Timeout,
		ping:          ping,
		received:      history{size: siteHistoryBytes},
		progressEvery: max(time.Duration(progress)*time.Millisecond, minProgress),
	}
	stopWatching := context.AfterFunc(ctx, e.leave)
	defer stopWatching()
	err = e.run(func(b *envelope.Batch) error {
		b.Arrival = &s.Arrival
		took()
		return nil
	})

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

// dial opens a stream to address i. It returns the headers of any answer, even together with an error.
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

	o := dialOptions{
		timeout:   s.Timeout,
		header:    http.Header{receiveHeader: {request.Encode()}},
		connected: func() { limit.Reset(s.Timeout) },
	}
	var d dialing
	sock, err := s.Peers[i].dial(ctx, o, &d)

	id := d.header.Get(secondaryHeader)
	if id != "" && (err == nil || d.status == http.StatusConflict) {
		if taken := s.claim(id); taken != nil {
			if err == nil {
				sock.close()
			}
			return nil, d.header, taken
		}
	}

	unauthorized := d.status == http.StatusUnauthorized || d.status == http.StatusForbidden
	switch {
	case err == nil && id == "":
		sock.close()
		err = errors.New("a proxy dropped the header " + receiveHeader)
	case err == nil, id != "", unauthorized, d.status >= http.StatusInternalServerError:
		// The stream is open, or the error already says what is wrong.
	case d.status != 0:
		const advice = "receiving needs a WebSocket, so upgrade that relay or let its proxy pass the upgrade"
		err = fmt.Errorf("%s: %w", advice, err)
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
		served := slices.ContainsFunc(s.addresses, func(other address) bool {
			return other.open && other.secondary == a.secondary
		})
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
