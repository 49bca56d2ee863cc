package sim

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/node"
	"github.com/relay/relay/internal/testkit/memfs"
)

var valueTopics = []string{"prices", "stock"}

// A stateSim is one seed of `keep: state`: one or two head offices, their shops, and perhaps a relay that feeds the
// offices. Every value is published to every office.
type stateSim struct {
	*world
	*injector
	feeder         *host // nil if the publisher posts to the offices itself
	offices, shops []*host
	firstIsInvited bool // set if the first shop has its invite from the start

	mu        sync.Mutex
	invited   int                         // how many of the shops have an invite
	published map[string]*value           // each value that may have been accepted, by its id
	newest    map[string]*value           // the value that was published last, by its topic and key
	holds     map[*host]map[string]*value // the newest value of each key that an office is sure to have, or to get
	losses    map[*host]int               // how often each host has lost its disk, or gone back to a backup
	notices   []notice
	checked   tally
}

// TestSimulationOfState wipes, restores and crashes head offices and shops while values change.
func TestSimulationOfState(t *testing.T) {
	t.Parallel()
	runSeeds(t, func(t *testing.T, seed uint64) tally {
		s := newStateSim(t, seed)
		s.run(t, func(*testing.T) {
			s.runFaults()
			s.heal()
			s.checkShops()
			for _, shop := range s.shops {
				s.wipe(shop, 0)
			}
			s.checkShops()
		})
		return s.checked
	})
}

func newStateSim(t *testing.T, seed uint64) *stateSim {
	r := newRand(seed)
	s := &stateSim{
		published: map[string]*value{},
		newest:    map[string]*value{},
		holds:     map[*host]map[string]*value{},
		losses:    map[*host]int{},
	}
	s.world = newWorld(t, seed, plan{
		primaries:   4,
		secondaries: 1 + r.IntN(2),
		retain:      pick(r, 0, 0, 5*time.Second),
		maxBytes:    pick(r, 0, 512*config.KiB),
		ttl:         pick(r, 5*time.Second, forever),
		connect:     s.connect,
	})
	s.injector = &injector{world: s.world, rand: r}
	s.varyHardware()
	s.offices = s.secondaries
	s.shops = s.primaries[:3]
	if s.chance(2) {
		s.feeder = s.primaries[3]
	} else {
		s.primaries = s.shops
	}
	s.invited = r.IntN(len(s.shops))
	s.firstIsInvited = s.invited > 0
	for _, office := range s.offices {
		office.token = officeToken
		office.hasSiblings = false
		s.holds[office] = map[string]*value{}
		mustRead(office.disk.WriteFile(invitesFile, s.invitesText()))
	}
	return s
}

func (s *stateSim) invitesText() (text []byte) {
	for _, shop := range s.shops[:s.invited] {
		text = fmt.Appendf(text, "%x %s\n", sha256.Sum256([]byte("the-invite-of-"+shop.name)), shop.name)
	}
	return text
}

func (s *stateSim) connect(h *host, c *config.Config) error {
	var offices []string
	for _, office := range s.offices {
		offices = append(offices, "http://"+office.address())
	}
	switch {
	case h == s.feeder:
		for i, office := range offices {
			if err := c.AddDestination(fmt.Sprint(toLink, i), "", office); err != nil {
				return err
			}
			c.Destinations[i].Peers[0].Token = officeToken
		}
		return nil
	case h.role == config.Secondary:
		c.Auth.Token = officeToken
		c.Auth.InvitesFile = invitesFile
		if err := c.AddDestination(toLink, "file://"+sinkFile); err != nil {
			return err
		}
		d := &c.Destinations[0]
		d.Kind = config.KindSites
		d.Sink = ""
		d.File = ""
		d.Sites = []string{"p*"}
		d.Keep = config.KeepState
		return nil
	}

	if err := c.AddDestination(toLink, "", offices...); err != nil {
		return err
	}
	link := &c.Destinations[0]
	link.Topics = []string{salesTopic}
	link.Receive = []string{"*"}
	link.IsSite = true
	for i := range link.Peers {
		link.Peers[i].Token = "the-invite-of-" + h.name
	}
	return c.AddDestination(toFile, "file://"+sinkFile)
}

