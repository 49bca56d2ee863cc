package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/relay/relay/internal/connect/mqttconn"
)

const (
	// readAheadBytes limits the messages that are read and not yet stored. A message counts for its packet's size and
	// itemBytes.
	readAheadBytes = 4 << 20
	itemBytes      = 1 << 10

	// roomEvery is how often a message that has no room is offered to the node again.
	roomEvery = 100 * time.Millisecond
)

// A session is the work on one connection. One goroutine reads packets ahead. The other does all the rest, so the
// messages that arrive during one sync share the next.
type session struct {
	*Runner
	conn *mqttconn.Conn

	packets   chan mqttconn.Packet // closed when reading has failed
	readErr   error                // set before packets is closed
	readAhead *semaphore.Weighted

	queue       []item
	subscribing []string        // the filters that the broker has yet to answer
	refused     []string        // the filters that the broker has refused
	kept        map[uint16]bool // the packet ids of the messages that stay at the broker
}

func newSession(r *Runner, conn *mqttconn.Conn) *session {
	return &session{
		Runner:    r,
		conn:      conn,
		packets:   make(chan mqttconn.Packet, readAheadBytes/itemBytes),
		readAhead: semaphore.NewWeighted(readAheadBytes),
		kept:      map[uint16]bool{},
	}
}

// run takes messages until the connection fails or ctx ends, and then closes the connection.
func (s *session) run(ctx context.Context) error {
	var reading sync.WaitGroup
	readCtx, stopReading := context.WithCancel(ctx)
	reading.Go(func() {
		s.readErr = s.read(readCtx)
		close(s.packets)
	})
	defer reading.Wait()
	defer s.conn.Close()
	defer stopReading()
	// A write to a silent broker must not hold up a stop.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, s.conn.Close) })()

	err := s.serve(ctx)
	if ctx.Err() != nil {
		s.conn.Disconnect()
	}
	return err
}

func (s *session) read(ctx context.Context) error {
	for {
		p, err := s.conn.Read(s.conn.PingEvery() + s.opts.Broker.Timeout)
		if err != nil {
			return err
		}
		if p.Kind == mqttconn.Published {
			if err := s.readAhead.Acquire(ctx, weightOf(p)); err != nil {
				return err
			}
		}
		select {
		case s.packets <- p:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func weightOf(p mqttconn.Packet) int64 { return int64(min(p.Size+itemBytes, readAheadBytes)) }

func (s *session) serve(ctx context.Context) error {
	// Pings go on while the node is full and reads nothing, so that the broker keeps the connection.
	ping := time.NewTicker(s.conn.PingEvery())
	defer ping.Stop()
	var room <-chan time.Time // set while the first message of the queue waits for room

	err := s.updateSubscriptions()
	for err == nil && ctx.Err() == nil {
		if err := s.conn.Flush(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-ping.C:
			err = errors.Join(s.conn.Ping(), s.subscribe(s.refused))
		case <-room:
			room = nil
		case p, open := <-s.packets:
			if !open {
				return s.readErr
			}
			err = s.take(p)
			for n := len(s.packets); n > 0 && err == nil; n-- {
				err = s.take(<-s.packets)
			}
		}
		if err == nil && room == nil {
			err = s.storeQueue()
		}
		if len(s.queue) > 0 && room == nil {
			room = time.After(roomEvery)
		}
	}
	return err
}

func (s *session) take(p mqttconn.Packet) error {
	switch p.Kind {
	case mqttconn.Published:
		if p.Message.QoS > 1 {
			return fmt.Errorf("the broker sent a message at QoS %d, so another program has subscribed "+
				"under relay's client id; give relay its own, with client_id in the URL", p.Message.QoS)
		}
		s.queue = append(s.queue, s.itemOf(p))
	case mqttconn.Subscribed:
		return s.takeSubscribed(p.Codes)
	case mqttconn.Unsubscribed:
		s.subscriptions.setAsked(s.opts.Filters)
	}
	return nil
}

// updateSubscriptions makes the session's filters those of the config.
//
// Under MQTT 5, subscribing again changes nothing. Under 3.1.1 it brings the retained messages again, so there only the
// filters that the session may lack are subscribed.
func (s *session) updateSubscriptions() error {
	removed := without(s.subscriptions.asked, s.opts.Filters)
	s.subscriptions.granted = without(s.subscriptions.granted, removed)
	s.subscriptions.setAsked(slices.Concat(s.opts.Filters, removed))

	missing := s.opts.Filters
	if s.conn.Version() == mqttconn.Version311 {
		missing = without(missing, s.subscriptions.granted)
	}
	if len(missing) == 0 {
		s.status.subscribed("")
	}
	if err := s.subscribe(missing); err != nil || len(removed) == 0 {
		return err
	}
	return s.conn.Unsubscribe(removed)
}

func (s *session) subscribe(filters []string) error {
	if len(filters) == 0 || s.subscribing != nil {
		return nil
	}
	s.subscribing = filters
	return s.conn.Subscribe(filters)
}

// takeSubscribed takes the broker's answer for each filter. A refused filter stops no other, and is asked for again at
// each ping.
func (s *session) takeSubscribed(codes []mqttconn.Code) error {
	if len(codes) != len(s.subscribing) {
		return fmt.Errorf("the broker gave %d answers for %d topic filters", len(codes), len(s.subscribing))
	}
	var cause string
	s.refused = nil
	granted := without(s.subscriptions.granted, s.subscribing)
	for i, filter := range s.subscribing {
		switch {
		case codes[i].Failed():
			cause = fmt.Sprintf("the broker refused the subscription to %q: %v", filter, codes[i])
			s.refused = append(s.refused, filter)
		case codes[i] == mqttconn.GrantedQoS0:
			cause = fmt.Sprintf("the broker grants %q only at QoS 0, at which messages can be lost", filter)
			granted = append(granted, filter)
		default:
			granted = append(granted, filter)
		}
	}
	s.subscribing = nil
	s.subscriptions.setGranted(granted)
	s.status.subscribed(cause)
	return nil
}
