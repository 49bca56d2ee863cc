package transport

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"
)

// These errors say why head office could not pass an admin request to a site. The site has not seen the request.
var (
	ErrSiteAway    = errors.New("the site has no stream open")
	ErrSiteTooOld  = errors.New("the site's relay cannot take admin requests")
	ErrSiteRefuses = errors.New("the site takes no admin requests on this link")
	ErrSiteSilent  = errors.New("the site does not respond")
	ErrSiteBusy    = errors.New("the site is answering too many admin requests")
)

const (
	// awayAfter is how long a request waits for a site that has no stream. A site closes its stream for a moment during
	// a reload or a discard, and the next request should not fail for that.
	awayAfter = 2 * time.Second
	// lookEvery is how often a request that waits for a line checks whether the site has opened a new stream.
	lookEvery = 20 * time.Millisecond
)

// lines keeps head office's lines to its sites, and the streams on which it can ask for more.
type lines struct {
	mu      sync.Mutex
	streams map[string]*Downlink // each site's newest stream
	pools   map[string]*linePool // only for the sites that have a request or a line now
}

// A linePool passes the lines of one site to the requests that need them.
type linePool struct {
	idle     chan *pooledLine // has no buffer: the goroutine of each idle line waits to send on it
	requests int              // guarded by lines.mu
	lines    int              // guarded by lines.mu
}

// A pooledLine is head office's end of a line.
type pooledLine struct {
	line
	// done gets one value when a request has finished with the line: true if the line can be used again.
	done chan bool
}

// addStream makes d the stream on which its site is asked for lines. An older stream that was open only for that
// purpose is closed.
func (ls *lines) addStream(d *Downlink) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if old := ls.streams[d.Site]; old != nil && len(old.Topics) == 0 {
		old.Drop(errors.New("a newer stream has taken its place"))
	}
	if d.Context().Err() == nil {
		ls.streams[d.Site] = d
	}
}

func (ls *lines) removeStream(d *Downlink) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.streams[d.Site] == d {
		delete(ls.streams, d.Site)
	}
}

func (ls *lines) stream(site string) *Downlink {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.streams[site]
}

// addRequest counts a request for a site, and returns the site's pool. It returns nil if the site has too many.
func (ls *lines) addRequest(site string) *linePool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.pools[site] == nil {
		ls.pools[site] = &linePool{idle: make(chan *pooledLine)}
	}
	pool := ls.pools[site]
	if pool.requests == maxLines {
		return nil
	}
	pool.requests++
	return pool
}

// addLine counts a line of a site, and returns the site's pool. It returns nil if head office needs no more lines from
// the site.
func (ls *lines) addLine(site string) *linePool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	pool := ls.pools[site]
	if pool == nil || pool.lines == maxLines {
		return nil
	}
	pool.lines++
	return pool
}

// remove undoes addRequest or addLine. count is the field of the site's pool that the call has raised.
func (ls *lines) remove(site string, count *int) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	*count--
	if pool := ls.pools[site]; pool.requests+pool.lines == 0 {
		delete(ls.pools, site)
	}
}

// acceptLine serves a site's request to open a line. It offers the line to the requests for that site, until the line
// fails or is idle for lineIdle.
func (h *handler) acceptLine(w http.ResponseWriter, r *http.Request) error {
	site := h.Origin(r.Context())
	if site == "" {
		return errNotInvited
	}
	pool := h.lines.addLine(site)
	if pool == nil {
		return refusal{http.StatusConflict, errors.New("head office needs no connection for admin requests now")}
	}
	defer h.lines.remove(site, &pool.lines)

	sock, err := acceptStream(w, r, lineSilence, nil)
	if err != nil {
		return nil //nolint:nilerr // the WebSocket library has already answered the request
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	context.AfterFunc(ctx, sock.close)
	place := h.streams.add(&openStream{request: r, leave: cancel, stays: true})
	if place == nil {
		return nil
	}
	defer h.streams.remove(place)

	l := &pooledLine{line: line{socket: sock, silence: lineSilence}, done: make(chan bool, 1)}
	for usable := true; usable; {
		select {
		case pool.idle <- l:
			usable = <-l.done
		case <-time.After(lineIdle):
			usable = false
		case <-ctx.Done():
			usable = false
		}
	}
	return nil
}

// take returns a line that works. If the site has no idle line, take asks the site for one.
func (ls *lines) take(ctx context.Context, site string, pool *linePool) (*pooledLine, error) {
	began := time.Now()
	var called *Downlink // the stream on which the site was last asked for a line
	for time.Since(began) < lineSilence {
		select {
		case l := <-pool.idle:
			if l.works(ctx) {
				return l, nil
			}
			l.done <- false
			called = nil
			continue
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(lookEvery):
		}

		switch stream := ls.stream(site); {
		case stream == nil && time.Since(began) >= awayAfter:
			return nil, ErrSiteAway
		case stream == nil || stream == called:
		case stream.refusal != nil:
			return nil, stream.refusal
		default:
			called = stream
			// Ignore a failure to write: the stream then ends, and the site is asked again on its next stream.
			go func() { _ = stream.socket.write([]byte{frameCall}) }()
		}
	}
	return nil, ErrSiteSilent
}

// works reports whether the site still answers on the line. Without this check, a request could be sent on a line that
// the site has just closed, and nobody would know whether the site had acted on the request.
func (l *pooledLine) works(ctx context.Context) bool {
	limit := time.AfterFunc(lineSilence, l.close)
	defer limit.Stop()
	stopWatching := context.AfterFunc(ctx, l.close)
	defer stopWatching()
	if l.send(framePing, nil) != nil {
		return false
	}
	kind, _, err := l.read()
	return err == nil && kind == frameProgress
}
