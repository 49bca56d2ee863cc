package dispatch

import (
	"maps"
	"time"

	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/parked"
)

// These constants limit the messages that a dispatcher holds in memory. Each place that messages come from, such as the
// queue or the parked store, has its own share. That place is read again only when its share is within all three
// limits. One read adds up to ReadCount messages and ReadBytes bytes. A large message counts only partly toward
// ReadBytes, so that a few large messages do not keep the small messages behind them from being read.
const (
	ReadCount = 2048
	ReadBytes = 2 << 20

	largeBytes  = 64 << 10 // the most that one message counts toward the limit on bytes in memory
	windowBytes = 16 << 20

	// fetchedBytes bounds the total size of the messages that are leased to an inbox's workers. These messages do not
	// count toward the other limits on messages in memory.
	fetchedBytes = 64 << 20
)

// A load counts the messages in memory that came from one place, such as the queue, and their bytes. It has a second
// total, capped, in which a large message counts only up to a fixed size.
type load struct{ count, capped, bytes int }

func (l *load) add(m *Message, sign int) {
	l.count += sign
	l.capped += sign * min(len(m.Content.Data), largeBytes)
	l.bytes += sign * len(m.Content.Data)
}

func (d *Dispatcher) hasRoom(s source) bool {
	l := &d.loads[s]
	out := &d.fetched[s]
	return l.count-out.count <= ReadCount && l.capped-out.capped <= ReadBytes && l.bytes-out.bytes <= windowBytes
}

// countFetched updates the totals of the messages that are leased to an inbox's workers. sign is 1 when m's lease
// begins, and -1 when it ends.
func (d *Dispatcher) countFetched(m *Message, sign int) {
	if d.settings.Fetched {
		d.fetched[m.source].add(m, sign)
		d.fetchedBytes += sign * len(m.Content.Data)
	}
}

// A window is the messages that a dispatcher holds in memory. A record is "open" from when it is read from the queue
// until it is finished or parked. Records finish in any order, and the window keeps the queue's cursor at the oldest
// open record.
type window struct {
	read        queue.Cursor // how far the queue has been read
	unread      uint64       // about how many records of the queue have not been read yet
	first, last *Message     // the ends of the list of records that are read but unfinished, in queue order
	sampled     map[uint64]*Message
	loaded      map[uint64]*Message // messages from the parked store, by Ref, until their outcome is stored
	loads       [sources]load

	fetched      [sources]load // by where they were loaded from: the messages that are leased to an inbox's workers
	fetchedBytes int
}

func newWindow(from queue.Cursor) window {
	return window{read: from, sampled: map[uint64]*Message{}, loaded: map[uint64]*Message{}}
}

// ReadFrom returns the cursor at which the next read of the queue starts, and whether the dispatcher has room in memory
// for more records.
func (d *Dispatcher) ReadFrom() (queue.Cursor, bool) { return d.read, d.hasRoom(fromQueue) }

// SetBacklog tells the dispatcher how many of the destination's records are queued, including the records that it has
// already read.
func (d *Dispatcher) SetBacklog(queued uint64) {
	d.unread = queued - min(queued, uint64(d.loads[fromQueue].count+d.loads[fromSample].count))
}

// HasRoomFor reports whether the dispatcher has room in memory for more parked messages in the state s, which is
// Retrying or Behind.
func (d *Dispatcher) HasRoomFor(s parked.State) bool { return d.hasRoom(sourceOf(s)) }

func sourceOf(s parked.State) source {
	if s == parked.Retrying {
		return fromRetry
	}
	return fromBehind
}

// Loaded returns the refs (ids in the parked store) of the parked messages that the dispatcher holds in memory. A
// message stays in this set until its outcome is stored.
func (d *Dispatcher) Loaded() map[uint64]bool {
	refs := make(map[uint64]bool, len(d.loaded))
	for ref := range d.loaded {
		refs[ref] = true
	}
	return refs
}

// LeasedMessages returns the positions of the queued records that are leased, and the refs of the parked messages that
// are leased.
func (d *Dispatcher) LeasedMessages() (positions, refs map[uint64]bool) {
	positions = map[uint64]bool{}
	refs = map[uint64]bool{}
	for _, m := range d.messages() {
		switch {
		case m.state != leased:
		case m.queued():
			positions[m.Position()] = true
		default:
			refs[m.Content.Ref] = true
		}
	}
	return positions, refs
}

// IsLoaded reports whether the dispatcher holds the parked message with the given id in memory, or has yet to store its
// outcome.
func (d *Dispatcher) IsLoaded(ref uint64) bool { return d.loaded[ref] != nil }

// LoadedCount returns how many parked messages in the state s, which is Retrying or Behind, the dispatcher holds in
// memory.
func (d *Dispatcher) LoadedCount(s parked.State) int { return d.loads[sourceOf(s)].count }

// Empty reports whether the dispatcher holds no message in memory.
func (d *Dispatcher) Empty() bool { return d.loads == [sources]load{} }

// Oldest returns when the oldest unfinished record that was read from the queue was accepted. It returns the zero time
// if there is no such record.
func (d *Dispatcher) Oldest() time.Time {
	if d.first == nil {
		return time.Time{}
	}
	return d.first.Content.Since
}

