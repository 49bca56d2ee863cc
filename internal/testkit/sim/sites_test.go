package sim

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/testkit/memfs"
)

const (
	salesTopic  = "sales" // the topic that the shops send to head office
	officeToken = "the-token-of-head-office"
)

// TestSimulationOfSites runs a head office and its shops under random faults. The shops open their own streams. Head
// office may have a standby, and a relay that sends to it.
func TestSimulationOfSites(t *testing.T) {
	t.Parallel()
	runSeeds(t, func(t *testing.T, seed uint64) tally {
		s := newTopology(t, seed)
		s.chooseSites(t)
		return s.playWithFeatures()
	})
}

func (s *topology) chooseSites(t *testing.T) {
	fed := s.chance(2)
	if fed {
		size := 1
		if s.table != nil {
			size += s.rand.IntN(3)
		}
		s.addTier("p", size, true)
	}
	office := s.addTier("hq", pick(s.rand, 1, 2), !fed, toFile)
	office.balanced = false
	office.topics = []string{salesTopic}
	for _, name := range []string{"a", "b", "c"}[:2+s.rand.IntN(2)] {
		shop := s.addTier("shop-"+name, 1, true, pick(s.rand, toFile, toFile, toWebhook))
		s.tiers[len(s.tiers)-2].next = office
		shop.next = office
		shop.office = office // a shop belongs to head office, and is not the next step of a chain
		shop.grouped = false
		shop.topics = pick(s.rand, []string{"orders", "audit"}, []string{"orders"})
		office.shops = append(office.shops, shop)
	}
	office.next = nil
	for _, h := range office.hosts {
		h.role = config.Secondary
		h.token = officeToken
		require.NoError(t, h.disk.WriteFile(invitesFile, office.invites()))
	}
}

// site returns the name under which a shop is invited. It returns "" if the tier is not a shop.
func (t *tier) site() string {
	if t.office == nil {
		return ""
	}
	return t.hosts[0].name
}

func (t *tier) invite() string { return "the-invite-of-" + t.site() }

// connectSites adds the settings that sites need to the config of a head office, or of a relay that sends to one.
func (s *topology) connectSites(t *tier, c *config.Config) error {
	if t.shops != nil {
		c.Auth.Token = officeToken
		c.Auth.InvitesFile = invitesFile
		d := c.Destinations[0] // copy a destination, to get the default settings
		d.Name = toLink
		d.Kind = config.KindSites
		d.Sink = ""
		d.File = ""
		d.Sites = []string{"shop-*"}
		d.Topics = []string{"orders", "audit"}
		if s.latest {
			d.Keep = config.KeepLatest
		}
		c.Destinations = slices.Insert(c.Destinations, 0, d)
	}
	if t.replies {
		return connectReplies(t, c)
	}
	if t.next == nil || t.next.shops == nil {
		return nil
	}
	link := &c.Destinations[0]
	token := officeToken
	if t.office != nil {
		link.Topics = []string{salesTopic}
		link.Receive = t.topics
		link.IsSite = true
		link.Invited = true
		link.TakesAdmin = true
		c.Admin.Remote = api.RemoteWrite
		token = t.invite()
	}
	for i := range link.Peers {
		link.Peers[i].Token = token
	}
	if t.office != nil && t.office.replies {
		return connectReplies(t, c)
	}
	return nil
}

// address sets a new message's topic, according to whether it goes to head office or to the shops. It may also address
// the message to one shop.
func (s *topology) address(m *message) {
	office := s.headOffice()
	switch {
	case office == nil:
	case s.tierOf(m.primary).office != nil && office.replies && m.Topic == unroutedTopic:
	case s.tierOf(m.primary).office != nil:
		m.Topic = salesTopic
	case m.Topic == unroutedTopic:
		m.Topic = "orders"
	case m.Topic == "orders" && s.chance(3):
		m.To = pick(s.rand, office.shops...).site()
	}
	for _, t := range s.tiers {
		if t.office != nil && !t.takes(m) {
			m.unwantedBy = append(m.unwantedBy, t.site())
		}
	}
}

// unwantedCopy marks a broadcast that expired while it waited for a shop that had not yet said which topics it takes.
const unwantedCopy = "the operator discarded its dead letter for a shop that does not ask for it"

