package main

import "sync/atomic"

// A style says how producers send. Each producer waits for its answer before it sends again.
type style struct {
	producers int
	batch     int  // messages per request
	library   bool // share one instance of the system's Go client, instead of a connection per producer
	streamed  bool // make each request as it is sent, for a load that would not fit in memory
}

func batches() style             { return style{producers: 4, batch: 500} }
func singly(producers int) style { return style{producers: producers, batch: 1} }

// A system is relay or NATS, with a sending site and a receiving site.
type system interface {
	// prepare does all the work that is possible before timing starts. It returns a function that sends the load.
	prepare(l load, s style) (send func())
	// arrived cheaply counts the messages that can be read at the far site.
	arrived() int
	// contents reads back all the messages at the far site. It returns one tally for each place that should have
	// them.
	contents() []tally
}

// A route is a system, with a record of the messages that must arrive at its far site.
type route struct {
	system
	t    *trial
	next int // the number of the next message, so that no two share an id
	due  []load
}

// number returns the load with the next unused message numbers.
func (r *route) number(l load) load {
	l.first = r.next
	r.next += l.n
	return l
}

// expect numbers a load and adds it to what must arrive.
func (r *route) expect(l load) load {
	l = r.number(l)
	r.due = append(r.due, l)
	return l
}

func (r *route) send(l load, s style) { r.prepare(r.expect(l), s)() }

// warm passes one message through, so that later timings do not include setting up the link.
func (r *route) warm() {
	r.send(orders(1), singly(1))
	r.await()
}

// await returns once every expected message has arrived.
func (r *route) await() {
	want := 0
	got := 0
	for _, l := range r.due {
		want += l.n
	}
	r.t.until(func() bool {
		got = r.arrived()
		return got >= want
	})
	if got != want {
		r.t.failf("%d messages arrived, and only %d were sent", got, want)
	}
}

// time returns the rate and the duration of n messages, from the call of start until the last message has arrived.
func (r *route) time(n int, start func()) figures {
	seconds := r.t.clock(func() {
		start()
		r.await()
	})
	return figures{rate: float64(n) / seconds, duration: seconds}
}

// carry times a load from end to end.
func (r *route) carry(l load, s style) figures { return r.time(l.n, r.prepare(r.expect(l), s)) }

// throughput is a complete ordinary run: it warms the route, times a load, and verifies what arrived.
func (r *route) throughput(l load, s style) figures {
	r.warm()
	found := r.carry(l, s)
	r.verify()
	return found
}

// verify compares the ids and payloads at the far site with those sent.
func (r *route) verify() {
	if !r.t.compare {
		return
	}
	var want tally
	for _, l := range r.due {
		for m := range l.messages() {
			want.add(m.id, m.data)
		}
	}
	for _, got := range r.contents() {
		if got != want {
			r.t.failf("the %d messages at the far site are not the %d that were sent", got.count, want.count)
		}
	}
}

// deal shares the jobs 0 to n-1 among concurrent producers. Each producer takes the next job when it is free.
func (t *trial) deal(producers, n int, do func(producer, job int)) {
	var next atomic.Int64
	t.parallel(producers, func(producer int) {
		for job := int(next.Add(1)) - 1; job < n; job = int(next.Add(1)) - 1 {
			do(producer, job)
		}
	})
}
