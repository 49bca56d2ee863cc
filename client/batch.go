package client

import (
	"context"
	"errors"
	"net/http"
	"runtime"
	"slices"
	"time"

	"github.com/relay/relay/transport"
)

const (
	// maxRequests is how many requests may be in progress at once. Further calls wait
	// in a queue, and so form the next batch.
	maxRequests = 2
	// batchBytes is the largest size of a batch, unless a single message is larger.
	batchBytes = 512 << 10

	// overtakeAfter is how long a request runs before a second one may start. With a
	// nearby relay, one large request is quicker than two small ones.
	overtakeAfter = 2 * time.Millisecond
)

// A call is one attempt to send one message.
type call struct {
	topic   string
	encoded []byte
	done    chan outcome
	batch   *batch // nil while the call is queued; guarded by Client.mu
}

// An outcome is how an attempt ended.
type outcome struct {
	err         error
	retryAfter  time.Duration
	interrupted bool // the caller ended the attempt, so err says nothing about the relay
}

// A batch is a group of calls that are sent together. Its requests are cancelled when
// no caller waits for them any more.
type batch struct {
	calls   []*call
	began   time.Time
	ctx     context.Context
	cancel  context.CancelFunc
	waiting int // how many callers still wait; guarded by Client.mu
}

// submit queues one encoded message, and waits for the outcome of one attempt to send
// it.
func (c *Client) submit(ctx context.Context, topic string, encoded []byte) outcome {
	if ctx.Err() != nil {
		return outcome{err: ctx.Err(), interrupted: true}
	}
	k := &call{topic: topic, encoded: encoded, done: make(chan outcome, 1)}
	if !c.enqueue(k) {
		return outcome{err: ErrClosed, interrupted: true}
	}
	select {
	case o := <-k.done:
		return o
	case <-ctx.Done():
		c.abandon(k)
		return outcome{err: ctx.Err(), interrupted: true}
	}
}

func (c *Client) enqueue(k *call) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open.Err() != nil {
		return false
	}
	c.queue = append(c.queue, k)
	if c.workers < maxRequests {
		c.workers++
		c.wg.Go(c.work)
	}
	return true
}

func (c *Client) abandon(k *call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if k.batch == nil {
		c.queue = slices.DeleteFunc(c.queue, func(queued *call) bool { return queued == k })
	} else {
		k.batch.waiting--
		if k.batch.waiting == 0 {
			k.batch.cancel()
		}
	}
}

// work sends batches until the queue is empty.
func (c *Client) work() {
	for sent := (*batch)(nil); ; {
		// Let the callers that are ready to run join this batch. A lone caller is not
		// delayed.
		runtime.Gosched()
		switch b, wait := c.take(sent); {
		case b != nil:
			c.deliver(b.ctx, b.calls)
			b.cancel()
			sent = b
		case wait > 0:
			time.Sleep(wait)
		default:
			return
		}
	}
}

// take returns the next batch from the queue, or else how long to wait for it. sent is
// the worker's previous batch. If take returns neither, the queue is empty and the
// worker must end.
func (c *Client) take(sent *batch) (_ *batch, wait time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.newest == sent {
		c.newest = nil
	}
	if len(c.queue) == 0 {
		c.workers--
		return nil, 0
	}
	if c.newest != nil {
		if wait := overtakeAfter - time.Since(c.newest.began); wait > 0 {
			return nil, wait
		}
	}
	b := &batch{began: time.Now()}
	size := 0
	for _, k := range c.queue {
		size += len(k.encoded)
		if size > batchBytes && b.waiting > 0 {
			break
		}
		k.batch = b
		b.waiting++
	}
	b.calls = slices.Clone(c.queue[:b.waiting])
	c.queue = slices.Delete(c.queue, 0, b.waiting)
	b.ctx, b.cancel = context.WithCancel(c.open)
	c.newest = b
	return b, 0
}

// deliver posts the calls' messages, and gives each call its outcome. The relay
// refuses a batch as a whole. If only some messages may be the cause, deliver splits
// the batch and posts the parts.
func (c *Client) deliver(ctx context.Context, calls []*call) {
	body := newBody(0)
	for _, k := range calls {
		*body = append(*body, k.encoded...)
	}
	o := c.post(ctx, *body, len(calls))
	var parts [][]*call
	switch problem, answered := errors.AsType[*transport.Problem](o.err); {
	case o.err == nil:
		reuse(body)
	case answered && problem.Status == http.StatusServiceUnavailable:
		// The relay may be refusing only the topics of one destination.
		parts = byTopic(calls)
	case answered && problem.RefusesContent():
		parts = slices.Collect(slices.Chunk(calls, (len(calls)+1)/2))
	}
	if len(parts) > 1 {
		for _, part := range parts {
			c.deliver(ctx, part)
		}
		return
	}
	for _, k := range calls {
		k.done <- o
	}
}

func byTopic(calls []*call) (groups [][]*call) {
	index := map[string]int{}
	for _, k := range calls {
		i, seen := index[k.topic]
		if !seen {
			i = len(groups)
			groups = append(groups, nil)
			index[k.topic] = i
		}
		groups[i] = append(groups[i], k)
	}
	return groups
}
