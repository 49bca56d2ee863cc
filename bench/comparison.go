package main

import (
	"slices"
	"time"
)

const (
	natsDefault = "NATS"
	natsSyncing = "NATS syncing"
	natsBest    = "NATS s2_best"
	million     = 1_000_000
)

func longLink() *shape { return &shape{Delay: 300 * time.Millisecond} }

// comparison returns the benchmarks that run by default, in sections. relay and NATS get different numbers of messages,
// so that each run takes a few seconds.
func comparison() []section {
	uplink := relayThroughput("batch-embedded", relaySetup{}, orders(million), batches())
	return []section{
		{
			"Throughput",
			slices.Concat(throughputRows(uplink), payloadsBesideNATS(), applicationRows(), postgresRows(), inboxRows()),
		},
		{"Links", slices.Concat(quietRows(), linkRows())},
		{"Disk and memory", slices.Concat(writeRows(), backlogRows())},
		{"Sites", siteRows(uplink)},
		{"State", stateRows()},
		{"Files and MQTT", append(fileRows(), mqttRows()...)},
	}
}

func relayThroughput(workload string, setup relaySetup, l load, s style) *measurement {
	return measure("relay", workload, everyRun, func(t *trial) figures {
		p := t.startRelay(setup)
		found := p.route.throughput(t.scaled(l), s)
		found[senderPeak] = p.primary.peakMiB()
		return found
	})
}

func natsThroughput(system, workload string, l load, s style) *measurement {
	return measure(system, workload, everyRun, func(t *trial) figures {
		return t.startNATS(natsSetup{syncing: system == natsSyncing}).route.throughput(t.scaled(l), s)
	})
}

func throughputRows(embedded *measurement) []row {
	var (
		library = style{producers: 64, batch: 1, library: true}

		redis     = relayThroughput("batch-redis", relaySetup{redis: true}, orders(million), batches())
		stream    = relayThroughput("batch-stream", relaySetup{redis: true, sink: toStream}, orders(400_000), batches())
		client    = relayThroughput("client", relaySetup{}, orders(250_000), library).withoutBaseline()
		viaClient = style{producers: 4, batch: 500, library: true}
		sendBatch = relayThroughput("client-batch", relaySetup{}, orders(million), viaClient).withoutBaseline()
		requests  = relayThroughput("request", relaySetup{}, orders(80_000), singly(64))

		natsBatches      = natsThroughput(natsDefault, "batch", orders(300_000), batches())
		natsSyncBatches  = natsThroughput(natsSyncing, "batch", orders(14_000), batches()).onlyOnce()
		natsClient       = natsThroughput(natsDefault, "client", orders(120_000), library)
		natsRequests     = natsThroughput(natsDefault, "request", orders(80_000), singly(64))
		natsSyncRequests = natsThroughput(natsSyncing, "request", orders(10_000), singly(64)).onlyOnce()
	)
	return []row{
		{
			"batch-redis",
			"4 producers, batches of 500, Redis dedupe",
			rate,
			redis,
			natsBatches,
			times(3),
			"Batches, Redis dedupe",
		},
		{"batch-syncing", "the same, NATS syncing", rate, redis, natsSyncBatches, target{}, ""},
		{
			"batch-stream",
			"the same, into a Redis stream",
			rate,
			stream,
			natsBatches,
			times(1.8),
			"Batches into a Redis stream",
		},
		{
			"batch-embedded",
			"batches, embedded dedupe",
			rate,
			embedded,
			natsBatches,
			times(4.5),
			"Batches, embedded dedupe",
		},
		{"client-batch", "the Go client's `SendBatch`", rate, sendBatch, natsBatches, times(5), "Go client, batches"},
		{
			"client",
			"its `Send`, from 64 goroutines",
			rate,
			client,
			natsClient,
			times(2),
			"Go client, one message a call",
		},
		{
			"request",
			"one message a request, 64 connections",
			rate,
			requests,
			natsRequests,
			times(1.2),
			"One message a request",
		},
		{
			"request-syncing",
			"the same, NATS syncing",
			rate,
			requests,
			natsSyncRequests,
			times(7),
			"The same, NATS syncing too",
		},
	}
}

// payloadsBesideNATS returns the rows that compare relay with NATS on kinds of payload that relay is not tuned for.
func payloadsBesideNATS() []row {
	of := func(name, title string, l func(int) load, n, batch int) row {
		s := style{producers: 4, batch: batch}
		relay := relayThroughput(name, relaySetup{}, l(n), s)
		nats := natsThroughput(natsDefault, name, l(n/3), s)
		return row{name, title, rate, relay.onlyOnce(), nats.onlyOnce(), times(1), ""}
	}
	return []row{
		of("batch-text", "batches of short text", texts, 450_000, 500),
		of("batch-random", "batches of random bytes", noises, 300_000, 500),
		of("batch-4k", "batches of 4 KiB JSON", documents, 45_000, 100),
	}
}

