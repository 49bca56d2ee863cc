package dispatch

import (
	"container/list"
	"strings"

	"github.com/relay/relay/internal/store/parked"
)

// The messages from one read of the queue share their memory, which makes a backlog cheap to deliver. But that memory
// is freed only when the last of those messages is done. So a message that stays long is copied to memory of its own.
//
// For example, a read has 2,000 messages of 1 KB, and workers acknowledge all but one. That read is now "sparse": it
// keeps 3 MB for one message. Two such reads are tolerated, since their last messages usually end soon. When a third
// read becomes sparse, the remaining message of the first read is copied, and that read's 3 MB are freed.
const (
	// maxSparseBytes bounds the total memory of the sparse reads. A read of the queue is sparse if its remaining
	// messages use at most half of its memory.
	maxSparseBytes = 8 << 20

	// minSharedBytes is the size of the smallest read of the queue whose messages share memory. The messages of a
	// smaller read are copied, because they may point into buffers that are far larger than the messages.
	minSharedBytes = 64 << 10

	// fieldBytes is about the size of a parked.Message struct, not counting the data that its fields point to.
	fieldBytes = 512
)

// A sharedRead tracks the memory that the messages from one read of the queue share.
type sharedRead struct {
	users     []*Message // the messages that point into this memory; an entry is nil once its message has left
	userCount int
	bytes     int
	usedBytes int
	element   *list.Element // this read's entry in the list of mostly unused reads; nil while over half is in use
}

// sparseReads lists the reads of the queue whose remaining messages use at most half of the read's memory, oldest
// first.
type sparseReads struct {
	reads list.List
	bytes int
}

func sharedBytes(m *Message) int { return len(m.Content.Data) + fieldBytes }

// add records that m points into the memory of this read of the queue.
func (r *sharedRead) add(m *Message) {
	m.shared = r
	m.sharedIndex = len(r.users)
	r.users = append(r.users, m)
	r.userCount++
	r.usedBytes += sharedBytes(m)
}

// leaveRead records that m no longer needs the memory that it shared with the other messages from the same read of the
// queue.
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

// FreeMemory frees shared buffers that only a few messages still use, by copying those messages. It frees the oldest
// buffers first, until such buffers hold at most maxSparseBytes. Call it after leases have ended.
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

// copyOut copies a message out of shared memory, unless the message already has its own memory. The old content is not
// changed, since another goroutine may be sending it to a worker.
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
