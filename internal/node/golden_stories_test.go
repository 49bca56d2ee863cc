package node_test

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/pgtest"
)

// A story is a set of golden directories (saved data directories in testdata) from several nodes. The nodes were
// stopped while messages between them were unsettled. The function write creates the story in dir, with a folder for
// each node, and the function check tests it.
type story struct {
	firstFormat  int // the first format that could hold the story
	write, check func(t *testing.T, dir string)
}

func stories() map[string]story {
	return map[string]story{
		"fleet":      {2, writeFleet, checkFleet},
		"unsettled":  {2, writeUnsettled, checkUnsettled},
		"duplicates": {2, writeDuplicates, checkDuplicates},
		"outbox":     {2, writeOutbox, checkOutbox},
		"enrolled":   {3, writeEnrolled, checkEnrolled},
	}
}

func TestEveryFormatsStoriesGoOnToTheirEnd(t *testing.T) {
	t.Parallel()
	for name, s := range stories() {
		for format := s.firstFormat; format <= journal.Format; format++ {
			t.Run(fmt.Sprint(format, "/", name), func(t *testing.T) {
				t.Parallel()
				s.check(t, goldenDir(t, format, name))
			})
		}
	}
}

// lasting is config text that keeps claims and delivered messages for 100 years. So a saved data directory has the same
// content on whatever day the test runs.
const lasting = "\ndedupe: {ttl: 36500d}\nstorage: {retain: 36500d, history: 36500d, max_bytes: %s}"

// stopAndSave stops the given nodes. It then copies each node's files to a folder under dir, which is named after the
// node.
func stopAndSave(dir string, nodes map[string]*relay) {
	for _, r := range nodes {
		r.stop()
	}
	for name, r := range nodes {
		r.save(dir + "/" + name)
	}
}

// restored returns a node whose files are copied from a saved data directory in testdata. The node is not started yet.
func restored(t *testing.T, dir string) *relay {
	require.DirExists(t, dir)
	return reserve(t).restore(dir)
}

// linkCounts holds the message counts that status shows for a link.
type linkCounts struct{ pending, forwarded, remoteDead, delivered, superseded uint64 }

// awaitLink waits until the first destination has exactly the wanted counts.
func (r *relay) awaitLink(want linkCounts) api.Destination {
	r.t.Helper()
	return r.awaitFirst(fmt.Sprintf("%+v", want), func(d api.Destination) bool {
		return want == linkCounts{d.Pending, d.Forwarded, d.RemoteDead, d.Delivered, d.Superseded}
	})
}

// awaitSiteCounts waits until the named site has exactly the wanted counts.
func (r *relay) awaitSiteCounts(name string, want linkCounts) {
	r.t.Helper()
	r.awaitSite(name, fmt.Sprintf("%+v", want), func(s api.Site) bool {
		return want == linkCounts{s.Pending, s.Forwarded, s.RemoteDead, s.Delivered, 0}
	})
}

// A goldenFleet is the nodes of the saved test data for sites: a head office, a primary that sends to the head office,
// and two sites.
type goldenFleet struct {
	hq, erp, picky, absent *relay
}

func (f *goldenFleet) prepareHeadOffice() {
	f.hq.role = config.Secondary
	f.hq.token = "head-office-token"
}

func (f *goldenFleet) startHeadOffice() {
	f.prepareHeadOffice()
	f.hq.startOn(headOffice+lasting, "", "", roomy)
}

// keepInvite creates an invite at head office, and writes its token to a file of the node r. The file is later saved
// with that node's data directory.
func (f *goldenFleet) keepInvite(r *relay, name string) {
	invite, err := url.Parse(f.hq.invite(name))
	require.NoError(r.t, err)
	require.NoError(r.t, os.WriteFile(r.path("invite"), []byte(invite.User.String()), 0o600))
}

func (f *goldenFleet) inviteOf(r *relay) string {
	return "http://" + r.read("invite") + "@" + f.hq.addr
}

func (f *goldenFleet) startERP() { f.erp.startOn(link+lasting, f.inviteOf(f.erp), "", roomy) }

func (f *goldenFleet) startSite(r *relay, receive string) {
	r.startOn(shop+lasting, f.inviteOf(r), receive, "file://$DIR/till", roomy)
}

