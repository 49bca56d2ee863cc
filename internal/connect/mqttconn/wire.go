package mqttconn

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

// WriteBytes is the most bytes in one write to the network. Each write has its own time limit, so a large message can
// take as long as it needs while it makes progress.
const WriteBytes = 16 << 10

// These errors tell the two ways in which an open connection fails.
var (
	ErrHungUp = errors.New("the broker closed the connection")
	ErrSilent = errors.New("the broker does not answer")
)

// A wire is a network connection on which every read and write has a time limit. Its errors are ErrHungUp or ErrSilent.
type wire struct {
	conn         net.Conn
	writeTimeout time.Duration

	// Only the goroutine that reads uses these fields.
	readTimeout time.Duration
	readErr     error
}

func (w *wire) Read(b []byte) (int, error) {
	_ = w.conn.SetReadDeadline(time.Now().Add(w.readTimeout)) // if the connection is closed, Read says so
	n, err := w.conn.Read(b)
	w.readErr = explain(err, w.readTimeout)
	return n, w.readErr
}

func (w *wire) Write(b []byte) (written int, err error) {
	for written < len(b) && err == nil {
		_ = w.conn.SetWriteDeadline(time.Now().Add(w.writeTimeout)) // if the connection is closed, Write says so
		var n int
		n, err = w.conn.Write(b[written:min(written+WriteBytes, len(b))])
		written += n
	}
	return written, explain(err, w.writeTimeout)
}

func explain(err error, timeout time.Duration) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%w within %v", ErrSilent, timeout)
	case errors.Is(err, io.EOF):
		return ErrHungUp
	}
	return fmt.Errorf("%w: %w", ErrHungUp, err)
}
