package node_test

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/testkit/proxytest"
	"github.com/relay/relay/internal/testkit/redistest"
)

// These configs are for the nodes whose data directories are saved in testdata. They keep claims and history for 100
// years, so a saved directory has the same content on whatever day the test runs.
const (
	goldenConfig = quick + `name: golden
dedupe: {ttl: 36500d}
storage: {retain: 36500d, history: 36500d, min_free: 0, max_bytes: %s}
destinations:
  - {name: file, sink: 'file://$DIR/inbox', topics: [%s], ` + gated + `}
  - {name: hook, sink: %q, topics: [calls], timeout: 1m, ` + patient + `, ` + gated + `}
  - {name: link, to: %q, topics: [onward], ` + gated + `}`
	goldenMember = inbox + "\nname: shop\ndedupe: {redis: %q}\nstorage: {retain: 36500d}"
	roomy        = "4MiB"

	uuid       = "0198c0de-0000-7000-8000-000000000001"
	everyField = `{"id":"full","topic":"onward","key":"k","method":"PUT","path":"/a?b=1","traceparent":"t",` +
		`"meta":{"till":"3"},"ce":{"type":"sale"},"content_type":"image/png","data_base64":"/wA="}`
)

var padding = strings.Repeat("x", 600)

func call(id string, fields ...string) string { return line(id, append(fields, "topic", "calls")...) }

func onward(id string, fields ...string) string {
	return line(id, append(fields, "topic", "onward")...)
}

func goldenPath(format int, name string) string {
	return fmt.Sprint("testdata/format", format, "/", name)
}

// goldenDir returns the path of a golden directory, which is a saved data directory in testdata. If testdata has no
// folder for the newest format yet, goldenDir writes the directory to a temporary folder.
func goldenDir(t *testing.T, format int, name string) string {
	dir := goldenPath(format, name)
	if _, err := os.Stat(filepath.Dir(dir)); err != nil && format == journal.Format {
		dir = t.TempDir()
		require.True(t, t.Run("write", func(t *testing.T) { goldenWriters()[name](t, dir) }))
	}
	require.DirExists(t, dir, "write it with: go test ./internal/node -run HasEveryGolden -write-golden")
	return dir
}

// A golden describes what a saved data directory in testdata must contain, whatever its format. A list of ids is one
// string, with spaces between the ids.
type golden struct {
	accepted, duplicates uint64
	// counts has a row for each destination: the file, the webhook and the link. A row has the numbers of pending,
	// delivered and dead messages.
	counts   [3][3]uint64
	unpassed uint64 // how many duplicates are in the file's backlog; status may count them as pending
	// found has the ids that a search must find, keyed by destination and state. It leaves out the message "late". That
	// message is delayed for ten years, so its state depends on the day on which the test runs.
	found map[string]string

	replays []string // the ids of the dead letters to replay, in this order, once the backlog is delivered

	// These fields list the ids that must have reached the file, the webhook and the link's receiver at the end. The
	// webhook's ids are sorted by their first letter, which is their key.
	file, calls, forwarded string
	more                   func(*site) // if set, makes further checks at the end of the test
}