// writeFleet writes the saved data directories of a head office with two sites. When they are saved, the site store-2
// is disconnected, and the sink of store-1 is paused. Store-1 asks only for the topics "prices.*".
func writeFleet(t *testing.T, dir string) {
	f := goldenFleet{reserve(t), reserve(t), reserve(t), reserve(t)}
	f.startHeadOffice()
	f.keepInvite(f.erp, "erp")
	f.keepInvite(f.picky, "store-1")
	f.keepInvite(f.absent, "store-2")
	f.startERP()
	f.startSite(f.picky, `"prices.*"`)
	f.startSite(f.absent, both)
	f.erp.send(price("done"))
	f.erp.awaitLink(linkCounts{delivered: 1})

	f.absent.stop()
	f.hq.awaitConnected("store-2", false)
	f.picky.pause("till", true)
	f.hq.pause("sales", true)
	f.erp.send(price("p1"), line("not-asked", "topic", "commands.all"))
	f.erp.send(commandFor("for-2", "store-2"), price("for-1", "to", "store-1"), price("p2"))
	f.picky.send(line("sale", "topic", "sales.new"))
	f.hq.awaitSiteCounts("store-1", linkCounts{forwarded: 3, delivered: 1})
	f.hq.awaitSiteCounts("store-2", linkCounts{pending: 4, delivered: 1})
	f.erp.awaitLink(linkCounts{forwarded: 5, delivered: 1})
	f.picky.awaitLink(linkCounts{forwarded: 1})
	stopAndSave(dir, map[string]*relay{"hq": f.hq, "erp": f.erp, "store-1": f.picky, "store-2": f.absent})
}

func checkFleet(t *testing.T, dir string) {
	f := goldenFleet{
		hq:     restored(t, dir+"/hq"),
		erp:    restored(t, dir+"/erp"),
		picky:  restored(t, dir+"/store-1"),
		absent: restored(t, dir+"/store-2"),
	}
	f.startHeadOffice()
	for range 2 {
		f.hq.awaitSiteCounts("store-1", linkCounts{forwarded: 3, delivered: 1})
		f.hq.awaitSiteCounts("store-2", linkCounts{pending: 4, delivered: 1})
		assert.Equal(t, []string{"prices.*"}, f.hq.site("store-1").Receive)
		assert.Equal(t, map[string]string{"store-1": api.Forwarded, "store-2": api.Pending}, f.hq.statesOf("p1"))
		assert.Equal(t, map[string]string{"store-2": api.Pending}, f.hq.statesOf("not-asked"))
		f.hq.restart()
	}
	f.startERP()
	f.startSite(f.picky, `"prices.*"`)
	f.erp.awaitLink(linkCounts{forwarded: 5, delivered: 1})
	f.picky.awaitLink(linkCounts{forwarded: 1})

	f.picky.pause("till", false)
	f.picky.awaitTill("done", "p1", "for-1", "p2")
	f.hq.awaitDeliveredTo("store-1", 4)
	f.erp.awaitMessage("for-1", "delivered")
	f.erp.awaitLink(linkCounts{forwarded: 4, delivered: 2}) // the broadcasts are not settled until store-2 has them

	f.startSite(f.absent, both)
	f.absent.awaitTill("done", "p1", "not-asked", "for-2", "p2")
	f.hq.awaitDeliveredTo("store-2", 5)
	f.erp.awaitLink(linkCounts{delivered: 6})

	f.hq.pause("sales", false)
	f.picky.awaitLink(linkCounts{delivered: 1})
	assert.Equal(t, []string{"sale"}, f.hq.ids("sales"))
	assert.EqualValues(t, 7, f.hq.status().Accepted, "nothing was sent to head office again")
	assert.EqualValues(t, 5, f.picky.status().Accepted, "nothing was sent to store-1 again")
}

// A goldenChain is three nodes: a shop sends to a regional relay, which forwards to a head office. The shop and the
// regional relay have little storage.
type goldenChain struct {
	shop, region, hq *relay
}

const (
	cramped    = "128KiB"
	bulkyCount = 40 // this many messages of 6 KB do not fit in the storage of a cramped node
)

func (c *goldenChain) startShop() {
	c.shop.startOn(link+"\nname: shop"+lasting, c.region.url(), "keep: latest", cramped)
}

func (c *goldenChain) startRegion() {
	c.region.startOn(link+"\nname: region"+lasting, c.hq.url(), "", cramped)
}

func (c *goldenChain) startHeadOffice() { c.hq.startOn(inbox+"\nname: hq"+lasting, "", roomy) }

