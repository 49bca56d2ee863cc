package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/mqttconn"
)

const (
	// steadyAfter is how long a connection must last to end a run of failures. Two clients with one id take the session
	// from each other again and again, and each connection works for a moment.
	steadyAfter = 10 * time.Second
	// cutsToReport is how many connections in a row must be cut short before status names a shared client id.
	cutsToReport = 5

	lossShownFor = 24 * time.Hour
)

// Status describes the source. It is safe for concurrent use.
func (r *Runner) Status() api.Source {
	r.status.mu.Lock()
	s := r.status.describe()
	r.status.mu.Unlock()
	s.Kind = "mqtt"
	s.Target = r.opts.Broker.Target.String()
	s.ClientID = r.opts.Broker.ClientID
	s.Accepted = r.opts.Accepted()
	return s
}

// status collects what a Runner last reported, and logs each change.
type status struct {
	name string
	log  *slog.Logger

	mu       sync.Mutex
	failure  error // why the last connection failed; nil once the next is subscribed
	failures int   // how many connections in a row have failed
	cuts     int   // how many connections in a row the broker has accepted, and soon closed
	current  connection

	loss   string // the last thing that may have lost messages
	lostAt time.Time
}

// connection is the part of status that starts anew with each connection.
type connection struct {
	since      time.Time // zero while there is no connection
	version    string
	subscribed bool
	refusal    string // what is wrong with a subscription
	noRoom     error
	kept       int    // how many messages stay at the broker
	keptCause  string // names the first of them
}

func (s *status) connected(version string) {
	s.change(func() { s.current = connection{since: time.Now(), version: version} })
}

func (s *status) subscribed(refusal string) {
	s.change(func() {
		s.failure = nil
		s.failures = 0
		s.current.subscribed = true
		s.current.refusal = refusal
	})
}

func (s *status) failed(err error) {
	s.change(func() {
		s.failure = err
		s.failures++
		s.cuts++
		if !errors.Is(err, mqttconn.ErrHungUp) || time.Since(s.current.since) > steadyAfter {
			s.cuts = 0
		}
		s.current = connection{}
	})
}

// waiting records why a message cannot be stored now, or nil.
func (s *status) waiting(noRoom error) { s.change(func() { s.current.noRoom = noRoom }) }

func (s *status) isWaiting() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current.noRoom != nil
}

func (s *status) keptAtBroker(cause string) {
	s.change(func() {
		s.current.kept++
		if s.current.kept == 1 {
			s.current.keptCause = cause
		}
	})
}

func (s *status) lost(cause string) {
	s.log.Warn("source may have lost messages", "source", s.name, "cause", cause)
	s.change(func() {
		s.loss = cause
		s.lostAt = time.Now()
	})
}

func (s *status) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.describe()
	edit()
	switch after := s.describe(); {
	case before.State == after.State && (before.Cause == "") == (after.Cause == ""):
	case after.Cause != "":
		s.log.Warn("source is held up", "source", s.name, "cause", after.Cause)
	default:
		s.log.Info("source is ready", "source", s.name, "mqtt", after.Protocol)
	}
}

// describe returns the source's state, and its cause. The caller holds s.mu.
func (s *status) describe() api.Source {
	c := &s.current
	d := api.Source{Name: s.name, State: "ready", Protocol: c.version, Oversized: c.kept, Failures: s.failures}
	if s.failure != nil {
		d.LastError = s.failure.Error()
	}
	if s.loss != "" && time.Since(s.lostAt) < lossShownFor {
		d.Warning = fmt.Sprintf("at %s, %s", s.lostAt.UTC().Format(time.RFC3339), s.loss)
	}

	const brokerKeeps = "the broker keeps its messages, but only up to the limit of its own queue"
	switch {
	case s.cuts >= cutsToReport && (c.since.IsZero() || time.Since(c.since) < steadyAfter):
		d.State = "backoff"
		d.Cause = "the broker keeps closing the connection, as it does if another client has the same client id"
		d.NextStep = "give each relay its own name, or its own client_id in the URL; see also the broker's log"
	case c.noRoom != nil:
		d.State = "waiting"
		d.Cause = c.noRoom.Error()
		d.NextStep = "relay reads nothing until there is room; " + brokerKeeps
	case s.failure != nil:
		d.State = "backoff"
		d.Cause = "cannot take messages: " + d.LastError
		d.NextStep = "relay keeps trying; " + brokerKeeps
	case !c.subscribed:
		d.State = "connecting"
	case c.refusal != "":
		d.Cause = c.refusal
		d.NextStep = "other topics go on; see what the broker allows relay's user, or edit subscribe"
	case c.kept > 0:
		d.Cause = c.keptCause
		d.NextStep = "it stays at the broker, and other messages go on; if it has under 32 MiB, " +
			"raise storage.max_bytes and restart, or else take it with another client under relay's client id"
	}
	return d
}
