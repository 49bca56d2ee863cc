// Package mqtt is the sink that publishes each message to an MQTT broker.
package mqtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/connect/mqttconn"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/transport"
)

// A Sink is a [sink.Batcher] that publishes each message at QoS 1, in order. A broker keeps no mark, so a message that
// was not answered is published again.
//
// The sink connects when it has something to do, and disconnects when it has been idle for as long as the broker allows
// silence. So an idle sink sends nothing.
type Sink struct {
	options mqttconn.Options
	closed  context.Context
	close   context.CancelFunc

	// turn has room for one value. Whoever has put that value in may use the fields below.
	turn     chan struct{}
	conn     *mqttconn.Conn // nil while the sink is not connected
	idle     *time.Timer    // disconnects conn
	outcomes outcomes
	timeouts int // how many sends in a row have timed out
}

// New returns a sink for a broker. A send fails if it makes no progress for the timeout in the options. If the dialer
// limits the bandwidth, pass that limit in bytes a second.
func New(o mqttconn.Options, bandwidth int) *Sink {
	o.ClientID = cmp.Or(o.Target.ClientID, mqttconn.RandomClientID())
	o.Timeout += sink.TransferTime(mqttconn.WriteBytes, bandwidth)
	s := &Sink{options: o, turn: make(chan struct{}, 1)}
	s.closed, s.close = context.WithCancel(context.Background())
	return s
}

// Traits tells delivery that this sink is a broker, which is remote and keeps no mark.
func (*Sink) Traits() sink.Traits {
	return sink.Traits{Kind: "mqtt", Remote: true, BatchBytes: sink.BatchBytes, BatchCount: sink.BatchCount}
}

// Close closes the connection, which ends a send that is under way.
func (s *Sink) Close() error {
	s.close()
	s.disconnectIfIdle()
	return nil
}

// Check connects to the broker if need be, and pings it.
func (s *Sink) Check(ctx context.Context) error {
	return s.inTurn(ctx, func(ctx context.Context) error {
		wasConnected := s.conn != nil
		err := s.connected(ctx, s.ping)
		if wasConnected && errors.Is(err, mqttconn.ErrHungUp) { // The broker may have restarted since the last use.
			return s.connected(ctx, s.ping)
		}
		return err
	})
}

func (s *Sink) ping() error {
	if err := s.conn.Ping(); err != nil {
		return err
	}
	_, err := s.await(mqttconn.Pong, s.options.Timeout)
	return err
}

// Send publishes the batch's records, and returns once the broker has answered all of them.
//
// A broker cannot take a batch back. So if Send fails, or rejects a record, the sink remembers which records the broker
// has taken. It leaves those out when they are sent again.
func (s *Sink) Send(ctx context.Context, b *envelope.Batch) (envelope.Ack, error) {
	if b.Empty() {
		return envelope.Ack{}, s.Check(ctx)
	}
	err := s.inTurn(ctx, func(ctx context.Context) error { return s.send(ctx, b.Records) })
	if _, rejected := errors.AsType[*sink.Rejection](err); err != nil && !rejected {
		err = &transport.SendError{Err: err, Shrink: errors.Is(err, mqttconn.ErrSilent)}
	}
	return envelope.Ack{Taken: err == nil}, err
}

func (s *Sink) send(ctx context.Context, records []envelope.Record) error {
	s.outcomes.forgetBefore(records[0].Mark.Position)
	err := s.publishAll(ctx, records)
	if errors.Is(err, mqttconn.ErrSilent) {
		s.timeouts++
	}
	if err != nil {
		return err
	}
	s.timeouts = 0
	if rejection := s.outcomes.firstRejection(records); rejection != nil {
		return rejection
	}
	s.outcomes.forgetBefore(records[len(records)-1].Mark.Position + 1)
	return nil
}

// inTurn calls work while no other goroutine uses the sink. The context of work also ends when the sink is closed.
func (s *Sink) inTurn(ctx context.Context, work func(context.Context) error) error {
	if err := s.closed.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.closed, cancel)()
	select {
	case s.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-s.turn }()

	if s.idle != nil {
		s.idle.Stop()
	}
	err := work(ctx)
	if s.conn != nil {
		s.idle = time.AfterFunc(s.conn.PingEvery(), s.disconnectIfIdle)
	}
	if _, rejected := errors.AsType[*sink.Rejection](err); err != nil && !rejected {
		return fmt.Errorf("mqtt: %w", err)
	}
	return err
}

// connected connects if the sink is not connected, and calls work. If work fails or ctx ends, the connection is closed.
func (s *Sink) connected(ctx context.Context, work func() error) (err error) {
	if s.conn == nil {
		s.conn, err = mqttconn.Dial(ctx, s.options)
		if err != nil {
			return err
		}
	}
	stop := context.AfterFunc(ctx, s.conn.Close)
	err = work()
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		s.conn.Close()
		s.conn = nil
	}
	return err
}

// disconnectIfIdle ends the connection, unless a send or a check is using it.
func (s *Sink) disconnectIfIdle() {
	select {
	case s.turn <- struct{}{}:
	default:
		return
	}
	defer func() { <-s.turn }()
	if s.conn != nil {
		s.idle.Stop()
		s.conn.Disconnect()
		s.conn = nil
	}
}

// await returns the broker's next packet of one kind. Before it waits, it writes what has been buffered.
func (s *Sink) await(kind mqttconn.Kind, silence time.Duration) (mqttconn.Packet, error) {
	for {
		if !s.conn.Buffered() {
			if err := s.conn.Flush(); err != nil {
				return mqttconn.Packet{}, err
			}
		}
		if p, err := s.conn.Read(silence); err != nil || p.Kind == kind {
			return p, err
		}
	}
}
