package main

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/relay/relay/client"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/internal/testkit/memfs"
)

// producerToken is the token (auth.token) that producers present to the secondary in the benchmarks of sites.
const producerToken = "the-benchmarks-own-token"

var (
	idleCPU       = figure{"idle CPU", "%"}
	addressedTime = figure{"to one site", "ms"}
	listTime      = figure{"sites", "ms"}
)

func siteRows(up *measurement) []row {
	fleet := func(invited int) *measurement {
		run := func(t *trial) figures { return t.fleet(t.count(1000), t.count(invited)) }
		return measure("relay", fmt.Sprint("fleet-", invited), once, run)
	}
	var (
		runDown      = func(t *trial) figures { return t.downToOneSite(t.count(million)) }
		down         = measure("relay", "down", everyRun, runDown)
		small, large = fleet(1000), fleet(10_000)
		thin         = measure(
			"relay",
			"thin-fleet",
			once,
			func(t *trial) figures { return t.thinFleet(t.count(10_000)) },
		)
	)
	down.noBaseline = true
	small.noBaseline = true
	thin.noBaseline = true
	large.noBaseline = true // skip the baseline binary, because earlier releases do not support sites
	return []row{
		{"sites-down", "batches down to one site, beside the uplink", rate, down, up, times(0.8), ""},
		{"sites-memory", "1,000 connected sites: the secondary's peak memory", senderPeak, small, nil, atMost(128), ""},
		{"sites-idle", "its idle CPU, of one core", idleCPU, small, nil, atMost(2), ""},
		{"sites-broadcast", "a broadcast, until all have it", duration, small, nil, atMost(2), ""},
		{"sites-disk", "its disk, over the payload", diskBytes, small, nil, atMost(2048), ""},
		{"sites-one", "accepting a message for one", addressedTime, small, nil, target{}, ""},
		{"sites-10k-memory", "10,000 invited, 1,000 connected: peak memory", senderPeak, large, nil, target{}, ""},
		{"sites-10k-idle", "idle CPU", idleCPU, large, nil, target{}, ""},
		{"sites-10k-broadcast", "a broadcast", duration, large, nil, target{}, ""},
		{"sites-10k-one", "accepting a message for one", addressedTime, large, nil, target{}, ""},
		{"sites-10k-list", "listing them", listTime, large, nil, target{}, ""},
		{"sites-thin-memory", "10,000 connected thin sites: peak memory", senderPeak, thin, nil, atMost(1024), ""},
		{"sites-thin-idle", "idle CPU", idleCPU, thin, nil, target{}, ""},
		{"sites-thin-broadcast", "a broadcast, until all have it", duration, thin, nil, atMost(5), ""},
		{"sites-thin-restart", "a restart, until all have the next broadcast", restartTime, thin, nil, target{}, ""},
	}
}

// A downlink is a pair of nodes in which messages go from the secondary down to a site. So here relayPair.primary holds
// the sending secondary, and relayPair.secondary holds the receiving site.
type downlink struct {
	sink
	pair *relayPair
}

func (d downlink) prepare(l load, s style) func() {
	request := func(i int) []byte { return withToken(relayRequest(l.part(i, s.batch), s)) }
	dial := func() *rawConn { return d.pair.t.dialRaw(d.pair.primary.addr) }
	return d.pair.t.prepareRaw(s, l.parts(s.batch), dial, request, (*rawConn).post)
}

func withToken(request []byte) []byte {
	return bytes.Replace(request, []byte("\r\n"), []byte("\r\nAuthorization: Bearer "+producerToken+"\r\n"), 1)
}

func (t *trial) startHeadOffice(s settings) *relayNode {
	s["auth"] = settings{"token": producerToken, "invites_file": t.path("invites")}
	s["destinations"] = []settings{
		{"name": "shops", "sites": []string{"store-*"}, "topics": []string{"orders"}},
		{"name": "sales", "sink": "file://" + t.path("sales"), "topics": []string{"sales"}},
	}
	return t.startNode("secondary", "head-office", s, nil)
}

func (t *trial) startSite(name, invite, sink string, fsys vfs.FS) *relayNode {
	destinations := []settings{
		{"name": "till", "sink": sink, "topics": []string{"orders"}},
		{"name": "hq", "to": invite, "receive": []string{"orders"}},
	}
	s := settings{"destinations": destinations}
	// Each node has a watchdog that reports a stalled event loop, and it pauses the whole process to collect stack
	// traces. This process may run a thousand nodes, so make their watchdogs wait an hour.
	if fsys != nil {
		s["loop"] = settings{"stall_after": "1h"}
		s["storage"] = settings{"max_bytes": "4MiB"}
	}
	return t.startNode("primary", name, s, fsys)
}

// oneFile is a site's file sink. The sink is the site's first destination.
type oneFile struct{ fileSink }

func (s oneFile) arrived() int { return int(s.pair.secondary.status().Destinations[0].Delivered) }