func goldens() map[string]golden {
	m, _ := series("m", 100)
	hundred := strings.Join(m, " ")
	everyState := golden{
		accepted: 31, duplicates: 2, unpassed: 1, counts: [3][3]uint64{{7, 2, 3}, {5, 3, 2}, {2, 1, 1}},
		found: map[string]string{
			"file delivered":           "done waited",
			"file duplicate":           "done p0",
			"file pending":             "requeued p0 replayed p1 p2 p3",
			"file dead conflict":       "done",
			"file dead stopped":        "added",
			"file dead unrouted":       "retired",
			"(unrouted) dead unrouted": "unknown",
			"hook delivered":           "recovered past0 past1",
			"hook pending":             "unfinished",
			"hook retrying":            "f0",
			"hook retrying key":        "k1 k2 f1",
			"hook dead refused":        "k0 past-refused",
			"link delivered":           "sent",
			"link pending":             "o0 o1",
			"link dead expired":        "expired",
		},
		replays:   []string{"added", "retired", "unknown", "done", "k0", "past-refused", "expired"},
		file:      "done waited requeued p0 replayed p1 p2 p3 added retired unknown done",
		calls:     "f0 f1 k0 k1 k2 past-refused unfinished",
		forwarded: "sent o0 o1 expired",
	}
	return map[string]golden{
		"stopped": everyState,
		"killed":  everyState,
		"paused": {
			accepted: 109, duplicates: 1, counts: [3][3]uint64{{101, 1, 1}, {2, 0, 1}, {2, 0, 0}},
			found: map[string]string{
				"file delivered":     "done",
				"file duplicate":     "done",
				"file dead conflict": "done",
				"file pending":       hundred,
				"hook dead refused":  "refused",
				"hook retrying key":  "behind",
				"hook retrying":      "failing",
				"link pending":       "full " + uuid,
			},
			replays: []string{"refused"}, file: hundred, calls: "behind failing refused", forwarded: "full " + uuid,
			more: func(s *site) {
				assert.Equal(s.relay.t, "shop", s.relay.status().Origins[0].Name)
				_, fields, _ := strings.Cut(everyField, `"onward"`)
				assert.Contains(s.relay.t, s.hq.read("inbox"), strings.TrimSuffix(fields, "}"))
				s.relay.send(line("m0", "data", padding), line("new"))
				s.relay.drain()
				assert.Equal(s.relay.t, append(slices.Clone(m), "new"), s.relay.ids("inbox"), "dedupe still knows m0")
			},
		},
		"doubt": {
			accepted:   15,
			duplicates: 1,
			unpassed:   1,
			counts:     [3][3]uint64{{4, 1, 1}, {}, {4, 1, 1}},
			found: map[string]string{
				"file delivered":    "acknowledged",
				"file pending":      "d0 d1 d2 unsent",
				"file dead stopped": "added",
				"file duplicate":    "d0",
				"link delivered":    "acknowledged",
				"link pending":      "d0 d1 d2 unsent",
				"link dead stopped": "added",
			},
			replays: []string{
				"added",
			},
			file:      "acknowledged d0 d1 d2 unsent added",
			forwarded: "acknowledged d0 d1 d2 unsent added",
		},
	}
}

// A site, in these tests, is a node whose data directory is saved in testdata, together with its webhook and the relay
// that it forwards to.
type site struct {
	relay    *relay
	app      *app
	hq       *relay
	link     *proxytest.Proxy
	maxBytes string
	full     bool // set if the node's volume is full, so that the node may drop finished messages
}

// configure writes the node's config. The argument lists the topics that the file sink takes.
func (s *site) configure(topics string) {
	s.relay.write(goldenConfig, s.maxBytes, topics, s.app.URL, s.link.URL())
}

// rows returns one line for each of the node's messages, with the message's id, destination, state and reason.
func (s *site) rows() (rows []string) {
	for _, m := range s.relay.search(api.Filter{}) {
		rows = append(rows, strings.TrimSpace(fmt.Sprint(m.ID, " ", m.Destination, " ", m.State, " ", m.Reason)))
	}
	return rows
}

// restore copies a node's saved files from dir into the relay's directory. It copies nothing if dir does not exist.
func (r *relay) restore(dir string) *relay {
	require.NoError(r.t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if entry == nil || name == "hq" {
			return fs.SkipDir
		}
		if entry.IsDir() {
			return cmp.Or(err, vfs.MkdirAll(r.fs, r.path(name)))
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		return cmp.Or(err, vfs.WriteFile(r.fs, r.path(name), data))
	}))
	return r
}

// restoreSite restores a node from a saved data directory, and starts the webhook and the relay that the node sends to.
// The node itself is not started yet. Its send_when conditions are false, so it will send nothing.
func restoreSite(t *testing.T, dir string, own, receivers vfs.FS) *site {
	s := &site{relay: prepare(t, own).restore(dir), app: newApp(t, always(200)), maxBytes: roomy}
	s.hq = prepare(t, receivers).restore(dir+"/hq").startOn(inbox+"\nstorage: {max_bytes: %s}", "", roomy)
	s.link = s.hq.behindProxy()
	s.configure("orders")
	return s
}

// checkContents checks the status counts and the search results of a restored node, before the node has sent anything.
func (g golden) checkContents(s *site) {
	var want []string
	for where, ids := range g.found {
		for id := range strings.FieldsSeq(ids) {
			want = append(want, id+" "+where)
		}
	}
	varies := func(row string) bool {
		return strings.HasPrefix(row, "late ") ||
			s.full && (strings.HasSuffix(row, api.Delivered) || strings.HasSuffix(row, api.Duplicate))
	}
	assert.ElementsMatch(s.relay.t, slices.DeleteFunc(want, varies), slices.DeleteFunc(s.rows(), varies))
	surplus := g.unpassed
	for _, m := range s.relay.search(api.Filter{ID: "late"}) {
		if time.Since(m.Time) < 3649*24*time.Hour {
			assert.Equal(s.relay.t, api.Delayed, m.State)
		} else {
			surplus++ // the delay is over, and the message counts twice while it is being requeued
		}
	}

	status := s.relay.await(fmt.Sprint("the counts ", g.counts), func(status api.Status) bool {
		var counts [3][3]uint64
		for i, d := range status.Destinations {
			counts[i] = [3]uint64{d.Pending, d.Delivered, d.Dead}
		}
		if want := g.counts[0][0]; counts[0][0] > want && counts[0][0] <= want+surplus {
			counts[0][0] = want
		}
		return counts == g.counts
	})
	assert.Equal(s.relay.t, []uint64{g.accepted, g.duplicates}, []uint64{status.Accepted, status.Duplicates})
	assert.Zero(s.relay.t, status.Storage.Damaged)
}

