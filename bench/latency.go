package main

import (
	"os"
	"time"

	"github.com/fsnotify/fsnotify"
)

// idleLatency sends lone messages with a rest between them, and times each until the file has grown.
func idleLatency(t *trial) figures {
	p := t.startRelay(relaySetup{})
	p.route.warm()
	path := p.sink.(fileSink).path(0)
	size := func() int64 {
		info, err := os.Stat(path)
		t.check(err)
		return info.Size()
	}
	watcher, err := fsnotify.NewWatcher()
	t.check(err)
	defer watcher.Close()
	t.check(watcher.Add(path))

	var (
		conn    = t.dialRaw(p.primary.addr)
		request []byte
		before  int64
	)
	times := sampleMillis(t.count(500), func() {
		p.route.await()
		t.sleep(5 * time.Millisecond)
		request, before = relayRequest(p.route.expect(orders(1)), singly(1)), size()
	}, func() {
		for conn.post(request); size() == before; {
			select {
			case <-watcher.Events:
			case <-t.ctx.Done():
				t.check(t.ctx.Err())
			}
		}
	})
	p.route.await()
	p.route.verify()
	return figures{latencyP50: median(times), latencyP99: times[len(times)*99/100]}
}
