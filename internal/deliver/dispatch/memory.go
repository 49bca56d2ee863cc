package dispatch

import (
	"container/list"
	"strings"

	"github.com/relay/relay/internal/store/parked"
)

// The messages of one read of the queue share their memory, which makes a backlog cheap to drain. But
// that memory is freed only with the last of them. So a message that lingers gets a copy of its own.
//
// For example, a read has 2,000 messages of 1 KB, and workers acknowledge all but one. That read is now
// sparse, and keeps 3 MB for one message. Two such reads are tolerated, since their last messages usually
// end soon. At the third, the message of the first is copied out, and its 3 MB are freed.
const (
	// maxSparseBytes bounds the memory of the sparse reads: those that have lost half of their bytes.
	maxSparseBytes = 8 << 20

	// minSharedBytes is the size of the smallest read whose messages share memory. A smaller read may point
	// into buffers that are far larger than its messages.
	minSharedBytes = 64 << 10

	// fieldBytes is about the size of a parked.Message, without what it points to.
	fieldBytes = 512
)

// A sharedRead is the memory of one read of the queue.
type sharedRead struct {
	users     []*Message // nil where a message has left
	userCount int
	bytes     int
	usedBytes int
	element   *list.Element // in sparseReads; nil unless the read is sparse
}

// sparseReads are the reads that keep more memory than their messages need, oldest first.
type sparseReads struct {
	reads list.List
	bytes int
}

func sharedBytes(m *Message) int { return len(m.Content.Data) + fieldBytes }

// add notes that a message points into the read.
func (r *sharedRead) add(m *Message) {
	m.shared = r
	m.sharedIndex = len(r.users)
	r.users = append(r.users, m)
	r.userCount++
	r.usedBytes += sharedBytes(m)
}

// leaveRead notes that a message no longer needs the memory of its read.
func (d *Dispatcher) leaveRead(m *Message) {
	r := m.shared
	if r == nil {
		return
	}
	m.shared = nil
	r.users[m.sharedIndex] = nil
	r.userCount--
	r.usedBytes -= sharedBytes(m)
	switch {
	case r.userCount == 0 && r.element != nil:
		d.sparse.reads.Remove(r.element)
		d.sparse.bytes -= r.bytes
	case r.userCount > 0 && r.element == nil && r.usedBytes <= r.bytes/2:
		r.element = d.sparse.reads.PushBack(r)
		d.sparse.bytes += r.bytes
	}
}

// FreeMemory copies the messages out of the oldest sparse reads, while those keep too much memory.
// The driver calls it after leases have ended.
func (d *Dispatcher) FreeMemory() {
	for d.sparse.bytes > maxSparseBytes {
		d.copyAllOut(d.sparse.reads.Front().Value.(*sharedRead))
	}
}

func (d *Dispatcher) copyAllOut(r *sharedRead) {
	for _, m := range r.users {
		if m != nil {
			d.copyOut(m)
		}
	}
}

// copyOut gives a message memory of its own, unless it has that. The old content stays as it is, since
// another goroutine may be writing it to a worker.
func (d *Dispatcher) copyOut(m *Message) {
	if m.shared == nil {
		return
	}
	d.leaveRead(m)
	m.Content = cloneContent(m.Content)
	if turns := d.running[m.key()]; first(turns) == m {
		d.setTurns(turns)
	}
}

func cloneContent(content *parked.Message) *parked.Message {
	c := *content
	c.Envelope = content.Clone()
	c.Routed = strings.Clone(content.Routed)
	return &c
}