// checkDelivery lets a restored node send all its messages, and checks that each message arrives once and in order.
func (g golden) checkDelivery(s *site) {
	s.relay.run(s.relay.Discard, api.Filter{ID: "late"})
	s.relay.touch("open")
	s.relay.pause("", false)
	require.NoError(s.relay.t, s.relay.RetryNow(s.relay.t.Context()))
	s.configure("orders, retired, unknown")
	require.NoError(s.relay.t, s.relay.Reload(s.relay.t.Context()))
	for _, id := range g.replays {
		s.relay.await("the file and the link", func(s api.Status) bool {
			return s.Destinations[0].Pending+s.Destinations[2].Pending == 0
		})
		assert.NotZero(s.relay.t, s.relay.run(s.relay.ReplayDead, api.Filter{ID: id}), id)
	}
	status := s.relay.settle()
	far := s.hq.drain()

	calls := s.app.got()
	slices.SortStableFunc(calls, func(a, b string) int { return cmp.Compare(a[0], b[0]) })
	assert.Equal(s.relay.t, g.file, strings.Join(s.relay.ids("inbox"), " "))
	assert.Equal(s.relay.t, g.calls, strings.Join(calls, " "))
	assert.Equal(s.relay.t, g.forwarded, strings.Join(s.hq.ids("inbox"), " "))
	assert.Len(s.relay.t, s.hq.ids("inbox"), int(far.Accepted), "the link itself repeats nothing")
	assert.Equal(s.relay.t, g.counts[1][1]+uint64(len(calls)), status.Destinations[1].Delivered)
	assert.Equal(s.relay.t, far.Accepted, status.Destinations[2].Delivered)
	assert.Zero(s.relay.t, status.Storage.Damaged)
	if g.more != nil {
		g.more(s)
	}
}

func TestEveryFormatsDirectoriesOpenAndDrain(t *testing.T) {
	for format := 1; format <= journal.Format; format++ {
		for name, g := range goldens() {
			t.Run(fmt.Sprint(format, "/", name), func(t *testing.T) {
				t.Parallel()
				s := restoreSite(t, goldenDir(t, format, name), vfs.OS{}, vfs.OS{})
				s.relay.start()
				g.checkContents(s)
				s.relay.restart()
				g.checkContents(s)
				assert.Equal(t, name != "doubt", s.relay.status().Destinations[0].State == "paused")
				for _, m := range s.relay.search(api.Filter{Reason: api.Refused}) {
					history := s.relay.search(api.Filter{ID: m.ID})[0].History
					require.Len(t, history, 1)
					assert.Equal(t, "status 400", history[0].Reply)
				}
				g.checkDelivery(s)
			})
		}
		t.Run(fmt.Sprint(format, "/claim"), func(t *testing.T) {
			t.Parallel()
			checkWaitingCopies(t, goldenDir(t, format, "claim"))
		})
	}
}

// checkWaitingCopies tests a saved data directory with two messages that wait for another node's dedupe claims. In the
// test, another node holds the claim of one message, and no node holds the claim of the other.
func checkWaitingCopies(t *testing.T, dir string) {
	redis := redistest.Start(t)
	first := start(t, goldenMember, gated, redis.URL())
	first.send(line("theirs"))
	first.await("its claim", func(s api.Status) bool { return s.Dedupe.Pending == 0 })

	standby := prepare(t, vfs.OS{}).restore(dir).startOn(goldenMember, "", redis.URL())
	standby.awaitCounts(1, 2, 0)
	waiting := standby.search(api.Filter{State: api.Retrying})
	require.Len(t, waiting, 1)
	assert.Equal(t, []string{"theirs", "claim"}, []string{waiting[0].ID, waiting[0].Reason})

	first.touch("open")
	s := standby.drain()
	assert.Equal(t, []uint64{3, 1, 2}, []uint64{s.Accepted, s.Duplicates, s.Destinations[0].Delivered})
	assert.Equal(t, []string{"done", "ours"}, standby.ids("inbox"))
	assert.Equal(t, []string{"theirs"}, first.ids("inbox"))
}