// unwantedCopyOf recognises a dead letter that no replay can deliver, and returns its message, or else nil. Such a
// letter is a broadcast that expired for a shop, was replayed, and then turned out to have a topic that the shop does
// not take.
func (w *world) unwantedCopyOf(dead *api.Message) *message {
	if dead.Reason != api.Unrouted || !strings.HasPrefix(dead.LastError, "the site does not ask for") {
		return nil
	}
	found := w.model.find(func(m *message) bool {
		return m.ID == dead.ID && m.ExpiresIn != "" && m.To == "" && slices.Contains(m.unwantedBy, dead.Site)
	})
	if len(found) == 0 {
		return nil
	}
	return found[0]
}

// leave crashes a random shop, and keeps it down for a long time.
func (s *topology) leave() {
	if office := s.headOffice(); office != nil {
		h := pick(s.rand, office.shops...).hosts[0]
		h.crash(anyEnding(s.rand), 10*time.Second+s.upTo(time.Minute))
	}
}

// fedOffice returns a simulation in which a relay sends to a single head office, which has shops. It also returns that
// head office.
func fedOffice(t *testing.T) (s *topology, office *host) {
	for seed := uint64(1); ; seed++ {
		s = newTopology(t, seed)
		s.chooseSites(t)
		if len(s.secondaries) == 1 && !s.latest {
			return s, s.secondaries[0]
		}
	}
}

func TestDamageToTheNotesOfSitesLosesNoBroadcast(t *testing.T) {
	t.Parallel()
	s, office := fedOffice(t)
	for _, shop := range s.tierOf(office).shops {
		shop.hosts[0].edit(
			func(c *config.Config) { c.Destinations[0].SendWhen = &config.Condition{TCP: middleboxIP + ":81"} },
		)
	}
	s.run(t, func(t *testing.T) {
		s.send(s.batch(s.primaries[0], 3, 100)...)
		time.Sleep(3 * time.Second)
		office.damage(damagedAt([]byte("site/")), 0)
		time.Sleep(3 * time.Second)
		for _, shop := range s.tierOf(office).shops {
			require.NoError(t, shop.hosts[0].reload(func(c *config.Config) { c.Destinations[0].SendWhen = nil }))
		}
		s.drain(4 * time.Second)
		s.checkApps()
	})
}

func TestAnOfficeThatCannotReadItsInvitesSettlesNoBroadcast(t *testing.T) {
	t.Parallel()
	s, office := fedOffice(t)
	office.setTrap(func(c memfs.Call) error {
		if c.Path == invitesFile {
			return memfs.ErrIO
		}
		return nil
	})
	s.run(t, func(*testing.T) {
		s.send(s.batch(s.primaries[0], 3, 100)...)
		time.Sleep(15 * time.Second)
		s.observe()
		office.disarm()
		s.drain(4 * time.Second)
		s.checkApps()
	})
}

func TestAnOfficeWarnsOfMessagesThatASiteLostWithTheirOnlyCopy(t *testing.T) {
	t.Parallel()
	s := newTopology(t, 1)
	// Try seeds until one gives a head office that no other relay sends to.
	for seed := uint64(2); len(s.tiers) == 0 || len(s.secondaries) > 0 || s.latest; seed++ {
		s = newTopology(t, seed)
		s.chooseSites(t)
	}
	office := s.tiers[0]
	shop := s.tiers[1]
	office.maxBytes = 512 * config.KiB
	shop.maxBytes = ample
	s.run(t, func(t *testing.T) {
		h := office.hosts[0]
		site := shop.hosts[0]
		require.NoError(t, site.serving().SetPaused(s.ctx, shop.sinks[0], true))
		for h.mustStatus().Destinations[0].OneCopy == 0 {
			batch := s.batch(h, 3, 8<<10)
			s.model.update(batch, func(m *message) { m.To = shop.site() })
			s.send(batch...)
			time.Sleep(time.Second)
		}
		site.crash(restoredFrom(memfs.New()), 0)
		time.Sleep(time.Minute)
		require.Positive(t, s.reportedGone(h))
		s.checkSenders()
	})
}
