package transport

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/relay/relay/envelope"
)

// A carrier records whether the network path to one peer can carry a stream, or only POSTs.
type carrier struct {
	postUntil time.Time // until this time, batches go as POSTs
	// unopened counts the attempts in a row to open a stream that made a connection but got no answer. A failed health
	// check resets the count.
	unopened int
}

// If a stream cannot be opened but a POST works, the sender keeps using POSTs for one of these times before it tries a
// stream again.
const (
	postAfterRefusal = time.Hour   // used if the request for a stream was refused, or never answered
	postAfterFailure = time.Minute // used if the request for a stream got a 5xx error, which may be temporary
)

// start sends the batch of c to the peer that is in use. It uses the stream, and opens the stream if necessary. If
// streams cannot be used with that peer, it sends a POST.
func (s *Sender) start(c *outgoing) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !c.batch.Empty() {
		before := s.route.current
		s.route.sending(time.Now())
		s.leave(before)
	}

	peer := s.route.current
	if !s.streams() {
		var stay time.Duration
		if s.carriers[peer].unopened >= 2 {
			stay = postAfterRefusal
		}
		go s.postInstead(peer, []*outgoing{c}, stay)
		return
	}
	if s.stream == nil || !s.stream.add(c) {
		s.stream = s.open(peer, c)
	}
}

// open returns a new stream to a peer, with first queued as the first batch to send.
func (s *Sender) open(peer int, first *outgoing) *stream {
	owner := &uplink{sender: s, peer: peer}
	st := &stream{owner: owner, timeout: s.opts.Timeout, idle: streamIdle}
	st.start(first, func(ctx context.Context) (*socket, error) {
		o := dialOptions{timeout: s.opts.Timeout, connected: st.progress, wrote: st.wrote}
		return s.opts.Peers[peer].dial(ctx, o, &owner.dialing)
	})
	return st
}

// An uplink is the owner of one stream from a Sender to a peer. It passes the stream's events on to the Sender.
type uplink struct {
	sender  *Sender
	peer    int
	dialing dialing
}

func (u *uplink) answered(c *outgoing, ack envelope.Ack, failure *SendError) {
	if failure != nil && failure.Status == http.StatusServiceUnavailable {
		failure.RetryAfter = time.Second // an error on a stream has no Retry-After, so use WriteProblem's default
	}
	u.sender.finish(u.peer, c, ack, failure)
}

func (u *uplink) pushed(receiver string, r envelope.Receipt) {
	if l := u.sender.listening(); l != nil {
		l.Pushed(receiver, r)
	}
}

func (u *uplink) ended(e ending) { u.sender.ended(u.peer, e, &u.dialing) }

func (s *Sender) listening() Listener {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.listener
}

// ended handles the batches that had no answer when their stream ended. If the peer refused to open the stream, they
// are sent as POSTs. If the stream was already dead before they were sent, they are sent once more on a new stream.
// Otherwise their sends fail.
func (s *Sender) ended(peer int, e ending, d *dialing) {
	cancelled := errors.Is(e.cause, context.Canceled)
	s.mu.Lock()
	c := &s.carriers[peer]
	if e.opened {
		c.unopened = 0
	} else if d.connected.Load() && d.status == 0 && !cancelled {
		c.unopened++
	}
	l := s.listener
	s.mu.Unlock()
	if l != nil && e.opened && !errors.Is(e.cause, errStreamIdle) {
		l.Cut()
	}

	switch {
	case len(e.calls) == 0:
	case d.status >= http.StatusInternalServerError && d.status != http.StatusNotImplemented:
		s.postInstead(peer, e.calls, postAfterFailure)
	// A gateway may refuse a WebSocket message for its size, and still carry a POST.
	case d.status != 0, errors.Is(e.cause, errStreamTooBig):
		s.postInstead(peer, e.calls, postAfterRefusal)
	case e.stale && !e.calls[0].retried:
		for _, c := range e.calls {
			c.retried = true
			s.start(c)
		}
	default:
		cause := s.opts.Peers[peer].broken(context.Background(), e.cause)
		failure := &SendError{Err: cause, Shrink: e.opened && !cancelled}
		if p, ok := errors.AsType[*Problem](e.cause); ok {
			failure = refusedWith(p, 0)
		}
		s.fail(peer, e.calls, *failure, cancelled)
	}
}

// fail ends several sends with the same error. Together they count as only one failure of the peer, for the decision to
// move to another peer. If counted is set, they do not count at all.
func (s *Sender) fail(peer int, calls []*outgoing, failure SendError, counted bool) {
	for _, c := range calls {
		own := failure
		own.NotSent = !c.sent
		own.TooLarge = failure.TooLarge && c == calls[0]
		wasAside := c.aside
		c.aside = wasAside || counted
		counted = counted || !wasAside
		s.finish(peer, c, envelope.Ack{}, &own)
	}
}

// postInstead sends the batches in calls as POSTs, in order, instead of on a stream. If a POST works, later batches
// also go as POSTs, for the duration stay. If a POST fails, the remaining calls fail too.
func (s *Sender) postInstead(peer int, calls []*outgoing, stay time.Duration) {
	for i, c := range calls {
		if failure := s.post(peer, c, postOptions{stay: stay}); failure != nil {
			s.fail(peer, calls[i+1:], SendError{Err: failure.Err}, true)
			return
		}
	}
}

type postOptions struct {
	fresh bool          // if set, the POST uses a new connection
	stay  time.Duration // if the POST works, later batches to this peer go as POSTs for this long
}

// post sends the batch of c as a POST, and passes the result to finish. It also returns any failure.
func (s *Sender) post(peer int, c *outgoing, o postOptions) *SendError {
	s.mu.Lock()
	a := attempt{peer: &s.opts.Peers[peer], timeout: s.opts.Timeout, doublings: s.doublings, fresh: o.fresh}
	s.mu.Unlock()

	start := time.Now()
	ack, failure := a.run(c.ctx, c.batch)

	s.mu.Lock()
	if a.unanswered && !c.aside {
		s.doublings = min(s.doublings+1, maxDoublings)
	} else if failure == nil && time.Since(start) < s.opts.Timeout && !c.aside {
		s.doublings = max(s.doublings-1, 0)
	}
	if failure == nil && o.stay > 0 {
		s.carriers[peer] = carrier{postUntil: time.Now().Add(o.stay)}
	}
	s.mu.Unlock()

	if failure != nil && c.sent {
		failure.NotSent = false
	}
	s.finish(peer, c, ack, failure)
	return failure
}

// finish passes the result of a send to c.done. The exception is a failed trial, which is a batch that tested whether a
// preferred peer works again (see route). finish sends that batch again, to the peer that was in use before the trial.
func (s *Sender) finish(peer int, c *outgoing, ack envelope.Ack, failure *SendError) {
	if !c.aside && !errors.Is(c.ctx.Err(), context.Canceled) {
		failedTrial := s.record(peer, c.batch, ack, failure)
		if failedTrial {
			c.sent = c.sent || !failure.NotSent
			s.start(c)
			return
		}
	}
	if failure != nil {
		c.done(envelope.Ack{}, failure)
		return
	}
	ack.Address = s.opts.Peers[peer].URL
	c.batch.InUse = c.writers.Load() > 0
	c.done(ack, nil)
}
