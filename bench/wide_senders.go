package main

import (
	"fmt"
	"os"

	"github.com/relay/relay/internal/base/vfs"
)

// manyPrimaries makes n primaries start to send their backlogs to one secondary at the same moment. The primaries are
// complete nodes with their own directories, but run inside the benchmark's own process.
func manyPrimaries(t *trial, n int) figures {
	const each = 400
	p := t.startRelay(relaySetup{})
	all := p.route.expect(orders(n * each))
	primaries := make([]*relayNode, n)
	t.deal(8, n, func(_, i int) {
		s := settings{"destinations": []settings{{"to": "http://" + p.secondary.addr}}}
		primaries[i] = t.startNode("primary", fmt.Sprint("shop-", i), s, vfs.OS{})
		primaries[i].setPaused(true)
		primaries[i].prepare(all.part(i, each), style{producers: 1, batch: each})()
	})
	found := p.route.time(all.n, func() { t.parallel(n, func(i int) { primaries[i].setPaused(false) }) })
	found[receiverPeak] = p.secondary.peakMiB()
	p.route.verify()
	return found
}

// sendLines times `relay send --lines`, which sends each line of a file as one message.
func sendLines(t *trial, n int) figures {
	p := t.startRelay(relaySetup{})
	p.route.warm()
	l := orders(n)
	l.idPrefix = "line-"
	var text []byte
	for m := range p.route.expect(l).messages() {
		text = append(append(text, m.data...), '\n')
	}
	file := t.path("orders.ndjson")
	t.check(os.WriteFile(file, text, 0o600))

	found := p.route.time(n, func() {
		primaryURL := "http://" + p.primary.addr
		cmd := command(t.ctx, t.relay, "send", l.topic, "--lines", "--id", "line", "--file", file, "--url", primaryURL)
		if output, err := cmd.CombinedOutput(); err != nil {
			t.failf("relay send: %w: %s", err, output)
		}
	})
	p.route.verify()
	return found
}

// limitedLink compares the bytes that cross the link with the primary's bandwidth setting.
func limitedLink(t *trial, n int) figures {
	const limit = 256 << 10
	found := t.startRelay(relaySetup{link: &shape{}, bandwidth: limit}).sites().drain(n)
	return figures{share: 100 * found[wireBytes] * found[rate] / limit}
}
