package transport

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"
)

// A line is a WebSocket that carries head office's admin requests to a site, one at a time. Head office asks for a line
// with a frameCall on the site's stream, and the site opens the line with GET /v1/link and the header lineHeader.
//
// The requests do not travel on the site's stream itself, for two reasons. A large answer would delay the messages
// there. And some requests, such as a pause, a discard or a reload, close that stream before they have their answer.
//
// A line has the stream's framing. One request goes like this:
//
//	head office                                     site
//	framePing     ─▶
//	              ◀─  frameProgress                 the line still works, and may be used
//	frameRequest  ─▶                                the request, as HTTP/1.1
//	              ◀─  frameProgress                 every lineProgress, until the answer has ended
//	              ◀─  frameAnswer                   the status, and then the content type
//	              ◀─  frameData                     a piece of the body; may repeat
//	              ◀─  frameEnd                      the body is complete
const (
	frameRequest = 32
	frameAnswer  = 33
	frameData    = 34
	frameEnd     = 35

	lineHeader = "Relay-Line"

	maxLines      = 8         // the most lines between head office and one site
	maxLineFrame  = 128 << 10 // the largest frame, which is enough for the largest request of the admin API
	lineDataBytes = 32 << 10  // the most bytes in one frameData
	lineProgress  = 2 * time.Second
	lineSilence   = 10 * time.Second // head office gives up when a site sends nothing for this long
	lineIdle      = 30 * time.Second // head office closes a line that it has not used for this long
	siteLineIdle  = 2 * lineIdle     // a site does the same after this long, in case head office has vanished
)

// A line is either end of such a WebSocket. Only one goroutine may read from it.
type line struct {
	*socket
	silence time.Duration // the line is closed if a read gets no byte for this long
	silent  atomic.Bool   // set if the line was closed for that reason
}

// read returns the next frame's kind and body.
func (l *line) read() (kind byte, body []byte, err error) {
	timer := time.AfterFunc(l.silence, func() {
		l.silent.Store(true)
		l.close()
	})
	defer timer.Stop()

	kind, rest, err := l.next()
	if err == nil {
		watched := readerFunc(func(p []byte) (int, error) {
			timer.Reset(l.silence)
			return rest.Read(p[:min(len(p), 2*minStep)])
		})
		body, err = io.ReadAll(io.LimitReader(watched, maxLineFrame+1))
	}
	switch {
	case l.silent.Load():
		return 0, nil, stalled(l.silence)
	case err != nil:
		return 0, nil, errors.New("the connection closed")
	case len(body) > maxLineFrame:
		return 0, nil, fmt.Errorf("a frame is over %d bytes", maxLineFrame)
	}
	body, err = l.verify([]byte{kind}, body)
	return kind, body, err
}

// send writes one frame. It closes the line if that takes longer than the slowest allowed link needs.
func (l *line) send(kind byte, body []byte) error {
	timer := time.AfterFunc(writeTimeout+atFloorRate(len(body)), l.close)
	defer timer.Stop()
	return l.write(append([]byte{kind}, body...))
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }
