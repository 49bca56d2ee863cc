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
	maxRequests = 2         // at a time; calls queue behind them, which is what fills a batch
	batchBytes  = 512 << 10 // unless one message is larger

	// overtakeAfter is how long a request has to itself. To a relay nearby, one large request is quicker than two.
	overtakeAfter = 2 * time.Millisecond
)

// A call is one attempt at one message.
type call struct {
	topic   string
	encoded []byte
	done    chan outcome
	batch   *batch // nil while it is queued; guarded by Client.mu
}

// An outcome is how an attempt ended.
type outcome struct {
	err         error
	retryAfter  time.Duration
	interrupted bool // by the caller, so it says nothing of the relay
}

// A batch is calls that share requests. Those are cancelled when no caller waits for them any more.
type batch struct {
	calls   []*call
	began   time.Time
	ctx     context.Context
	cancel  context.CancelFunc
	waiting int // guarded by Client.mu
}

// submit makes one attempt.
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
		runtime.Gosched() // callers that can run now join this batch, and a lone one waits for nobody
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

// take returns the head of the queue or how long to wait for it, given the worker's last batch. With
// neither, it has retired the worker.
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

// deliver gives each call its outcome. The relay refuses a batch whole, so a refusal that may be
// due to only some of its messages is narrowed down.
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
	case answered && problem.Status == http.StatusServiceUnavailable: // one destination's topics can be refused alone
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
