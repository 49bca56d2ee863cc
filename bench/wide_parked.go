package main

import "github.com/relay/relay/internal/api"

// poison is orders that the webhook never takes.
func poison(n int) load {
	l := orders(n)
	l.topic = poisonTopic
	return l
}

// behindPoison times n good messages that follow a tenth as many bad ones.
func behindPoison(t *trial, n int) figures {
	r := t.startRelay(relaySetup{sink: toWebhook}).route
	r.warm()
	bad := r.prepare(r.number(poison(max(1, n/10))), batches())
	good := r.prepare(r.expect(orders(n)), batches())
	found := r.time(n, func() {
		bad()
		good()
	})
	r.verify()
	return found
}

// parking sends a load that the secondary must park, until count says that it has. Ordinary traffic
// is timed before and after. Dedupe is in Redis, so that its window is not in the node's memory.
func parking(l load, count func(api.Destination) uint64) sized {
	return func(t *trial, n int) figures {
		p := t.startRelay(relaySetup{redis: true, sink: toWebhook})
		r := p.route
		others := orders(t.count(20_000))
		r.carry(others, batches()) // or only the first timing would pay for connections and buffers
		before := r.carry(others, batches())[rate]

		l.n = n
		send := r.prepare(r.number(l), batches())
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