func (t *trial) downToOneSite(n int) figures {
	p := &relayPair{t: t, primary: t.startHeadOffice(settings{})}
	p.sink = oneFile{fileSink{p, 1}}
	p.route = &route{system: downlink{p.sink, p}, t: t}
	invite, err := p.primary.admin.Invite(t.ctx, api.InviteRequest{Name: "store-1"})
	t.check(err)
	p.secondary = t.startSite("store-1", invite.URL, p.urls()[0], nil)
	return p.route.throughput(orders(n), batches())
}

// startFleetOffice starts a secondary with TLS, which has invited the sites store-0, store-1 and so on. Their tokens
// are token-0, token-1 and so on. It also returns an invite's URL, which has the secondary's address and pin.
func (t *trial) startFleetOffice(invited int) (*relayNode, *url.URL) {
	var invites []byte
	for i := range invited {
		invites = fmt.Appendf(invites, "%x store-%d\n", sha256.Sum256(fmt.Append(nil, "token-", i)), i)
	}
	t.check(os.WriteFile(t.path("invites"), invites, 0o600))
	files := t.certificate()
	hq := t.startHeadOffice(settings{"tls": settings{"cert": files.Cert, "key": files.Key}})
	invite, err := hq.admin.Invite(t.ctx, api.InviteRequest{Name: "pin"})
	t.check(err)
	address, err := url.Parse(invite.URL)
	t.check(err)
	return hq, address
}

// awaitFleet waits until done accepts the status of the two destinations of a node from trial.startHeadOffice.
func (n *relayNode) awaitFleet(done func(shops, sales api.Destination) bool) {
	for s := n.status(); !done(s.Destinations[0], s.Destinations[1]); s = n.status() {
		n.t.sleep(50 * time.Millisecond)
	}
}

// idleCPU returns the percentage of one core that the node uses in a minute with no messages. That is long enough to
// include each site's periodic check of its connection.
func (n *relayNode) idleCPU() float64 {
	idle := max(n.t.shorten(time.Minute), time.Second)
	before := n.cpuSeconds()
	n.t.sleep(idle)
	return 100 * (n.cpuSeconds() - before) / idle.Seconds()
}

// fleet measures a secondary that has invited many sites, some of which connect over TLS. The connected sites are
// complete nodes that run inside the benchmark's own process, with their files in memory. Each site first sends one
// message, so that its connections for sending and for receiving are both open.
func (t *trial) fleet(connected, invited int) figures {
	hq, address := t.startFleetOffice(invited)
	t.deal(4, connected, func(_, i int) {
		own := *address
		own.User = url.User(fmt.Sprint("token-", i))
		site := t.startSite(fmt.Sprint("store-", i), own.String(), "file:///till", memfs.New())
		t.dialRaw(site.addr).post(httpRequest("/v1/topics/sales", "", []byte("{}")))
	})
	hq.awaitFleet(func(shops, sales api.Destination) bool {
		return shops.Sites.Connected == connected && int(sales.Delivered) == connected
	})

	send := t.producerOverTLS(hq.addr, address.Fragment)
	payload := orders(1).collect()[0].data
	sent := 0
	broadcast := func() {
		send("", payload)
		sent += connected
		hq.awaitFleet(func(shops, _ api.Destination) bool { return int(shops.Delivered) == sent })
	}
	// The first message to all sites takes longer, because it includes each site's setup.
	found := figures{duration: t.clock(broadcast)}
	t.sleep(3 * time.Second)
	before := hq.status().Storage.Bytes
	found[duration] = max(found[duration], t.clock(broadcast))
	t.sleep(3 * time.Second)
	found[diskBytes] = float64(hq.status().Storage.Bytes) - float64(before) - float64(len(payload))

	for range 80 { // send enough to fill the compressor's buffer of recent data on each site's connection
		send("", payload)
		sent += connected
	}
	broadcast()

	found[idleCPU] = hq.idleCPU()
	for i := range invited { // send each site one message, so that the journal keeps a counter for every site
		send(fmt.Sprint("store-", i), payload)
	}
	found[addressedTime] = typicalMillis(200, func() { send("store-0", payload) })
	found[listTime] = typicalMillis(5, func() {
		_, err := hq.admin.Sites(t.ctx)
		t.check(err)
	})
	found[senderPeak] = hq.peakMiB()
	return found
}

// producerOverTLS returns a function that sends one message over TLS to the secondary at addr. The message is for the
// named site, or for all sites if site is empty.
func (t *trial) producerOverTLS(addr, pin string) func(site string, payload []byte) {
	httpClient := &http.Client{Transport: &http.Transport{TLSClientConfig: t.pinned(pin)}}
	c, err := client.New("https://"+addr, client.WithToken(producerToken), client.WithHTTPClient(httpClient))
	t.check(err)
	t.cleanup(func() { _ = c.Close() })
	return func(site string, payload []byte) {
		_, err := c.Send(t.ctx, client.Message{Topic: "orders", To: site, Data: payload})
		t.check(err)
	}
}

// pinned returns the TLS settings of a client that trusts only the server with the given pin.
func (t *trial) pinned(pin string) *tls.Config {
	sum, err := hex.DecodeString(strings.TrimPrefix(pin, "sha256="))
	t.check(err)
	config, err := secure.ClientTLS(vfs.OS{}, secure.ClientOptions{Pin: sum}, slog.New(slog.DiscardHandler))
	t.check(err)
	return config
}