// runFaults publishes values and injects faults, and returns once both are over.
func (s *stateSim) runFaults() {
	stop := s.publishInBackground()
	impair := func() {
		s.impair(route{pick(s.rand, s.primaries...).ip, pick(s.rand, s.offices...).ip}, s.anyImpairment())
	}
	wipeShop := func() { s.wipe(pick(s.rand, s.shops...), s.length()) }
	faults := []func(){
		s.crash, s.restart, s.crashAtCall, s.failCalls, s.fillDisk, s.pause, s.replay, impair, impair,
		wipeShop, wipeShop, s.wipeOffice, s.damageOffice, s.restoreLater,
		s.inviteNext, s.inviteNext, s.changeTopics, s.changeTopics,
	}
	for range 8 + s.rand.IntN(10) {
		time.Sleep(s.upTo(3 * time.Second))
		pick(s.rand, faults...)()
	}
	time.Sleep(s.upTo(4 * time.Second))
	s.checkNotesAtPeak()
	stop()
	s.busy.Wait()
}

func (s *stateSim) wipeOffice() { s.wipe(pick(s.rand, s.offices...), s.length()) }

// damageOffice flips a bit in an office's journal, which may destroy any of its values.
func (s *stateSim) damageOffice() {
	office := pick(s.rand, s.offices...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.losses[office]++
	clear(s.holds[office])
	office.crash(damaged("messages", s.rand.Uint64()), s.length())
}

// replay sends a host's dead letters again. They are values that expired on their way, and may be old by now.
func (s *stateSim) replay() {
	h := s.anyHost()
	err := h.operate(func(ctx context.Context, n *node.Node) error {
		_, err := n.ReplayDead(ctx, api.Selection{})
		return err
	})
	h.logf("replays its dead letters: %v", err)
}

// wipe gives a host an empty disk. A shop's till loses what it had too.
func (s *stateSim) wipe(h *host, downtime time.Duration) {
	s.replaceDisk(h, "loses its disk", memfs.New(), nil, downtime)
}

// restoreLater makes a backup of an office or a shop, and puts the whole disk back after a while.
func (s *stateSim) restoreLater() {
	h := pick(s.rand, slices.Concat(s.offices, s.shops)...)
	s.mu.Lock()
	defer s.mu.Unlock()
	held := maps.Clone(s.holds[h])
	if s.feeder != nil { // A value may still have been on its way from the feeder.
		held = nil
	}
	backup := h.peek()
	h.logf("is backed up")
	s.after(func() { s.replaceDisk(h, "is restored from its backup", backup, held, 0) })
}

// replaceDisk kills a host, and starts it on another disk. For an office, held has the values on that disk.
func (s *stateSim) replaceDisk(h *host, what string, disk *memfs.FS, held map[string]*value, downtime time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.losses[h]++
	disk.SetCapacity(roomy)
	if h.role == config.Secondary {
		s.holds[h] = map[string]*value{}
		maps.Copy(s.holds[h], held)
		mustRead(disk.WriteFile(invitesFile, s.invitesText()))
	} else {
		s.readTill(h)
	}
	h.crash(ending{what, false, func(old *memfs.FS) *memfs.FS {
		old.Kill()
		return disk.Clone()
	}}, downtime)
}

// inviteNext invites one more shop. An office whose disk fails gets the invite when the faults are healed.
func (s *stateSim) inviteNext() {
	s.mu.Lock()
	s.invited = min(s.invited+1, len(s.shops))
	text := s.invitesText()
	s.mu.Unlock()
	for _, office := range s.offices {
		if office.trap.Load() == nil && !s.model.happened(diskFilled) {
			office.logf("has more invites: %v", office.volume().WriteFile(invitesFile, text))
		}
	}
}

func (s *stateSim) changeTopics() {
	shop := pick(s.rand, s.shops...)
	topics := []string{noticeTopic, pick(s.rand, "prices", "stock", "*")}
	shop.logf("asks for %v: %v", topics, shop.reload(func(c *config.Config) { c.Destinations[0].Receive = topics }))
}

func (s *stateSim) heal() {
	s.invited = len(s.shops)
	for _, h := range s.everyHost() {
		h.disarm()
		h.volume().SetCapacity(roomy)
		s.await(5*time.Minute, time.Second, func() error { return h.setPaused(false) }) // a backup may be paused
	}
	for _, office := range s.offices {
		invite := func() error { return office.volume().WriteFile(invitesFile, s.invitesText()) }
		s.await(time.Minute, time.Second, invite)
	}
	for _, shop := range s.shops {
		everything := func(c *config.Config) { c.Destinations[0].Receive = []string{"*"} }
		s.await(time.Minute, time.Second, func() error { return shop.reload(everything) })
	}
	s.republishLost()
}