// unsettledAtShop is the counts that the shop's link must show in the saved data. The unsettled messages are the large
// messages, and the messages with the ids "dead", "forwarded-old", "forwarded-new" and "pending-new".
var unsettledAtShop = linkCounts{pending: 1, forwarded: bulkyCount + 3, remoteDead: 1, delivered: 1, superseded: 1}

// writeUnsettled writes the saved data directories of a shop, a regional relay and a head office. Head office's file
// sink is paused. The other two nodes have dropped their copies of some forwarded messages, to free storage.
func writeUnsettled(t *testing.T, dir string) {
	c := goldenChain{reserve(t), reserve(t), reserve(t)}
	c.startHeadOffice()
	c.startRegion()
	c.startShop()
	c.shop.send(line("done"))
	c.shop.awaitLink(linkCounts{delivered: 1})

	c.hq.pause("", true)
	bulky, _ := series("bulky", bulkyCount)
	for i, id := range bulky {
		c.shop.push(line(id, "data", noise(6000)))
		c.region.awaitForwarded(i + 1)
	}
	for i, text := range []string{line("dead"), line("forwarded-old", "key", "a"), line("forwarded-new", "key", "a")} {
		c.shop.push(text)
		c.region.awaitForwarded(bulkyCount + i + 1)
	}
	c.hq.await("its claims", func(s api.Status) bool { return s.Dedupe.Pending == 0 })
	require.Equal(t, 1, c.hq.run(c.hq.AddDead, api.Filter{ID: "dead"}))
	c.shop.awaitMessage("dead", "forwarded dead stopped")

	c.shop.pause("", true)
	c.shop.push(line("pending-old", "key", "b"), line("pending-new", "key", "b"))
	require.NotZero(t, c.shop.awaitLink(unsettledAtShop).OneCopy)
	require.NotZero(t, c.region.status().Destinations[0].OneCopy)
	stopAndSave(dir, map[string]*relay{"shop": c.shop, "region": c.region, "hq": c.hq})
}

func checkUnsettled(t *testing.T, dir string) {
	c := goldenChain{restored(t, dir+"/shop"), restored(t, dir+"/region"), restored(t, dir+"/hq")}
	c.startShop()
	c.startRegion()
	for range 2 {
		assert.NotZero(t, c.shop.awaitLink(unsettledAtShop).OneCopy)
		up := c.region.awaitLink(linkCounts{forwarded: bulkyCount + 3, remoteDead: 1, delivered: 1})
		assert.NotZero(t, up.OneCopy)
		c.shop.awaitMessage("dead", "forwarded dead stopped")
		c.shop.awaitMessage("pending-old", "superseded")
		c.shop.restart()
		c.region.restart()
	}

	c.startHeadOffice()
	c.shop.pause("", false)
	c.hq.pause("", false)
	c.shop.awaitLink(linkCounts{forwarded: 1, remoteDead: 1, delivered: bulkyCount + 4, superseded: 1})
	assert.Equal(t, 1, c.hq.run(c.hq.ReplayDead, api.Filter{ID: "dead"}))
	c.shop.awaitLink(linkCounts{delivered: bulkyCount + 5, superseded: 1})
	c.region.awaitLink(linkCounts{delivered: bulkyCount + 5})

	bulky, _ := series("bulky", bulkyCount)
	want := append([]string{"done"}, bulky...)
	want = append(want, "forwarded-old", "forwarded-new", "pending-new", "dead")
	assert.Equal(t, want, c.hq.ids("inbox"))
	assert.EqualValues(t, len(want), c.hq.status().Accepted, "nothing was sent again")
}

func startDuplicatesOffice(hq *relay, a *app) {
	hq.startOn(webhook+"\nname: hq"+lasting, a.URL, patient, roomy)
}

func startDuplicatesShop(shop, hq *relay) {
	shop.startOn(link+"\nname: shop"+lasting, hq.url(), "", roomy)
}

// unsettledWithDuplicates is the counts that the shop's link must show in the saved data. The shop has sent two copies
// of each of the messages "done", "failing", "refused", "dropped" and "waiting".
var unsettledWithDuplicates = linkCounts{forwarded: 8, remoteDead: 4, delivered: 2}

