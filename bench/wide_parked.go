package main

import "github.com/relay/relay/internal/api"

// poison returns a load of n messages to which the benchmark's webhook always answers HTTP 500.
func poison(n int) load {
	l := orders(n)
	l.topic = poisonTopic
	return l
}

// behindPoison sends n/10 messages that always fail at the webhook, and then n good messages. It measures the time
// until the good messages have arrived.
func behindPoison(t *trial, n int) figures {
	r := t.startRelay(relaySetup{sink: toWebhook}).route
	r.warm()
	bad := r.system.prepare(r.number(poison(max(1, n/10))), batches())
	good := r.system.prepare(r.expect(orders(n)), batches())
	found := r.time(n, func() {
		bad()
		good()
	})
	r.verify()
	return found
}

// parking returns a workload that sends l, whose messages the secondary must park. The workload waits until the
// function count reports that all those messages are parked. It also measures the speed of ordinary messages before and
// after the parking. Dedupe is in Redis, so that its claims do not count toward the node's memory.
func parking(l load, count func(api.Destination) uint64) sized {
	return func(t *trial, n int) figures {
		p := t.startRelay(relaySetup{redis: true, sink: toWebhook})
		r := p.route
		others := orders(t.count(20_000))
		r.carry(others, batches()) // warm up connections and buffers, so that both timings are alike
		before := r.carry(others, batches())[rate]

		l.n = n
		send := r.system.prepare(r.number(l), batches())
		seconds := t.clock(func() {
			send()
			t.until(func() bool { return count(p.secondary.status().Destinations[0]) >= uint64(n) })
		})

		after := r.carry(others, batches())[rate]
		r.verify()
		return figures{
			parkRate:     float64(n) / seconds,
			rate:         after,
			share:        100 * after / before,
			receiverPeak: p.secondary.peakMiB(),
		}
	}
}
