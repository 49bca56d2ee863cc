package main

import "sync/atomic"

// A style says how producers send. Each producer waits for its answer before it sends again.
type style struct {
	producers int
	batch     int  // how many messages each request has
	library   bool // if set, producers share one Go client of relay or NATS, instead of a connection each
	streamed  bool // if set, each request is built just before it is sent, for loads too large for memory
}

func batches() style             { return style{producers: 4, batch: 500} }
func singly(producers int) style { return style{producers: producers, batch: 1} }

// A system is what a benchmark measures: relay or NATS, with a sending side and a receiving side.
type system interface {
	// prepare does all the work that is possible before timing starts. It returns a function that sends the load.
	prepare(l load, s style) (send func())
	// arrived returns how many messages can be read at the receiving side. It is cheap enough to poll.
	arrived() int
	// contents reads back all the messages at the receiving side. It returns a count and a checksum (a tally) for each
	// sink, such as each of several files.
	contents() []tally
}

// A route is a system under test (relay or NATS), with a list of the messages that must arrive at its receiving side.
type route struct {
	system system
	t      *trial
	next   int // the sequence number of the next message, from which its unique id is made
	due    []load
}

// number returns l with sequence numbers that no earlier load on this route has used, so that its messages get new ids.
func (r *route) number(l load) load {
	l.first = r.next
	r.next += l.n
	return l
}

// expect gives the load's messages unused sequence numbers, and records that these messages must arrive. It returns the
// numbered load.
func (r *route) expect(l load) load {
	l = r.number(l)
	r.due = append(r.due, l)
	return l
}

func (r *route) send(l load, s style) { r.system.prepare(r.expect(l), s)() }

// warm sends one message and waits for it to arrive, so that later timings do not include setting up the link.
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
		got = r.system.arrived()
		return got >= want
	})
	if got != want {
		r.t.failf("%d messages arrived, and only %d were sent", got, want)
	}
}

// time calls a function that starts the sending, and waits until all expected messages have arrived. It returns how
// long that took, and the rate for n messages.
func (r *route) time(n int, start func()) figures {
	seconds := r.t.clock(func() {
		start()
		r.await()
	})
	return figures{rate: float64(n) / seconds, duration: seconds}
}

// carry sends a load's messages, and measures the time until all of them have arrived.
func (r *route) carry(l load, s style) figures { return r.time(l.n, r.system.prepare(r.expect(l), s)) }

// throughput runs the standard throughput benchmark. It sends one message to set up the link, measures how fast the
// load's messages arrive, and then verifies them.
func (r *route) throughput(l load, s style) figures {
	r.warm()
	found := r.carry(l, s)
	r.verify()
	return found
}

// verify checks that the ids and payloads at the receiving side are the same as were sent. It does nothing unless
// trial.compare is set.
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
	for _, got := range r.system.contents() {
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
