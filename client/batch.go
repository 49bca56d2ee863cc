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
	// maxRequests is how many HTTP requests may be in progress at once. Further messages wait in a queue, and are then
	// sent together as the next batch.
	maxRequests = 2
	// batchBytes is the largest size of a batch, unless a single message is larger.
	batchBytes = 512 << 10

	// overtakeAfter is how long a request must have been running before a second request may start beside it. The wait
	// lets more messages collect: with a nearby relay, one large request is quicker than two small ones.
	overtakeAfter = 2 * time.Millisecond
)

// A call is one attempt to send one message.
type call struct {
	topic   string
	encoded []byte
	done    chan outcome
	batch   *batch // the batch that carries this call; nil while the call is queued; guarded by Client.mu
}

// An outcome is the result of one attempt at a request to the relay.
type outcome struct {
	err         error
	retryAfter  time.Duration
	interrupted bool // if set, the caller cancelled the attempt, so err says nothing about the relay
}

// A batch is a group of messages (see call) that are sent together. The batch's HTTP requests are cancelled once all
// its callers have stopped waiting.
type batch struct {
	calls   []*call
	began   time.Time
	ctx     context.Context
	cancel  context.CancelFunc
	waiting int // how many callers still wait for the batch's outcome; guarded by Client.mu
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
		// Yield, so that other goroutines that are about to send can add their messages to the next batch. If there are
		// no such goroutines, this causes no delay.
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

// take returns the next batch from the queue. If it is too early to start another request, take returns nil and the
// time to wait. If the queue is empty, it returns nil and zero, and the calling goroutine must end. sent is the batch
// that this goroutine sent last.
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

// deliver posts the calls' messages in one request, and gives each call its outcome. The relay accepts or refuses a
// batch as a whole. If a refusal may be caused by only some of the messages, deliver splits the batch and posts each
// part, so that the other messages succeed.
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
		// Perhaps only one destination is full, and the relay still accepts other topics. So post each topic
		// separately.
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
