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
	unopened  int       // how many streams in a row connected but got no answer; a failed check resets it
}

// How long batches go as POSTs, after a POST has worked where a stream did not.
const (
	postAfterRefusal = time.Hour   // the stream was refused, or never answered
	postAfterFailure = time.Minute // the stream got a server error, which may pass soon
)

// start sends a call to the current peer: on the stream, which it opens if necessary, or else as a POST.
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

// open returns a new stream to a peer, with its first call queued.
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
		failure.RetryAfter = time.Second // a frame has no headers, so use the wait that WriteProblem asks for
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

// ended handles the calls that a stream has left unanswered. It sends them as POSTs if the peer refused the stream. It
// sends them once more on a new stream if the old stream was dead before they began. Otherwise it fails them.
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
	case d.status != 0:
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

// fail fails several calls for one cause. The cause counts as one failure of the peer, or as none if counted is set.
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

// postInstead sends calls as POSTs, in order. If a POST works, later batches also go as POSTs for the time stay. If a
// POST fails, the calls after it fail too.
func (s *Sender) postInstead(peer int, calls []*outgoing, stay time.Duration) {
	for i, c := range calls {
		if failure := s.post(peer, c, postOptions{stay: stay}); failure != nil {
			s.fail(peer, calls[i+1:], SendError{Err: failure.Err}, true)
			return
		}
	}
}

type postOptions struct {
	fresh bool          // use a new connection
	stay  time.Duration // if the POST works, later batches to this peer go as POSTs for this long
}

// post sends one call as a POST, and passes the result to the call. It also returns any failure.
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

// finish passes a result to the call's done function. But if the call was a trial that failed, finish sends the call
// again, to the peer that was in use before.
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
