package main

import (
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/relay/relay/internal/config"
)

const (
	logQueueBytes = 1 << 20                // the most log text that may wait to be written
	flushWithin   = 500 * time.Millisecond // how long an exiting process waits for its last log lines to be written
)

// A logQueue is a writer that never blocks. It queues log lines, and a goroutine writes them to stderr. While the queue
// holds logQueueBytes or more, new lines are dropped. When stderr accepts writes again, the queue logs the number of
// dropped lines.
type logQueue struct {
	wake chan struct{}
	done chan struct{}

	mu      sync.Mutex
	waiting []byte
	dropped int
	closed  bool
	log     *slog.Logger // logs the number of dropped lines; its output goes into this queue too
}

func startLogQueue(w io.Writer) *logQueue {
	q := &logQueue{wake: make(chan struct{}, 1), done: make(chan struct{})}
	q.logger(config.Log{})
	go q.drain(w)
	return q
}

// logger returns a logger that writes to q, and the variable that sets the logger's level.
func (q *logQueue) logger(settings config.Log) (*slog.Logger, *slog.LevelVar) {
	level := new(slog.LevelVar)
	level.Set(settings.Level)
	options := &slog.HandlerOptions{Level: level}
	var handler slog.Handler = slog.NewTextHandler(q, options)
	if settings.Format == "json" {
		handler = slog.NewJSONHandler(q, options)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.log = slog.New(handler)
	return q.log, level
}

func (q *logQueue) Write(line []byte) (int, error) {
	q.mu.Lock()
	if len(q.waiting) < logQueueBytes {
		q.waiting = append(q.waiting, line...)
	} else {
		q.dropped++
	}
	q.mu.Unlock()
	q.notify()
	return len(line), nil
}

// Close waits until the queued log lines are written, but no longer than flushWithin.
func (q *logQueue) Close() {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	q.notify()
	select {
	case <-q.done:
	case <-time.After(flushWithin):
	}
}

func (q *logQueue) notify() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *logQueue) drain(w io.Writer) {
	defer close(q.done)
	var lines []byte
	for range q.wake {
		q.mu.Lock()
		spent := lines[:0]
		lines = q.waiting
		q.waiting = spent
		dropped := q.dropped
		closed := q.closed
		log := q.log
		q.dropped = 0
		q.mu.Unlock()

		if dropped > 0 {
			log.Error("dropped log lines, because nothing was reading stderr", "count", dropped)
		}
		if len(lines) > 0 {
			// A failed write to the log cannot be reported anywhere.
			_, _ = w.Write(lines)
		}
		if closed && dropped == 0 {
			return
		}
	}
}
