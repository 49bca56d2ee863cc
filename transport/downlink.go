package transport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/relay/relay/envelope"
)

// A site opens a stream on which the roles are reversed by adding receiveHeader, in the form of a
// URL's query:
//
//	topic     each pattern that it asks for
//	node      as in envelope.Batch, in hex
//	run       random, and the same for all the streams of one process
//	ping      the longest that it stays silent, in milliseconds
//	has       each secondary from which it receives already
//
// The answer has the secondary's id in secondaryHeader. It is a 409 if that is among those that the site has.
const (
	receiveHeader   = "Relay-Receive"
	secondaryHeader = "Relay-Secondary"

	// MaxReceive is the most patterns that a site may ask for.
	MaxReceive = 64
)

// Sites is the part of a node that sends down to sites.
type Sites interface {
	// Addressable returns why a valid message cannot reach the site that it is for, or why a message that only
	// sites would get cannot reach any.
	Addressable(*envelope.Envelope) error
	// AdmitSite returns the node's id and how long a send to a site may make no progress, or else why the
	// site gets nothing here.
	AdmitSite(site string) (id string, timeout time.Duration, err error)
	// Attach is given each stream once it is open.
	Attach(*Downlink)
}

// A Downlink is the sending end of a stream that a site has opened. It lasts as long as that does, and is
// safe for concurrent use.
type Downlink struct {
	Site      string
	Topics    []string // that it asks for
	Node, Run uint64

	stream *stream
	bytes  *atomic.Uint64

	mu        sync.Mutex
	listeners []Listener
}

// downlink serves a site's request for a stream.
func (h *handler) downlink(w http.ResponseWriter, r *http.Request) error {
	d := &Downlink{Site: h.Origin(r.Context())}
	ping, has, err := d.readRequest(r.Header.Get(receiveHeader))
	switch {
	case err != nil:
		return refusal{http.StatusBadRequest, fmt.Errorf("header %s: %w", receiveHeader, err)}
	case d.Site == "" || h.Sites == nil:
		return refusal{
			http.StatusForbidden,
			errors.New(
				"only a site can receive: run `relay invite NAME` at this secondary, and put the URL that it prints in `to`",
			),
		}
	}
	id, timeout, err := h.Sites.AdmitSite(d.Site)
	w.Header().Set(secondaryHeader, id)
	if err != nil {
		return err
	} else if slices.Contains(has, id) {
		return refusal{http.StatusConflict, errors.New("the site receives from this secondary at another address")}
	}
	w.Header().Set(progressHeader, strconv.FormatInt(timeout.Milliseconds()/4, 10))
	sock, err := acceptStream(w, r, timeout)
	if err != nil {
		return nil //nolint:nilerr // the library has answered
	}

	place := h.streams.add(&openStream{request: r, leave: sock.close, stays: true})
	if place == nil {
		sock.close()
		return nil
	}
	d.bytes = &sock.conn.bytes
	d.stream = &stream{
		timeout:  timeout,
		idle:     2*ping + timeout,
		pinged:   true,
		sent:     history{size: siteHistoryBytes},
		answered: d.answered,
		pushed:   d.pushed,
	}
	d.stream.ended = func(e ending) {
		h.streams.remove(place)
		d.ended(e)
	}
	d.stream.start(nil, func(context.Context, func()) (*socket, error) { return sock, nil })
	h.Sites.Attach(d)
	return nil
}

func (d *Downlink) readRequest(header string) (ping time.Duration, has []string, err error) {
	values, err := url.ParseQuery(header)
	var ms uint64
	var errs [3]error
	d.Node, errs[0] = strconv.ParseUint(values.Get("node"), 16, 64)
	d.Run, errs[1] = strconv.ParseUint(values.Get("run"), 16, 64)
	ms, errs[2] = strconv.ParseUint(values.Get("ping"), 10, 32)
	d.Topics = values["topic"]
	if errors.Join(err, errors.Join(errs[:]...)) != nil || len(d.Topics) == 0 || len(d.Topics) > MaxReceive {
		return 0, nil, fmt.Errorf("want node, run, ping, and 1 to %d topics", MaxReceive)
	}
	for _, pattern := range d.Topics {
		if err := envelope.CheckPattern(pattern); err != nil {
			return 0, nil, err
		}
	}
	return time.Duration(ms) * time.Millisecond, values["has"], nil
}

func (d *Downlink) answered(c *outgoing, ack envelope.Ack, failure *SendError) {
	if failure != nil {
		c.done(envelope.Ack{}, failure)
		return
	}
	ack.Address = d.Site
	c.done(ack, nil)
}

func (d *Downlink) pushed(receiver string, r envelope.Receipt) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, l := range d.listeners {
		l.Pushed(receiver, r)
	}
}

func (d *Downlink) ended(e ending) {
	for _, c := range e.calls {
		c.done(envelope.Ack{}, &SendError{Err: e.cause, NotSent: !c.sent})
	}
}

// Listen adds a listener, until stop is called. It is given the receipts of every lane.
func (d *Downlink) Listen(l Listener) (stop func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.listeners = append(d.listeners, l)
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.listeners = slices.DeleteFunc(d.listeners, func(other Listener) bool { return other == l })
	}
}

// Start is as in Sender.
func (d *Downlink) Start(ctx context.Context, b *envelope.Batch, done func(envelope.Ack, error)) {
	if !d.stream.add(&outgoing{ctx: ctx, batch: b, done: done}) {
		done(envelope.Ack{}, &SendError{Err: errStreamClosed, NotSent: true})
	}
}

// Send is Start for a caller that waits.
func (d *Downlink) Send(ctx context.Context, b *envelope.Batch) (envelope.Ack, error) {
	return await(&outgoing{}, func(c *outgoing) { d.Start(ctx, b, c.done) })
}

// Context returns a context that ends with the stream, and has the cause.
func (d *Downlink) Context() context.Context { return d.stream.ctx }

// Heard returns when the site last sent a frame.
func (d *Downlink) Heard() time.Time {
	d.stream.mu.Lock()
	defer d.stream.mu.Unlock()
	return d.stream.heardAt
}

// Bytes returns how many bytes the stream has carried both ways, before any encryption.
func (d *Downlink) Bytes() uint64 { return d.bytes.Load() }

// Drop ends the stream. It never blocks.
func (d *Downlink) Drop(why error) { d.stream.stop(why) }