// writeDuplicates writes saved data directories in which the receiver has duplicates. The first copies of those
// duplicates are in different states: retrying, dead, and still in the backlog.
func writeDuplicates(t *testing.T, dir string) {
	statuses := map[string]int{"done": 200, "failing": 500, "refused": 400, "dropped": 400}
	hq := reserve(t)
	shop := reserve(t)
	startDuplicatesOffice(hq, newApp(t, func(id string) int { return statuses[id] }))
	startDuplicatesShop(shop, hq)
	lines := []string{line("done"), line("failing"), line("refused"), line("dropped")}
	shop.send(lines...)
	shop.awaitLink(linkCounts{forwarded: 3, remoteDead: 2, delivered: 1})
	hq.awaitFirst("a retry", func(d api.Destination) bool { return d.Retrying == 1 })
	shop.send(lines...)
	shop.awaitLink(linkCounts{forwarded: 6, remoteDead: 4, delivered: 2})

	hq.pause("", true)
	shop.send(line("waiting"), line("waiting"))
	hq.await("its verdict", func(s api.Status) bool { return s.Duplicates == 5 })
	shop.awaitLink(unsettledWithDuplicates)
	stopAndSave(dir, map[string]*relay{"shop": shop, "hq": hq})
}

func checkDuplicates(t *testing.T, dir string) {
	a := newApp(t, always(http.StatusOK))
	hq := restored(t, dir+"/hq")
	shop := restored(t, dir+"/shop")
	startDuplicatesOffice(hq, a)
	hq.restart()
	startDuplicatesShop(shop, hq)
	shop.awaitLink(unsettledWithDuplicates)

	// Discard one dead letter, and wait until the shop learns of that. This proves that receipts have arrived, and the
	// counts then show that the other duplicates are still unsettled.
	assert.Equal(t, 1, hq.run(hq.DiscardDead, api.Filter{ID: "dropped"}))
	shop.awaitMessage("dropped", "discarded discarded")
	shop.awaitLink(linkCounts{forwarded: 6, remoteDead: 2, delivered: 2})

	hq.pause("", false)
	require.NoError(t, hq.RetryNow(t.Context()))
	shop.awaitLink(linkCounts{forwarded: 2, remoteDead: 2, delivered: 6})
	assert.Equal(t, 1, hq.run(hq.ReplayDead, api.Filter{ID: "refused"}))
	shop.awaitLink(linkCounts{delivered: 8})
	assert.ElementsMatch(t, []string{"failing", "waiting", "refused"}, a.got())
	assert.EqualValues(t, 10, hq.status().Accepted, "nothing was sent again")
}

// newGoldenOutbox returns a new database with an outbox table. The table has three rows, with the ids a, b and c.
func newGoldenOutbox(t *testing.T) *pgtest.DB {
	db := pgtest.Start(t).New(t)
	db.Exec(`
		CREATE TABLE outbox (
			seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
			id text, topic text NOT NULL, key text, content_type text, data bytea NOT NULL
		);
		INSERT INTO outbox (id, topic, data) VALUES ('a', 'orders', 'a'), ('b', 'orders', 'b'), ('c', 'orders', 'c')`)
	return db
}

func startGoldenOutbox(r *relay, db *pgtest.DB) {
	const sources = "\nname: shop\nsources: [{name: orders, postgres: '%s&table=outbox'}]"
	r.startOn(inbox+sources+lasting, gated, db.URL, roomy)
}

// writeOutbox writes the saved data directory of a node that has stored three rows of an outbox, but has not deleted
// them from the table.
func writeOutbox(t *testing.T, dir string) {
	db := newGoldenOutbox(t)
	db.Exec(`
		CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE 'not now'; END$$;
		CREATE TRIGGER refuse BEFORE DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION refuse()`)
	r := reserve(t)
	startGoldenOutbox(r, db)
	r.awaitCounts(3, 0, 0)
	stopAndSave(dir, map[string]*relay{"shop": r})
}

func checkOutbox(t *testing.T, dir string) {
	db := newGoldenOutbox(t)
	db.Exec("INSERT INTO outbox (id, topic, data) VALUES ('d', 'orders', 'd')")
	r := restored(t, dir+"/shop")
	r.touch("open")
	startGoldenOutbox(r, db)
	r.awaitCounts(0, 4, 0)
	eventually(t, t.Name, func() bool { return db.Texts("SELECT id FROM outbox") == nil })

	assert.Equal(t, []string{"a", "b", "c", "d"}, r.ids("inbox"))
	s := r.await("the source's count", func(s api.Status) bool { return s.Sources[0].Accepted == 4 })
	assert.EqualValues(t, 4, s.Accepted, "the rows in the checkpoint were not read again")
}