func applicationRows() []row {
	var (
		hook    = relayThroughput("webhook", relaySetup{sink: toWebhook}, orders(60_000), batches())
		batched = relayThroughput("webhook-batch", relaySetup{sink: toBatchedWebhook}, orders(500_000), batches())
		plain   = measure("net/http", "webhook", everyRun, func(t *trial) figures {
			return t.startPlainClient().throughput(orders(t.count(60_000)), singly(webhookConcurrency))
		})
	)
	return []row{
		{"webhook", "to a webhook, 32 calls at once", rate, hook, plain, times(0.8), ""},
		{"webhook-batch", "to a webhook with `batch`, against one message a call", rate, batched, plain, times(6), ""},
	}
}

func relayDrain(workload string, link *shape, n int) *measurement {
	return measure("relay", workload, everyRun, func(t *trial) figures {
		return t.startRelay(relaySetup{link: link}).sites().drain(t.count(n))
	})
}

func natsDrain(system, workload string, s schedule, setup natsSetup, n int) *measurement {
	return measure(system, workload, s, func(t *trial) figures { return t.startNATS(setup).sites().drain(t.count(n)) })
}

func linkRows() []row {
	const n = 100_000
	var (
		near      = relayDrain("wire", &shape{}, n).onlyOnce()
		far       = relayDrain("rtt", longLink(), n)
		natsNear  = natsDrain(natsDefault, "wire", once, natsSetup{link: &shape{}}, n)
		natsTight = natsDrain(natsBest, "wire", once, natsSetup{link: &shape{}, compression: "s2_best"}, n/2)
		natsFar   = natsDrain(natsDefault, "rtt", everyRun, natsSetup{link: longLink()}, n)

		latency = measure("relay", "latency", once, idleLatency)
		outage  = measure("relay", "outage", throughout, func(t *trial) figures {
			return t.startRelay(relaySetup{link: &shape{}}).sites().outage()
		})
		natsOutage = measure(natsDefault, "outage", throughout, func(t *trial) figures {
			return t.startNATS(natsSetup{link: &shape{}}).sites().outage()
		})
	)
	return []row{
		{"latency-p50", "idle latency, producer to file: median", latencyP50, latency, nil, atMost(3), ""},
		{"latency-p99", "99th percentile", latencyP99, latency, nil, atMost(10), ""},
		{"wire", "wire bytes a message, draining a backlog", wireBytes, near, natsNear, atMost(70), ""},
		{"wire-s2", "the same, NATS compressing", wireBytes, near, natsTight, atMost(70), ""},
		{"wire-receipts", "of those, acknowledgements and receipts", returnedBytes, near, natsNear, atMost(1), ""},
		{"disk", "disk bytes a message in that backlog", diskBytes, near, natsNear, atMost(115), ""},
		{"rtt", "draining 100,000 over a 600 ms round trip", rate, far, natsFar, times(3), ""},
		{"outage", "resuming after 60 s down", duration, outage, natsOutage, atMost(2), ""},
	}
}

func backlogRows() []row {
	queued := func(n int) func(*trial) figures {
		return func(t *trial) figures { return t.startRelay(relaySetup{link: &shape{}}).longOutage(t.count(n)) }
	}
	var (
		one     = measure("relay", "1m", once, queued(million))
		ten     = measure("relay", "10m", once, queued(10*million)).withoutBaseline()
		natsOne = natsDrain(natsDefault, "1m", once, natsSetup{link: &shape{}}, million)
	)
	return []row{
		{"1m-memory", "peak memory, queueing 1 million", queuedPeak, one, natsOne, atMost(32), ""},
		{"1m-drain-memory", "until all are delivered", senderPeak, one, natsOne, atMost(32), ""},
		{"10m-memory", "peak memory, queueing 10 million", queuedPeak, ten, nil, atMost(32), ""},
		{"10m-unsettled-memory", "forwarding them, with none settled", unsettledPeak, ten, nil, atMost(32), ""},
		{"10m-drain-memory", "until all are delivered", senderPeak, ten, nil, atMost(32), ""},
		{"10m-find", "finding one id among them", findTime, ten, nil, atMost(100), ""},
		{"10m-restart", "restarting on them after a kill", restartTime, ten, nil, atMost(1), ""},
		{"10m-status", "status on them", statusTime, ten, nil, atMost(10), ""},
	}
}
