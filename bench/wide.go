package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/internal/api"
)

// A sized is a workload that takes its size as an argument. The size is a number of messages, unless the workload
// says otherwise.
type sized func(t *trial, n int) figures

// A view describes one row of the table that the flag -wide prints: its title, the measured quantity that it shows, and
// its target.
type view struct {
	title  string
	figure figure
	target target
}

// twoSizes returns the table rows for a workload that runs at size n, and at ten times n. It returns one row for each
// given view.
func twoSizes(name string, s schedule, n int, run sized, views ...view) (rows []row) {
	at := func(factor int) *measurement {
		runScaled := func(t *trial) figures { return run(t, factor*t.count(n)) }
		return measure("relay", fmt.Sprintf("%s %d×", name, factor), s, runScaled)
	}
	small := at(1)
	large := at(10)
	for _, v := range views {
		r := row{name: name, title: v.title, figure: v.figure, subject: large, base: small, target: v.target}
		rows = append(rows, r)
	}
	return rows
}

// inHarness marks rows whose nodes all run inside the benchmark's own process. Such rows cannot be run on another relay
// binary, so the flag -baseline skips them.
func inHarness(rows []row) []row {
	for _, r := range rows {
		r.subject.noBaseline = true
		r.base.noBaseline = true
	}
	return rows
}

func speed(title string) view { return view{title: title, figure: rate} }

// carried returns a workload that sends the messages of l, and measures the time until all of them have arrived. The
// workload's size argument replaces l.n as the number of messages.
func carried(setup relaySetup, l load, s style) sized {
	return func(t *trial, n int) figures {
		l.n = n
		return t.startRelay(setup).route.throughput(l, s)
	}
}

func drained(link *shape) sized {
	return func(t *trial, n int) figures { return t.startRelay(relaySetup{link: link}).sites().drain(n) }
}

// wideSet returns the benchmarks that the flag -wide runs. They are workloads that relay is not tuned for, and each
// runs at two sizes. A row's title gives the smaller size.
func wideSet() []row {
	return slices.Concat(payloadRows(), senderRows(), pathRows(), stuckRows(), webhookRows(), operatorRows())
}

func payloadRows() []row {
	of := func(l load, batch int) sized { return carried(relaySetup{}, l, style{producers: 4, batch: batch}) }
	tiny := of(load{topic: "data", payload: reading}, 500)
	huge := of(load{topic: "data", payload: orderList(1 << 20)}, 1)
	return slices.Concat(
		twoSizes("payload-20b", everyRun, 30_000, tiny, speed("30,000 payloads of 20 B")),
		twoSizes("payload-4k", everyRun, 2000, of(documents(0), 100), speed("2,000 of 4 KiB")),
		twoSizes("payload-1m", everyRun, 10, huge, speed("10 of 1 MiB")),
		twoSizes("payload-random", everyRun, 20_000, of(noises(0), 500), speed("20,000 of 256 random bytes")),
	)
}

func senderRows() []row {
	oneProducer := carried(relaySetup{}, orders(0), singly(1))
	manyProducers := carried(relaySetup{}, orders(0), singly(1000))
	return slices.Concat(
		twoSizes("producers-1", everyRun, 150, oneProducer, speed("1 producer, 150 requests")),
		twoSizes("producers-1000", everyRun, 3000, manyProducers, speed("1,000 producers, 3,000 requests")),
		twoSizes("primaries", once, 50, manyPrimaries,
			speed("50 primaries (whole nodes, inside the harness) drain 400 each to one secondary"),
			view{"the secondary's peak memory", receiverPeak, target{}}),
		twoSizes("send-lines", everyRun, 20_000, sendLines, speed("`relay send --lines`, 20,000 lines")),
	)
}

func pathRows() []row {
	slowDisk := relaySetup{fs: slowFS{delay: 20 * time.Millisecond}}
	toManyFiles := carried(relaySetup{files: 20}, orders(0), batches())
	overTLS := carried(relaySetup{tls: true}, orders(0), batches())
	return slices.Concat(
		twoSizes("destinations", everyRun, 2000, toManyFiles, speed("2,000 to each of 20 files")),
		twoSizes("tls", everyRun, 25_000, overTLS, speed("25,000 over TLS, with an invite")),
		twoSizes("rtt", once, 20_000, drained(longLink()), speed("draining 20,000 over a 600 ms round trip")),
		twoSizes("64kbit", once, 80, drained(&shape{Bandwidth: 64_000 / 8}), speed("draining 80 over 64 kbit/s")),
		twoSizes("bandwidth", once, 3000, limitedLink,
			view{"wire traffic against `bandwidth: 256KiB`, draining 3,000", share, target{least: 90, most: 110}}),
		inHarness(twoSizes("fsync-batch", once, 10_000, carried(slowDisk, orders(0), batches()),
			speed("fsync 20 ms slower (nodes inside the harness): 10,000 in batches"))),
		inHarness(twoSizes("fsync-request", once, 400, carried(slowDisk, orders(0), singly(64)),
			speed("the same: 400 requests on 64 connections"))),
	)
}

func webhookRows() []row {
	keyed := func(keys int) sized {
		l := orders(0)
		l.keys = keys
		return carried(relaySetup{sink: toWebhook}, l, batches())
	}
	parkedRows := func(name, title string, l load, count func(api.Destination) uint64) []row {
		return twoSizes("parked-"+name, once, 100_000, parking(l, count),
			view{"parking 100,000 " + title, parkRate, target{}},
			view{"the node's peak memory, with Redis dedupe", receiverPeak, atMost(128)},
			view{"other webhook traffic, against its speed before", share, target{}})
	}
	delayed := orders(0)
	dead := orders(0)
	blocked := poison(0)
	delayed.fields = `"delay":"1d",`
	dead.fields = `"method":"DELETE",` // the webhook does not allow this method
	blocked.keys = 1
	return slices.Concat(
		twoSizes("webhook-1-key", everyRun, 600, keyed(1), speed("600 to a webhook, on 1 key")),
		twoSizes("webhook-10000-keys", once, 10_000, keyed(10_000), speed("10,000 to a webhook, on 10,000 keys")),
		twoSizes("poison", once, 1000, behindPoison,
			view{"1,000 good messages behind 100 that get a 500", rate, target{least: 100}}),
		parkedRows("delayed", "delayed messages", delayed, func(d api.Destination) uint64 { return d.Delayed }),
		parkedRows("dead", "dead letters", dead, func(d api.Destination) uint64 { return d.Dead }),
		parkedRows("key", "behind one failing key", blocked, func(d api.Destination) uint64 { return d.Retrying }),
	)
}

func operatorRows() []row {
	return slices.Concat(
		twoSizes("admin", once, 100_000, operate,
			view{"on a backlog of 100,000: status", statusTime, atMost(10)},
			view{"`/metrics`", metricsTime, target{}},
			view{"the dashboard's calls on opening", dashTime, target{}},
			view{"the first page of a search", pageTime, target{}},
			view{"finding one id", findTime, atMost(1000)},
			speed("draining it"),
			view{"replaying it", replayRate, target{}}),
		twoSizes("admin-searching", once, 100_000, drainWhileSearching,
			speed("draining it while searches by id run without a break")),
		twoSizes("idle", once, 1, idle, view{"an idle pair with 1 file sink: share of one core", cpuShare, target{}}),
	)
}
