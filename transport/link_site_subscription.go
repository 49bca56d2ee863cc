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
	// defaultPing is how long a stream may be silent before the site sends a ping, to check that the stream still
	// works. The ping also keeps the stream open through a proxy that closes connections after a silent minute, as
	// nginx does.
	defaultPing = 45 * time.Second
	// steadyAfter is how long a stream must stay open to reset the count of failures in a row.
	steadyAfter = 5 * time.Second
	// unsupportedPause is how long a site waits after a relay or a proxy has shown that it does not support a stream
	// that is only for admin requests. No message waits for such a stream.
	unsupportedPause = 15 * time.Minute
)

// SubscriptionOptions say what a site receives, and from where.
type SubscriptionOptions struct {
	Arrival     envelope.Arrival // with no topics, the streams are only for admin requests
	Admin       *RemoteAdmin     // nil if the site takes no admin requests
	Node        uint64           // the id of the site's node, the same as in envelope.Batch.Node
	Peers       []Peer
	Timeout     time.Duration
	PreferFirst bool // if set, and a secondary has several addresses, prefer the first
	// Delay returns how long to wait before connecting again, given the number of failures in a row.
	Delay func(failures int) time.Duration
}

// A Subscription is how a site receives messages. It keeps one stream open to each distinct secondary in a list, and
// receives batches on those streams. It is safe for concurrent use.
type Subscription struct {
	SubscriptionOptions
	handler *handler

	mu        sync.Mutex
	addresses []address     // the state of each peer's address
	changed   chan struct{} // closed and replaced when an entry of addresses changes, to wake waiting goroutines
	hurry     chan struct{} // closed and replaced by Hurry, to wake the goroutines that wait to reconnect
}

// An address is the state of the site's connection to one URL in SubscriptionOptions.Peers.
type address struct {
	secondary string    // the id of the secondary that last answered at the address
	tried     bool      // set once the address has been dialed or skipped, since Subscription.Run began
	open      bool      // set while a stream to the address is open
	err       error     // why the last stream failed or ended
	dialedAt  time.Time // when the last attempt to open a stream ended
}

// Subscribe returns a Subscription, with which a site receives messages from the secondaries in o.Peers. Nothing
// connects until Run is called.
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

// Run receives batches until ctx ends. If a stream has been silent for the duration ping, Run checks that the stream
// still works. A ping of zero means 45 s. The function took is called as each batch arrives, and must not block.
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
				s.pause(ctx, s.delay(i, failures))
			}
		})
	}
	wg.Wait()
}

// delay returns how long to wait before address i is dialed again.
func (s *Subscription) delay(i, failures int) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, refused := errors.AsType[*Problem](s.addresses[i].err)
	unsupported := refused && (p.Status == http.StatusBadRequest || p.Status == http.StatusUpgradeRequired)
	if unsupported && len(s.Arrival.Topics) == 0 {
		return unsupportedPause
	}
	return s.Delay(failures)
}

// dropClaims releases the secondaries that this subscription has reserved, so that the node's other subscriptions may
// receive from them.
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

// Hurry ends the wait that follows a failed connection, so that every waiting address is dialed again now.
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

// has returns the ids of the secondaries that already have an open stream, which a new stream to address i must not
// replace. If PreferFirst is set, only streams to addresses before i count, so a stream to a later address may be
// replaced. The caller holds s.mu.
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
			dialedAt:  time.Now(),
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
	if s.Admin != nil {
		e.called = func() { go s.openLine(&s.Peers[i]) }
	}
	stopWatching := context.AfterFunc(ctx, e.leave)
	defer stopWatching()
	ended := make(chan error, 1)
	e.start(func(b *envelope.Batch) error {
		b.Arrival = &s.Arrival
		took()
		return nil
	}, func(cause error) { ended <- cause })
	err = <-ended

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

// dial opens a stream to address i. If the secondary answered, dial returns the answer's headers, even when it also
// returns an error.
func (s *Subscription) dial(ctx context.Context, i int, ping time.Duration) (*socket, http.Header, error) {
	s.mu.Lock()
	request := url.Values{
		"topic": s.Arrival.Topics,
		"has":   append(s.has(i), s.others()...),
		"ping":  {strconv.FormatInt(ping.Milliseconds(), 10)},
		"node":  {strconv.FormatUint(s.Node, 16)},
		"run":   {strconv.FormatUint(s.handler.run, 16)},
		"admin": {"off"},
	}
	s.mu.Unlock()
	if s.Admin != nil {
		request.Set("admin", "on")
	}
	request.Set("values", "1")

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

// Open returns the address of each open stream, with the time at which that stream opened.
func (s *Subscription) Open() map[string]time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	open := map[string]time.Time{}
	for i, a := range s.addresses {
		if a.open {
			open[s.Peers[i].URL] = a.dialedAt
		}
	}
	return open
}

// State returns how many streams are open. The error says why each of the other addresses has no stream. It leaves out
// an address whose secondary has an open stream at another address.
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
