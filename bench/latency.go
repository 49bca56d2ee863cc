package main

import (
	"bytes"
	"io"
	"os"
	"slices"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/nats-io/nats.go/jetstream"
)

// idleLatency sends single messages, with a pause between them. It times each message until its line is in the
// sink's file.
func idleLatency(t *trial) figures {
	p := t.startRelay(relaySetup{})
	p.route.warm()
	times := make([]float64, t.count(500))
	conn := t.dialRaw(p.primary.addr)
	arrivals := p.arrivals(len(times))
	for i := range times {
		p.route.await()
		t.sleep(5 * time.Millisecond)
		request := relayRequest(p.route.expect(orders(1)), singly(1))
		start := time.Now()
		conn.post(request)
		times[i] = t.next(arrivals).Sub(start).Seconds() * 1000
	}
	p.route.await()
	p.route.verify()
	return percentiles(times)
}

func percentiles(times []float64) figures {
	slices.Sort(times)
	return figures{
		latencyP50: median(times),
		latencyP95: times[len(times)*95/100],
		latencyP99: times[len(times)*99/100],
	}
}

func (t *trial) next(arrivals <-chan time.Time) (at time.Time) {
	select {
	case at = <-arrivals:
	case <-t.ctx.Done():
		t.check(t.ctx.Err())
	}
	return at
}

// arrivals returns a channel that gives the time at which each of the next n messages appears in the first file sink.
func (p *relayPair) arrivals(n int) <-chan time.Time {
	t := p.t
	moments := make(chan time.Time, n)
	file, err := os.Open(p.sink.(fileSink).path(0))
	t.check(err)
	t.cleanup(func() { _ = file.Close() })
	_, err = file.Seek(0, io.SeekEnd)
	t.check(err)
	watcher, err := fsnotify.NewWatcher()
	t.check(err)
	t.cleanup(func() { _ = watcher.Close() })
	t.check(watcher.Add(file.Name()))
	t.background(func() {
		for n > 0 {
			select {
			case <-watcher.Events:
			case <-t.ctx.Done():
				return
			}
			added, err := io.ReadAll(file)
			t.check(err)
			for range min(n, bytes.Count(added, []byte("\n"))) {
				moments <- time.Now()
				n--
			}
		}
	})
	return moments
}

// arrivals returns a channel that gives the time at which each of the next n messages is read from the stream on the
// receiving NATS server.
func (p *natsPair) arrivals(n int) <-chan time.Time {
	moments := make(chan time.Time, n)
	consumer, err := p.inbox.OrderedConsumer(p.t.ctx, jetstream.OrderedConsumerConfig{
		DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: uint64(p.arrived()) + 1,
	})
	p.t.check(err)
	consuming, err := consumer.Consume(func(jetstream.Msg) { moments <- time.Now() })
	p.t.check(err)
	p.t.cleanup(consuming.Stop)
	return moments
}
