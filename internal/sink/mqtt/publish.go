package mqtt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/mqttconn"
	"github.com/relay/relay/internal/sink"
)

const (
	// maxWindow is the most messages that are unanswered at a time. Their answers fit into any socket's buffer, so the
	// broker never waits for the sink to read while the sink waits for the broker to read.
	maxWindow = 1024

	// hangUpsToRefuse is how many new connections in a row a broker must close on one message, for it to be refused.
	hangUpsToRefuse = 3
)

// publishAll gives every record an outcome, or fails.
//
// Closing the connection is the only way in which a broker of MQTT 3.1.1 can refuse a message, and some brokers of
// MQTT 5 do the same. So after a hang-up, the records that were unanswered go one at a time, to find the one at fault.
func (s *Sink) publishAll(ctx context.Context, records []envelope.Record) error {
	open := s.outcomes.open(records)
	for len(open) > 0 {
		var w window
		err := s.connected(ctx, func() error { return s.publish(&w, open) })
		if len(w.unanswered) == 0 || !mayBeRefusal(err) {
			return err
		}
		for _, suspect := range w.unanswered {
			refused, err := s.publishAlone(ctx, suspect.record)
			if err != nil {
				return err
			}
			if refused {
				break
			}
		}
		open = s.outcomes.open(records)
	}
	return nil
}

// mayBeRefusal reports whether the broker may have closed the connection because of a message.
func mayBeRefusal(err error) bool {
	code, _ := errors.AsType[mqttconn.Code](err)
	return errors.Is(err, mqttconn.ErrHungUp) && !code.BlamesBroker()
}

// publishAlone gives one record an outcome, and reports whether the broker refused it by hanging up. That takes several
// hang-ups, and the broker must answer a ping before and after each. Otherwise the fault is not the message's.
func (s *Sink) publishAlone(ctx context.Context, r *envelope.Record) (refused bool, err error) {
	var hangUp error
	for range hangUpsToRefuse {
		if err := s.connected(ctx, s.ping); err != nil {
			return false, err
		}
		hangUp = s.connected(ctx, func() error { return s.publish(new(window), []*envelope.Record{r}) })
		if !mayBeRefusal(hangUp) {
			return false, hangUp
		}
	}
	if err := s.connected(ctx, s.ping); err != nil {
		return false, err
	}
	const format = "%w, %d times in a row on this message of %d bytes; see the broker's log and limits"
	s.outcomes.set(r, refusalFor(fmt.Errorf(format, hangUp, hangUpsToRefuse, len(r.Data))))
	return true, nil
}

func refusalFor(err error) *refusal {
	if errors.Is(err, mqttconn.TooLarge) {
		return &refusal{api.TooLarge, err}
	}
	return &refusal{api.Refused, err}
}

// A window is the messages that are published and not yet answered, oldest first.
type window struct {
	unanswered []published
	bytes      int
	lastID     uint16
}

type published struct {
	id     uint16
	record *envelope.Record
}

// publish publishes records in order on the open connection, with as many unanswered as the broker allows. If it fails,
// w has the records that are in doubt.
func (s *Sink) publish(w *window, records []*envelope.Record) error {
	now := time.Now()
	for len(records) > 0 || len(w.unanswered) > 0 {
		if len(records) == 0 || len(w.unanswered) >= min(s.conn.Session.Window, maxWindow) {
			if err := s.takeAnswer(w); err != nil {
				return err
			}
			continue
		}

		r := records[0]
		records = records[1:]
		m, err := s.messageOf(r, now)
		if err != nil {
			s.outcomes.set(r, refusalFor(err))
			continue
		}
		w.lastID++ // A batch has fewer records than there are ids.
		m.PacketID = w.lastID
		w.unanswered = append(w.unanswered, published{m.PacketID, r})
		w.bytes += len(r.Data)
		if err := s.conn.Publish(m); err != nil {
			return err
		}
	}
	return nil
}

// messageOf returns the MQTT message for a record, or an error if the broker cannot take it.
func (s *Sink) messageOf(r *envelope.Record, now time.Time) (*mqttconn.Message, error) {
	m, err := mqttconn.MessageOf(&r.Envelope, now)
	switch limits := s.conn.Session; {
	case err != nil:
		return nil, err
	case m.Retain && limits.NoRetain:
		return nil, errors.New("the message has the retain flag, and the broker takes no retained message")
	case limits.MaxPacket > 0 && mqttconn.PacketBytes(m) > limits.MaxPacket:
		const format = "%w: it has %d bytes, and the broker takes at most %d"
		return nil, fmt.Errorf(format, mqttconn.TooLarge, mqttconn.PacketBytes(m), limits.MaxPacket)
	}
	return m, nil
}

// takeAnswer waits for the broker's next answer, and notes the outcome of its record.
func (s *Sink) takeAnswer(w *window) error {
	// Relay cannot see bytes move once they are in a socket's buffer. So the wait grows with each timeout: 10 s, 20 s,
	// 30 s, and so on, up to what the slowest network would need.
	extra := min(time.Duration(s.timeouts)*s.options.Timeout, time.Duration(w.bytes)*sink.SlowestByte)
	answer, err := s.await(mqttconn.Answered, s.options.Timeout+extra)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(w.unanswered, func(p published) bool { return p.id == answer.ID })
	if i < 0 {
		return fmt.Errorf("the broker answered the packet %d, which was not sent", answer.ID)
	}

	r := w.unanswered[i].record
	switch code := answer.Codes[0]; {
	case !code.Failed():
		s.outcomes.set(r, nil)
	case code.BlamesBroker():
		// The later answers are not read. Those messages are then published again after this one, so that the last
		// message of a topic is still the newest.
		return fmt.Errorf("the broker takes no message now: %w", code)
	default:
		s.outcomes.set(r, refusalFor(fmt.Errorf("the broker refused the message: %w", code)))
	}
	w.bytes -= len(r.Data)
	w.unanswered = slices.Delete(w.unanswered, i, i+1)
	return nil
}
