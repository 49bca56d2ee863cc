package dispatch

import (
	"maps"
	"time"

	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/parked"
)

// A source is read again, by up to ReadCount and ReadBytes, once its part of the window is within these
// bounds. Large messages count little toward ReadBytes, so that a few large ones hide no small ones.
const (
	ReadCount = 2048
	ReadBytes = 2 << 20

	largeBytes  = 64 << 10 // the most that one message counts toward ReadBytes
	windowBytes = 16 << 20

	// fetchedBytes bounds the messages that are leased to workers. Those take no room from the rest of the window.
	fetchedBytes = 64 << 20
)

// A load is the messages in the window from one source.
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

// countFetched counts a lease that begins or ends.
func (d *Dispatcher) countFetched(m *Message, sign int) {
	if d.settings.Fetched {
		d.fetched[m.source].add(m, sign)
		d.fetchedBytes += sign * len(m.Content.Data)
	}
}

// A window keeps the cursor at the oldest open record, while later ones finish in any order.
type window struct {
	read        queue.Cursor // how far the queue has been read
	unread      uint64       // about how many records wait after that
	first, last *Message     // the open records, in the queue's order
	sampled     map[uint64]*Message
	loaded      map[uint64]*Message // by Ref, until their outcome is stored
	loads       [sources]load

	fetched      [sources]load // the part of loads that are leased to workers
	fetchedBytes int
}

func newWindow(from queue.Cursor) window {
	return window{read: from, sampled: map[uint64]*Message{}, loaded: map[uint64]*Message{}}
}

// ReadFrom returns where the queue is to be read on, and whether the window has room for that.
func (d *Dispatcher) ReadFrom() (queue.Cursor, bool) { return d.read, d.hasRoom(fromQueue) }

// SetBacklog tells the dispatcher how many of the destination's records are queued, read or not.
func (d *Dispatcher) SetBacklog(queued uint64) {
	d.unread = queued - min(queued, uint64(d.loads[fromQueue].count+d.loads[fromSample].count))
}

// HasRoomFor reports whether the window has room for parked messages in a state, Retrying or Behind.
func (d *Dispatcher) HasRoomFor(s parked.State) bool { return d.hasRoom(sourceOf(s)) }

func sourceOf(s parked.State) source {
	if s == parked.Retrying {
		return fromRetry
	}
	return fromBehind
}

// Loaded returns the refs of the parked messages that are in the window, or whose outcome is not stored.
func (d *Dispatcher) Loaded() map[uint64]bool {
	refs := make(map[uint64]bool, len(d.loaded))
	for ref := range d.loaded {
		refs[ref] = true
	}
	return refs
}

// IsLoaded reports whether Loaded has a ref.
func (d *Dispatcher) IsLoaded(ref uint64) bool { return d.loaded[ref] != nil }

// LoadedCount returns how many parked messages in a state, Retrying or Behind, are in the window.
func (d *Dispatcher) LoadedCount(s parked.State) int { return d.loads[sourceOf(s)].count }

// Empty reports whether the window holds no message.
func (d *Dispatcher) Empty() bool { return d.loads == [sources]load{} }

// Oldest returns when the oldest open record was accepted, or the zero time.
func (d *Dispatcher) Oldest() time.Time {
	if d.first == nil {
		return time.Time{}
	}
	return d.first.Content.Since
}

// AddBatch adds a batch that was read from ReadFrom, and whose Park is committed. blocked says for each
// item whether its key has a parked message.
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
		} else if !d.progress.Finished(item.At.Position) { // a sample may have finished during the read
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
		if position < b.End.Position { // the read has parked it
			d.Withdraw(func(p uint64) bool { return p == position }, nil)
		}
	}
	d.SkipTo(b.End)
}

// SkipTo says that nothing else lies before a cursor.
func (d *Dispatcher) SkipTo(c queue.Cursor) {
	d.read = c
	d.moveCursor()
}

// AddParked adds what parked.Store.Ready returned for refs that are not Loaded.
func (d *Dispatcher) AddParked(ready []parked.Message) {
	for i := range ready {
		m := &Message{Content: cloneContent(&ready[i]), source: sourceOf(ready[i].State)}
		d.loaded[m.Content.Ref] = m
		d.loads[m.source].add(m, 1)
		d.index(m)
		d.enqueue(m, false)
	}
}

// admit adds a record to the window, and fills in content for it.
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

// adopt makes a sample an open record, now that the queue has been read up to it.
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

// link adds a message to the end of the open records.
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

// drop takes a message out of the window. A parked one stays Loaded.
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

// messages returns the messages in the window, and the Loaded ones that have left it.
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

// Withdraw forgets the messages that an operator has taken out of delivery: the records that are now
// skipped, and the Loaded ones that are now removed or dead. The reply to one that is leased is ignored.
func (d *Dispatcher) Withdraw(skipped func(position uint64) bool, removed map[uint64]bool) {
	out := map[*Message]bool{}
	for _, m := range d.messages() {
		if m.state == gone || m.state == withdrawn || (m.queued() && !skipped(m.Position())) ||
			(!m.queued() && !removed[m.Content.Ref]) {
			continue
		}
		if m.state == leased { // it keeps its place ahead of its key until its lease ends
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
