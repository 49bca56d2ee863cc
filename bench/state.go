package main

import (
	"time"

	"github.com/relay/relay/internal/api"
)

func stateRows() []row {
	fill := measure("relay", "state-fill", everyRun, func(t *trial) figures { return t.fillNewSite(t.count(100_000)) })
	hold := measure("relay", "state-hold", once, func(t *trial) figures { return t.holdState(t.count(million)) })
	fill.noBaseline = true
	hold.noBaseline = true
	return []row{
		{"state-fill", "a new site gets 100,000 keys of state", duration, fill, nil, atMost(2), ""},
		{"state-memory", "a million keys at head office: peak memory", senderPeak, hold, nil, atMost(128), ""},
		{"state-restart", "restarting after a kill, until it knows them all", restartTime, hold, nil, target{}, ""},
	}
}

func (t *trial) startStateOffice() *relayNode {
	return t.startNode("secondary", "head-office", settings{
		"auth":         settings{"token": producerToken},
		"destinations": []settings{{"name": "shops", "sites": []string{"store-*"}, "keep": "state"}},
	}, nil)
}

// values returns a load with one value for each of n keys. Each round has new values for the same keys.
func values(n, round int) load {
	l := orders(n)
	l.keys = n
	l.first = round * n
	return l
}

// publish sends values to head office, and waits until it has a value for each of their keys.
func (t *trial) publish(hq *relayNode, l load) {
	s := batches()
	s.streamed = true
	downlink{pair: &relayPair{t: t, primary: hq}}.prepare(l, s)()
	t.awaitShops(hq, func(d api.Destination) bool { return int(d.Sites.State.Keys) == l.keys })
}

func (t *trial) awaitShops(hq *relayNode, done func(api.Destination) bool) {
	for !done(hq.status().Destinations[0]) {
		t.sleep(20 * time.Millisecond)
	}
}

// openShop starts a new site, and returns it once its file has n values.
func (t *trial) openShop(hq *relayNode, n int) oneFile {
	p := &relayPair{t: t, primary: hq}
	till := oneFile{fileSink{p, 1}}
	invite, err := hq.admin.Invite(t.ctx, api.InviteRequest{Name: "store-1"})
	t.check(err)
	p.secondary = t.startSite("store-1", invite.URL, till.urls()[0], nil)
	for till.arrived() < n {
		t.sleep(4 * time.Millisecond)
	}
	return till
}

// fillNewSite measures the time from a site's invite, through its start, until its file has every current value. Each
// key has been replaced once.
func (t *trial) fillNewSite(n int) figures {
	hq := t.startStateOffice()
	t.publish(hq, values(n, 0))
	t.publish(hq, values(n, 1))
	var till oneFile
	took := t.clock(func() { till = t.openShop(hq, n) })
	(&route{system: downlink{till, till.pair}, t: t, due: []load{values(n, 1)}}).verify()
	return figures{duration: took}
}

// holdState measures head office's memory while it takes n keys, replaces each while a site is absent, is killed,
// and sends them all to a new site.
func (t *trial) holdState(n int) figures {
	hq := t.startStateOffice()
	_, err := hq.admin.Invite(t.ctx, api.InviteRequest{Name: "store-absent"})
	t.check(err)
	t.publish(hq, values(n, 0))
	t.publish(hq, values(n, 1))
	t.awaitShops(hq, func(d api.Destination) bool { return int(d.Superseded) == n })
	peak := hq.peakMiB()

	hq.kill()
	began := time.Now()
	hq.launch()
	t.awaitShops(hq, func(d api.Destination) bool { return int(d.Sites.State.Keys) == n })
	restart := time.Since(began).Seconds()
	t.openShop(hq, n)
	return figures{senderPeak: max(peak, hq.peakMiB()), restartTime: restart}
}
