package sim

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/memfs"
)

const (
	spoolDir     = "/spool"
	albumDir     = "/album"
	photosTopic  = "photos"
	simPartBytes = 2 << 10
)

// A folderSim is one seed of folders. A ship sends the files of a folder to its own album, to a shore's, or through
// the shore to the albums of two sites. Beside that it records readings under drop_oldest.
type folderSim struct {
	*world
	*injector
	ship, shore *host
	sites       []*host
	albums      []*host

	written  map[string]bool   // every content that a file has ever had
	newest   map[string][]byte // the present content of each file, by its name
	readings []string          // the ids of the readings that were accepted, in order
	lost     bool              // set if the ship or the shore has lost any of its data directory
}

// TestSimulationOfFolders breaks links, disks and processes while files come and change.
func TestSimulationOfFolders(t *testing.T) {
	t.Parallel()
	runSeeds(t, func(t *testing.T, seed uint64) (checked tally) {
		s := newFolderSim(t, seed)
		s.run(t, func(*testing.T) {
			s.runFaults()
			s.heal()
			s.checkFiles()
			s.checkReadings()
			pairs := len(s.newest) * len(s.albums)
			checked = tally{pairs: pairs, arrived: pairs}
		})
		return checked
	})
}

func newFolderSim(t *testing.T, seed uint64) *folderSim {
	r := newRand(seed)
	s := &folderSim{written: map[string]bool{}, newest: map[string][]byte{}}
	s.world = newWorld(t, seed, plan{
		primaries:   pick(r, 1, 1, 3),
		secondaries: 1,
		retain:      pick(r, 0, 5*time.Second, forever),
		maxBytes:    pick(r, 0, 256*config.KiB),
		ttl:         pick(r, 5*time.Second, forever),
		connect:     s.connect,
	})
	s.injector = &injector{world: s.world, rand: r}
	s.varyHardware()
	s.ship = s.primaries[0]
	s.sites = s.primaries[1:]
	s.shore = s.secondaries[0]
	s.albums = slices.Concat(s.sites, pick(r, []*host{s.shore}, []*host{s.shore, s.ship}))

	var invites []byte
	for _, site := range s.sites {
		invites = fmt.Appendf(invites, "%x %s\n", sha256.Sum256([]byte("the-invite-of-"+site.name)), site.name)
	}
	mustRead(s.shore.disk.WriteFile(invitesFile, invites))
	mustRead(s.ship.disk.WriteFile(spoolDir+"/.keep", nil))
	return s
}

func (s *folderSim) connect(h *host, c *config.Config) error {
	add := func(name, topic, sink string, to ...string) *config.Destination {
		if err := c.AddDestination(name, sink, to...); err != nil {
			panic(err)
		}
		d := &c.Destinations[len(c.Destinations)-1]
		d.Topics = []string{topic}
		for i := range d.Peers {
			d.Peers[i].Token = officeToken
		}
		return d
	}
	if slices.Contains(s.albums, h) {
		add("album", photosTopic, "dir:"+albumDir)
	}

	shore := "http://" + s.shore.address()
	switch h {
	case s.ship:
		c.Sources = []config.SourceEntry{{Name: "camera", Kind: config.SourceDir, Folder: config.Folder{
			Dir:       spoolDir,
			Topic:     photosTopic,
			Done:      config.DoneDelete,
			QuietFor:  time.Second / 2,
			PartBytes: simPartBytes,
		}}}
		add(toLink, photosTopic, "", shore)
		readings := add("readings", "readings", "", shore)
		readings.MaxPendingBytes = 4 * config.KiB
		readings.WhenFull = config.DropOldest
	case s.shore:
		c.Auth.Token = officeToken
		c.Auth.InvitesFile = invitesFile
		add(toFile, "readings", "file://"+sinkFile)
		if len(s.sites) > 0 {
			d := add(toLink, photosTopic, "stdout")
			d.Kind = config.KindSites
			d.Sink = ""
			d.Sites = []string{"p*"}
		}
	default:
		d := add(toLink, salesTopic, "", shore)
		d.Receive = []string{photosTopic}
		d.IsSite = true
		d.Peers[0].Token = "the-invite-of-" + h.name
	}
	return nil
}

func (s *folderSim) runFaults() {
	impair := func() { s.impair(route{pick(s.rand, s.primaries...).ip, s.shore.ip}, s.anyImpairment()) }
	faults := []func(){
		s.crash, s.restart, s.crashAtCall, s.crashAtCall, s.failCalls, s.fillDisk, s.pause, impair, impair,
		s.loseDataDirectory, s.flipBit, s.loseParts,
	}
	for range 8 + s.rand.IntN(10) {
		s.takePhoto()
		s.takeReadings()
		time.Sleep(s.upTo(time.Second))
		pick(s.rand, faults...)()
		time.Sleep(s.upTo(time.Second))
		s.checkFiles()
	}
	s.busy.Wait()
}