// AddBatch gives the dispatcher the next batch that was read from the queue. The caller must already have parked the
// batch's records that need parking. blocked says for each message whether an earlier message with its key is parked.
func (d *Dispatcher) AddBatch(b *queue.Batch, blocked []bool) {
	for _, passed := range b.Duplicates {
		d.progress.Finish(passed, false)
	}
	contents := make([]parked.Message, len(b.Items))
	read := &sharedRead{users: make([]*Message, 0, len(b.Items)), bytes: b.Size + len(b.Items)*fieldBytes}
	for i := range b.Items {
		item := &b.Items[i]
		if m := d.sampled[item.At.Position]; m != nil {
			d.adopt(m, item.At)
		} else if !d.progress.Finished(item.At.Position) {
			// Add only records that are not delivered yet. A record that was picked early from further on in the queue
			// may have been delivered while this batch was being read.
			m := d.admit(&contents[i], item, fromQueue)
			read.add(m)
			d.link(m)
			d.enqueue(m, blocked[i])
		}
	}
	if b.Size < minSharedBytes {
		d.copyAllOut(read)
	}
	for position := range d.sampled {
		// A record that was picked early from further on in the queue may have been parked by the read of this batch.
		if position < b.End.Position {
			d.Withdraw(func(p uint64) bool { return p == position }, nil)
		}
	}
	d.SkipTo(b.End)
}

// SkipTo moves forward the place at which the next read of the queue starts. The caller promises that the queue has no
// unread record for this destination before the new place.
func (d *Dispatcher) SkipTo(c queue.Cursor) {
	d.read = c
	d.moveCursor()
}

// AddParked gives the dispatcher parked messages that are ready for delivery. The dispatcher must not hold any of them
// already.
func (d *Dispatcher) AddParked(ready []parked.Message) {
	for i := range ready {
		m := &Message{Content: cloneContent(&ready[i]), source: sourceOf(ready[i].State)}
		d.loaded[m.Content.Ref] = m
		d.loads[m.source].add(m, 1)
		d.index(m)
		d.enqueue(m, false)
	}
}

// admit wraps a record that was read from the queue as one of the dispatcher's messages, and counts it as held in
// memory. The caller provides the memory for the message's content.
func (d *Dispatcher) admit(content *parked.Message, item *queue.Item, s source) *Message {
	m := &Message{Content: content, at: item.At, source: s}
	m.Content.Envelope = item.Envelope
	m.Content.Lineage = item.Lineage
	m.Content.Attempts = item.Attempts
	m.Content.Since = item.Accepted
	d.loads[s].add(m, 1)
	d.index(m)
	return m
}

// adopt turns a message that was picked early from further on in the queue into an ordinary queued record, now that the
// queue has been read up to that message.
func (d *Dispatcher) adopt(m *Message, at queue.Cursor) {
	delete(d.sampled, m.Position())
	wasRunnable := m.state == waiting && d.unschedule(m)
	d.loads[fromSample].add(m, -1)
	if m.state == leased && d.settings.Fetched {
		d.fetched[fromSample].add(m, -1)
		d.fetched[fromQueue].add(m, 1)
	}
	m.source = fromQueue
	m.at = at
	d.loads[fromQueue].add(m, 1)
	d.link(m)
	if wasRunnable {
		d.makeRunnable(m)
	}
}

// link adds a message to the end of the list of unfinished records.
func (d *Dispatcher) link(m *Message) {
	m.open = true
	m.previous = d.last
	if d.last != nil {
		d.last.next = m
	} else {
		d.first = m
	}
	d.last = m
}

// drop takes a message out of the dispatcher's memory. A message from the parked store still counts as loaded until its
// outcome is stored.
func (d *Dispatcher) drop(m *Message) {
	m.state = gone
	d.loads[m.source].add(m, -1)
	d.unindex(m)
	d.leaveRead(m)
	if m.source == fromSample {
		delete(d.sampled, m.Position())
	}
	if !m.open {
		return
	}
	if m.next != nil {
		m.next.previous = m.previous
	} else {
		d.last = m.previous
	}
	if m.previous != nil {
		m.previous.next = m.next
	} else {
		d.first = m.next
		d.moveCursor()
	}
	m.open = false
	m.next = nil
	m.previous = nil
}

func (d *Dispatcher) moveCursor() {
	if d.first != nil {
		d.progress.MoveTo(d.first.at)
	} else {
		d.progress.MoveTo(d.read)
	}
}

// messages returns all messages in the window (held in memory). It includes the parked messages that have left the
// window, but whose outcome is not stored yet.
func (d *Dispatcher) messages() (all []*Message) {
	for m := d.first; m != nil; m = m.next {
		all = append(all, m)
	}
	for _, more := range []map[uint64]*Message{d.sampled, d.loaded} {
		for m := range maps.Values(more) {
			all = append(all, m)
		}
	}
	return all
}

// Withdraw forgets the messages that an operator has taken out of delivery. The first function selects such messages in
// the queue, by position. The second selects parked messages that are now removed or dead, by their ids. If such a
// message is leased, the reply to its call is ignored.
func (d *Dispatcher) Withdraw(skipped func(position uint64) bool, removed map[uint64]bool) {
	out := map[*Message]bool{}
	for _, m := range d.messages() {
		if m.state == gone || m.state == withdrawn || (m.queued() && !skipped(m.Position())) ||
			(!m.queued() && !removed[m.Content.Ref]) {
			continue
		}
		if m.state == leased { // the later messages of this key must still wait until the lease ends
			d.copyOut(m)
			d.drop(m)
			m.state = withdrawn
			d.index(m)
		} else {
			d.drop(m)
			out[m] = true
		}
		if !m.queued() {
			delete(d.loaded, m.Content.Ref)
		}
	}
	d.unscheduleAll(func(m *Message) bool { return out[m] })
	d.unqueueAll(out)
	d.unparkAll(out)
}
