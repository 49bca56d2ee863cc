package sim

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/internal/testkit/memfs"
)

// headOffice returns the relays that have shops as their sites, or nil if this seed has none.
func (s *topology) headOffice() *tier { return s.tiers[len(s.tiers)-1].office }

// invites returns a head office's file of invites.
func (t *tier) invites() (text []byte) {
	for _, shop := range t.shops {
		text = fmt.Appendf(text, "%x %s\n", sha256.Sum256([]byte(shop.invite())), shop.site())
	}
	return text
}

// addLostInvites adds a fault to the seed: a head office loses its disk and its invites. By the end of the faults, the
// operator invites the shops again, and replays the dead letters.
func (s *topology) addLostInvites() *feature {
	office := s.headOffice()
	if office == nil || office.enrols {
		return nil
	}
	office.writesInvites = true
	return &feature{
		faults: []func(){func() { s.wipeWithInvites(pick(s.rand, office.running()...)) }, s.inviteAgain},
		heal:   s.inviteEverywhere,
	}
}

func (s *topology) wipeWithInvites(h *host) {
	wipe := s.losing(h, wiped, memfs.New(), isSettled)
	h.lacksInvites.Store(true)
	s.noteUnroutable()
	h.crash(withoutInvites(wipe), pick(s.rand, 0, s.length()))
}

// withoutInvites returns a wipe that takes the file of invites too.
func withoutInvites(wipe ending) ending {
	return ending{"loses its disk and its invites", wipe.silent, func(old *memfs.FS) *memfs.FS {
		disk := wipe.disk(old)
		_ = disk.Remove(invitesFile) // an earlier wipe may have taken the file
		return disk
	}}
}

// inviteAgain puts the file of invites back at each head office that lacks an invite, and whose disk has had no fault.
func (s *topology) inviteAgain() {
	for _, h := range s.headOffice().running() {
		if h.trap.Load() == nil {
			h.logf("is to invite the shops again: %v", s.restoreInvites(h))
		}
	}
}

// inviteEverywhere puts the file of invites back at every head office that lacks an invite. Call it once the disks have
// no more faults.
func (s *topology) inviteEverywhere() {
	for _, h := range s.headOffice().running() {
		s.await(time.Minute, time.Second, func() error { return s.restoreInvites(h) })
	}
}

func (s *topology) restoreInvites(h *host) error {
	if !h.lacksInvites.Load() {
		return nil
	}
	if err := h.volume().WriteFile(invitesFile, s.headOffice().invites()); err != nil {
		return err
	}
	s.sleepFree(3 * time.Second) // wait for the relay to read the file of invites
	s.noteRisks()
	h.lacksInvites.Store(false)
	return nil
}

// noteUnroutable marks the messages that may now become unrouted, because a head office has no site for them.
func (s *topology) noteUnroutable() {
	office := s.headOffice()
	if office == nil {
		return
	}
	uninvited := slices.ContainsFunc(office.hosts, func(h *host) bool { return h.lacksInvites.Load() })
	unroutable := s.model.find(func(m *message) bool {
		if s.tierOf(m.primary).office != nil {
			return false
		}
		taken := slices.ContainsFunc(office.shops, func(shop *tier) bool { return shop.takes(m) })
		return !taken || (uninvited && (!m.settled || m.requests > 1 || s.anySender(m, interrupted)))
	})
	s.model.update(unroutable, func(m *message) { m.mayBeUnrouted = true })
}

// askForEveryTopic makes a shop begin to take a topic that no shop took so far. Each earlier broadcast of that topic
// must have waited as an unrouted dead letter, and must arrive after a replay.
func (s *topology) askForEveryTopic() {
	office := s.headOffice()
	takesAudit := func(t *tier) bool { return slices.Contains(t.topics, "audit") }
	if office == nil || slices.ContainsFunc(office.shops, takesAudit) {
		return
	}
	shop := office.shops[0]
	s.logf("%s begins to take every topic", shop.name)
	s.topicsMu.Lock()
	defer s.topicsMu.Unlock()
	shop.topics = []string{"orders", "audit"}
}
