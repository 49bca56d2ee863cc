package forward

import (
	"bytes"
	"context"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/internal/store/routing"
)

// These are the kinds of destination, as saved in the journal's notes. If a link used to be a sink, a uvarint follows:
// the end of the journal at the time of that edit.
const (
	LinkKind = "link"
	SinkKind = "sink"
)

// IsSink reports whether a destination was a sink when it was last configured.
func (s *Set) IsSink(name string) bool {
	return string(s.dir.Messages.Note(notekey.Kind+name)) == SinkKind
}

// IsLink reports whether a destination sent to other relays when it was last configured.
func (s *Set) IsLink(name string) bool {
	return bytes.HasPrefix(s.dir.Messages.Note(notekey.Kind+name), []byte(LinkKind))
}

// SinkTo returns the position before which dedupe may have made claims for a queue's records, because the queue
// belonged to a sink. It is envelope.MaxPosition for a sink, and zero for a link that never was a sink. A destination
// of unknown kind counts as a sink.
func (s *Set) SinkTo(queue string) uint64 { return sinkTo(s.dir.Messages, queue) }

func (l *Ledger) sinkTo() uint64 { return sinkTo(l.dir.Messages, l.queue.Name()) }

func sinkTo(j *journal.Journal, queue string) uint64 {
	if queue == routing.Unrouted || routing.Owner(queue) != queue {
		return 0
	}
	rest, isLink := bytes.CutPrefix(j.Note(notekey.Kind+queue), []byte(LinkKind))
	if !isLink {
		return envelope.MaxPosition
	}
	return new(wire.Reader{Rest: rest}).Uint()
}

// SetLink records in the journal that a destination sends to other relays. No record may be added meanwhile.
func (s *Set) SetLink(name string) {
	if s.IsLink(name) {
		return
	}
	note := []byte(LinkKind)
	if s.IsSink(name) {
		note = wire.Uints(note, s.dir.Messages.Head().Position)
	}
	s.dir.Messages.SetNote(notekey.Kind+name, note)
}

// SetSink records in the journal that a destination is a sink. If the destination was a link, the link's sender must be
// stopped, and the link must have no pending or forwarded message.
func (s *Set) SetSink(ctx context.Context, name string) error {
	if s.IsSink(name) {
		return nil
	}
	if l := s.Ledger(name); s.IsLink(name) && l.Counts().Queued.Count == 0 {
		// Move the cursor past the records that the link has discarded. Otherwise dedupe would claim them for the sink,
		// and would drop a later copy of such a message as a duplicate.
		b, err := l.queue.Measure(ctx, l.queue.Cursor(), s.dir.Messages.Head().Position, nil)
		if err != nil {
			return err
		}
		if b.Count == 0 {
			l.Acknowledge(b, "")
		}
		l.Save(journal.Notes{})

		l.mu.Lock()
		l.lane = nil // From now on, the code that delivers to the sink loads and saves the lane.
		l.mu.Unlock()
	}
	s.dir.Messages.SetNote(notekey.Kind+name, []byte(SinkKind))
	return nil
}