// takePhoto writes a new file, or replaces an earlier one. It tries until the ship's disk takes the file.
func (s *folderSim) takePhoto() {
	name := fmt.Sprintf("%d/%d.jpg", s.rand.IntN(2), s.rand.IntN(12))
	data := make([]byte, pick(s.rand, 100, simPartBytes, 3*simPartBytes+1, 20*simPartBytes, 70*simPartBytes))
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, s.rand.Uint64()))).Read(data)
	s.written[string(data)] = true
	s.await(10*time.Minute, time.Second, func() error { return s.ship.volume().WriteFile(spoolDir+"/"+name, data) })
	s.newest[name] = data
	s.ship.logf("has the file %s, of %d bytes", name, len(data))
}

func (s *folderSim) takeReadings() {
	for range s.rand.IntN(12) {
		id := fmt.Sprint("r", s.rand.Uint64())
		body := fmt.Sprintf(`{"id":%q,"topic":"readings","data":"%0500d"}`, id, 0)
		client := *s.client
		client.Timeout = 10 * time.Second
		resp, err := client.Post("http://"+s.ship.address()+"/v1/batch", "", strings.NewReader(body))
		if err != nil {
			return
		}
		_ = resp.Body.Close()
		if resp.StatusCode == http.StatusAccepted {
			s.readings = append(s.readings, id)
		}
	}
}

// filesBeneath returns the content of each file beneath a folder, by its path.
func filesBeneath(disk *memfs.FS, folder string) map[string][]byte {
	found := map[string][]byte{}
	entries, err := disk.ReadDir(folder)
	mustRead(err)
	for _, entry := range entries {
		name := path.Join(folder, entry.Name())
		if entry.IsDir() {
			maps.Copy(found, filesBeneath(disk, name))
		} else {
			found[name], err = disk.ReadFile(name)
			mustRead(err)
		}
	}
	return found
}

// losingFolder returns a way to stop a node, after which every file beneath a folder is gone.
func losingFolder(folder string) ending {
	return ending{"loses " + folder, false, func(old *memfs.FS) *memfs.FS {
		disk := old.Kill().Clone()
		for name := range filesBeneath(disk, folder) {
			mustRead(disk.Remove(name))
		}
		return disk.Clone()
	}}
}

// loseDataDirectory wipes the ship's or the shore's data directory. Their folders stay.
func (s *folderSim) loseDataDirectory() {
	s.lost = true
	pick(s.rand, s.ship, s.shore).crash(losingFolder(dataDir), s.length())
}

func (s *folderSim) flipBit() {
	s.lost = true
	pick(s.rand, s.ship, s.shore).crash(damaged("messages", s.rand.Uint64()), s.length())
}

func (s *folderSim) loseParts() { pick(s.rand, s.albums...).crash(losingFolder(albumDir+"/.relay"), 0) }

// checkFiles makes sure that no album shows a partial file, and that no file has left the ship before every album has
// it.
func (s *folderSim) checkFiles() {
	aboard := slices.Collect(maps.Values(filesBeneath(s.ship.peek(), spoolDir)))
	for _, h := range s.albums {
		album := filesBeneath(h.peek(), albumDir+"/"+s.ship.name)
		for name, data := range album {
			if !s.written[string(data)] {
				s.problem("PARTIAL", "%s has %s, whose %d bytes no file ever had", h.name, name, len(data))
			}
		}
		copies := slices.AppendSeq(aboard, maps.Values(album))
		for name, data := range s.newest {
			if !slices.ContainsFunc(copies, func(other []byte) bool { return bytes.Equal(other, data) }) {
				s.problem("LET GO", "%s has left the ship, and %s does not have it", name, h.name)
			}
		}
	}
}

// heal ends the faults, and waits until the ship has sent everything.
func (s *folderSim) heal() {
	for _, h := range s.everyHost() {
		h.disarm()
		h.volume().SetCapacity(roomy)
		s.await(5*time.Minute, time.Second, func() error { return h.setPaused(false) })
	}
	s.await(30*time.Minute, 2*time.Second, func() error {
		status, err := s.ship.status()
		left := slices.DeleteFunc(
			slices.Collect(maps.Keys(filesBeneath(s.ship.peek(), spoolDir))),
			func(name string) bool {
				return name == spoolDir+"/.keep" || strings.HasSuffix(name, ".tmp")
			},
		)
		waits := func(d api.Destination) bool { return d.Name == "readings" && d.Pending+d.Forwarded > 0 }
		if err == nil && (len(left) > 0 || slices.ContainsFunc(status.Destinations, waits)) {
			err = fmt.Errorf("FILES LEFT: %v in %+v", left, status)
		}
		return err
	})
}

// checkReadings makes sure that the readings have arrived in order and once, apart from those that count as dropped.
func (s *folderSim) checkReadings() {
	status, err := s.ship.status()
	if s.lost || err != nil {
		return
	}
	lines, err := s.shore.peek().ReadFile(sinkFile)
	mustRead(err)
	var arrived []string
	for line := range bytes.Lines(lines) {
		if id := gjson.GetBytes(line, "id").Str; slices.Contains(s.readings, id) {
			arrived = append(arrived, id)
		}
	}
	want := slices.DeleteFunc(slices.Clone(s.readings), func(id string) bool { return !slices.Contains(arrived, id) })
	dropped := status.Destinations[len(status.Destinations)-1].Dropped
	if !slices.Equal(want, arrived) || uint64(len(s.readings)-len(arrived)) > dropped {
		s.problem("READINGS", "%v were accepted, %v arrived, and %d count as dropped", s.readings, arrived, dropped)
	}
}
