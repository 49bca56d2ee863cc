package transport

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/relay/relay/envelope"
)

// A site can open a stream on which the roles are reversed: the secondary sends, and the site receives. The site asks
// for this with receiveHeader, whose value has the form of a URL's query:
//
//	topic     a topic pattern that the site asks for; may repeat
//	node      the site's envelope.Batch.Node, in hex
//	run       random, and the same for all the streams of one process
//	ping      the longest time that the site stays silent, in milliseconds
//	has       the id of a secondary from which the site already receives; may repeat
//	values    present if the site can read a batch that has envelope.Batch.Values set
//	admin     "on" if the site takes admin requests on this link, and otherwise "off"; missing before relay 0.3.0
//
// A site that takes admin requests may ask for no topic. Its stream then carries only the calls for lines: see line.
//
// The answer has the secondary's id in secondaryHeader. The status is 409 if the site has listed that id under "has".
const (
	receiveHeader   = "Relay-Receive"
	secondaryHeader = "Relay-Secondary"

	// MaxReceive is the most topic patterns that a site may ask to receive.
	MaxReceive = 64
)

// Sites is the part of a secondary that sends messages to its sites.
type Sites interface {
	// Addressable returns an error if a valid message cannot reach the site that it is addressed to. It also returns an
	// error if the message's only destinations are sites, and the message can reach no site.
	Addressable(*envelope.Envelope) error
	// AdmitSite returns this node's id, and how long a send to the site may make no progress. It returns an error if
	// this node sends nothing to the site.
	AdmitSite(site string) (id string, timeout time.Duration, err error)
	// Attach is called with each site's stream once the stream is open.
	Attach(*Downlink)
	// NoteNoUpgrade is called when a site asks for a stream, and its request has lost the upgrade on the way.
	NoteNoUpgrade(site string)
}

// A Downlink is the sending end of a stream that a site has opened. It ends with that stream, and is safe for
// concurrent use.
type Downlink struct {
	Site   string
	Topics []string // the patterns of the topics that the site asks to receive
	Node   uint64   // the id of the site's node, the same as in envelope.Batch.Node
	Run    uint64   // a random id of the site's process; all the streams of that process have the same id

	takesValues bool  // set if the site can read a batch that has envelope.Batch.Values set
	refusal     error // why the site takes no admin requests, or nil if it takes them

	stream  *stream
	socket  *socket
	handler *handler
	place   *list.Element // this stream's entry in the handler's list of open streams

	mu        sync.Mutex
	listeners []Listener
}

// downlink serves a site's request for a stream.
func (h *handler) downlink(w http.ResponseWriter, r *http.Request) error {
	d := &Downlink{Site: h.Origin(r.Context()), handler: h}
	ping, has, err := d.readRequest(r.Header.Get(receiveHeader))
	switch {
	case err != nil:
		return refusal{http.StatusBadRequest, fmt.Errorf("header %s: %w", receiveHeader, err)}
	case d.Site == "" || h.Sites == nil:
		const advice = "run `relay invite NAME` at this secondary, and put the URL that it prints in `to`"
		return refusal{http.StatusForbidden, errors.New("only a site can receive: " + advice)}
	}

	id, timeout, err := h.Sites.AdmitSite(d.Site)
	w.Header().Set(secondaryHeader, id)
	receives := len(d.Topics) > 0
	if !receives {
		timeout = lineSilence // any invited relay may open a stream for admin requests, even if it gets no messages
	} else if err != nil {
		return err
	}
	if slices.Contains(has, id) {
		return refusal{http.StatusConflict, errors.New("the site receives from this secondary at another address")}
	}

	d.stream = &stream{
		owner:   d,
		timeout: timeout,
		idle:    2*ping + timeout,
		pinged:  true,
		sent:    history{size: siteHistoryBytes},
	}
	w.Header().Set(progressHeader, strconv.FormatInt(timeout.Milliseconds()/4, 10))
	sock, err := acceptStream(w, r, timeout, d.stream.wrote)
	if err != nil {
		return nil //nolint:nilerr // the WebSocket library has already answered the request
	}
	d.socket = sock

	d.place = h.streams.add(&openStream{request: withoutHandshake(r), leave: sock.close, stays: true})
	if d.place == nil {
		sock.close()
		return nil
	}
	d.stream.start(nil, func(context.Context) (*socket, error) { return sock, nil })
	h.lines.addStream(d)
	if receives {
		h.Sites.Attach(d)
	}
	return nil
}

// readRequest parses the value of receiveHeader. It sets the fields of d, and returns the other values.
func (d *Downlink) readRequest(header string) (ping time.Duration, has []string, err error) {
	values, err := url.ParseQuery(header)
	var ms uint64
	var errs [3]error
	d.Node, errs[0] = strconv.ParseUint(values.Get("node"), 16, 64)
	d.Run, errs[1] = strconv.ParseUint(values.Get("run"), 16, 64)
	ms, errs[2] = strconv.ParseUint(values.Get("ping"), 10, 32)
	d.Topics = values["topic"]
	d.takesValues = values.Has("values")
	switch values.Get("admin") {
	case "on":
	case "":
		d.refusal = ErrSiteTooOld
	default:
		d.refusal = ErrSiteRefuses
	}
	useless := len(d.Topics) == 0 && d.refusal != nil
	if errors.Join(err, errors.Join(errs[:]...)) != nil || useless || len(d.Topics) > MaxReceive {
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
	d.handler.lines.removeStream(d)
	d.handler.streams.remove(d.place)
	for _, c := range e.calls {
		c.done(envelope.Ack{}, &SendError{Err: e.cause, NotSent: !c.sent})
	}
}

// Listen adds a listener, until stop is called. The listener gets the receipts of every lane.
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

// Start sends a batch to the site, and does not wait. Batches are sent and answered in the order of the calls to Start.
// done is called with the result, and must not block. An error passed to done is a *SendError.
func (d *Downlink) Start(ctx context.Context, b *envelope.Batch, done func(envelope.Ack, error)) {
	b.Values = b.Values && d.takesValues
	if !d.stream.add(&outgoing{ctx: ctx, batch: b, done: done}) {
		done(envelope.Ack{}, &SendError{Err: errStreamClosed, NotSent: true})
	}
}

// Send sends a batch to the site, and waits for the answer.
func (d *Downlink) Send(ctx context.Context, b *envelope.Batch) (envelope.Ack, error) {
	return await(func(done answerFunc) { d.Start(ctx, b, done) })
}

// Context returns a context that ends with the stream. Its cause says why the stream ended.
func (d *Downlink) Context() context.Context { return d.stream.ctx }

// Heard returns when the site last sent a frame.
func (d *Downlink) Heard() time.Time {
	d.stream.mu.Lock()
	defer d.stream.mu.Unlock()
	return d.stream.heardAt
}

// Bytes returns how many bytes the stream has carried both ways, before any encryption.
func (d *Downlink) Bytes() uint64 { return d.socket.conn.bytes.Load() }

// Drop ends the stream. It never blocks.
func (d *Downlink) Drop(why error) { d.stream.stop(why) }
