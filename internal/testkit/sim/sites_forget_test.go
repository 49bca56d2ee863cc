package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/node"
	"github.com/relay/relay/internal/store/journal"
)

const (
	replyTopic = "replies"

	// anyUnroutedTopic is a pattern that matches the topic "unrouted". The config edits that turn that topic on and off
	// do not change the pattern.
	anyUnroutedTopic = unroutedTopic + "*"

	// forgotten follows a shop's name in an event of the model, which marks the messages that the shop may never get.
	forgotten = " was forgotten before the message had arrived"
)

// addForget adds a fault to the seed: head office forgets a shop, and later invites it again. Head office's webhook
// replies to each message from a shop. The shops also send a topic that only head office's destination for sites takes,
// which makes unrouted dead letters. Each shop writes the messages that it gets of both topics to a file, which must
// hold nothing of another shop's.
func (s *topology) addForget() *feature {
	office := s.headOffice()
	if office == nil || office.enrols {
		return nil
	}
	office.writesInvites = true
	office.replies = true
	office.sinks = []string{toWebhook}
	office.topics = []string{salesTopic, unroutedTopic}
	// Make this shop take every topic, so that the forgotten shop is not the only one that takes a topic.
	office.shops[0].topics = []string{"orders", "audit"}
	for _, h := range office.hosts {
		h.edit(routeUnrouted(false))
	}
	shop := pick(s.rand, office.shops[1:]...)
	return &feature{
		faults:       []func(){func() { s.forgetWhileMessagesWait(shop) }, s.inviteAgain},
		heal:         s.inviteEverywhere,
		afterReclaim: func() { s.forgetForGood(shop) },
	}
}

// connectReplies edits the config of a head office or a shop, so that it carries the webhook's replies and the topic
// "unrouted".
func connectReplies(t *tier, c *config.Config) error {
	downward := []string{replyTopic, anyUnroutedTopic}
	link := &c.Destinations[0]
	if t.shops != nil {
		link.Topics = append(link.Topics, downward...)
		c.Destinations[1].ReplyTopic = replyTopic
		return nil
	}
	link.Topics = append(link.Topics, anyUnroutedTopic)
	link.Receive = append(downward, link.Receive...)
	err := c.AddDestination(toAlarms, "file://"+alarmsFile)
	c.Destinations[len(c.Destinations)-1].Topics = downward
	return err
}

// forgetWhileMessagesWait forgets a shop while one of its messages waits at the webhook, and one is unrouted.
func (s *topology) forgetWhileMessagesWait(shop *tier) {
	h := shop.hosts[0]
	s.offer(s.plain(h, salesTopic, 100, stubborn), s.plain(h, unroutedTopic, 100, ""))
	time.Sleep(s.upTo(time.Second))
	for _, office := range shop.office.running() {
		office.lacksInvites.Store(true)
		s.noteUnroutable()
		s.noteForgotten(shop)
		_ = forget(office, shop) // ignore the error: a relay that is down or failing does not forget the shop
		_ = office.replayDead()
	}
}

func forget(office *host, shop *tier) error {
	return office.operate(func(ctx context.Context, n *node.Node) error {
		result, err := n.Forget(ctx, shop.site(), true)
		office.logf("forgets %s: %d, %v", shop.site(), result.Count, err)
		return err
	})
}

// noteForgotten marks the messages that a forgotten shop may never get. The operator discards the shop's queue, and
// broadcasts then leave the shop out.
func (s *topology) noteForgotten(shop *tier) {
	shop.forgotten = true
	unsettled := s.model.find(func(m *message) bool { return !m.settled && shop.takes(m) })
	s.model.note(shop.name+forgotten, unsettled...)
}

// checkPrivacy makes sure that no shop has another shop's message, or the reply to one.
func (s *topology) checkPrivacy(office *tier) {
	for _, shop := range office.shops {
		h := shop.hosts[0]
		lines, err := h.peek().ReadFile(alarmsFile)
		mustRead(err)
		for line := range bytes.Lines(lines) {
			id := gjson.GetBytes(line, "id").Str
			kind := "LEAKED"
			if gjson.GetBytes(line, "topic").Str == replyTopic {
				kind = "LEAKED REPLY"
				id = gjson.GetBytes(line, "meta.in-reply-to").Str
			}
			if m := s.model.byID[id]; m != nil && m.primary != h && gjson.ValidBytes(line) {
				s.problem(kind, "%s got this, and %s is from %s: %.120s", h.name, id, m.primary.name, line)
			}
		}
	}
}

// forgetForGood makes head office forget a shop at the end of the simulation, and checks that head office keeps nothing
// about the shop.
func (s *topology) forgetForGood(shop *tier) {
	for _, office := range shop.office.running() {
		if err := forget(office, shop); !errors.Is(err, api.ErrNotFound) {
			require.NoError(s.t, err)
		}
		var left []string
		gone := s.within(2*time.Minute, func() bool {
			time.Sleep(5 * time.Second)
			require.NoError(s.t, office.setPaused(false)) // resuming makes the node sync its journal
			left = tracesOf(office, shop.site())
			return left == nil
		})
		if !gone {
			s.problem("REMEMBERED", "%s keeps of the forgotten %s: %v", office.name, shop.site(), left)
		}
	}
}

// tracesOf returns the notes and the totals in a head office's journal that name a site.
func tracesOf(office *host, site string) (traces []string) {
	j, err := journal.Open(journal.Options{FS: office.peek(), Dir: dataDir + "/messages", ReadOnly: true})
	require.NoError(office.world.t, err)
	defer j.Close()
	for key := range j.Notes("") {
		if strings.Contains(key, site) {
			traces = append(traces, fmt.Sprintf("the note %q", key))
		}
	}
	for route := range j.Head().Totals.All() {
		if strings.Contains(route, site) {
			traces = append(traces, fmt.Sprintf("the total of %q", route))
		}
	}
	return traces
}
