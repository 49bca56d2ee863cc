package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/node"
)

// editDestinations changes the config of the named destinations, or of all, for the next reload.
func (s *scenario) editDestinations(change func(*config.Destination), names ...string) {
	s.node.edit(func(c *config.Config) {
		for i := range c.Destinations {
			if len(names) == 0 || slices.Contains(names, c.Destinations[i].Name) {
				change(&c.Destinations[i])
			}
		}
	})
}

func (s *scenario) reload() { require.NoError(s.t, s.node.reload(func(*config.Config) {})) }

// gateRoute returns the network path to the address that a destination's send_when condition checks.
func (s *scenario) gateRoute() route { return route{s.node.ip, middleboxIP} }

func (s *scenario) makeStuck() {
	if !s.has[withStuck] {
		return
	}
	for range 1 + s.rand.IntN(2) {
		d := s.anyDestination()
		if d.stuck != "" {
			continue
		}
		switch d.name {
		case toLocal:
			d.stuck = pick(s.rand, paused, gated)
		case toWebhook:
			d.stuck = pick(s.rand, paused, gated, down)
		default:
			d.stuck = pick(s.rand, paused, gated, down, unanswered)
		}
		s.logf("%s is %s", d.name, d.stuck)
		switch d.stuck {
		case paused:
			require.NoError(s.t, s.node.serving().SetPaused(s.ctx, d.name, true))
		case gated:
			s.setImpairment(s.gateRoute(), refused)
			s.editDestinations(
				func(c *config.Destination) { c.SendWhen = &config.Condition{TCP: middleboxIP + ":80"} },
				d.name,
			)
			s.reload()
		case down:
			s.setImpairment(route{s.node.ip, d.ip}, refused)
		case unanswered:
			s.setImpairment(route{s.node.ip, d.ip}, lostReplies)
		}
	}
	s.sleepFree(2 * time.Second)
}

// repair ends every fault, pause and failure that keeps messages from being delivered. It also makes each destination
// take the topic that edits have been moving, so that every unrouted dead letter can be replayed.
func (s *scenario) repair() {
	s.logf("repairing")
	s.webhook.cure()
	s.checkWebhookReturn()
	s.setImpairment(s.gateRoute(), unimpaired)
	require.NoError(s.t, s.node.setPaused(false))
	for _, d := range s.destinations {
		if d.ip != "" {
			s.setImpairment(route{s.node.ip, d.ip}, unimpaired)
		}
	}
	if s.has[withMoves] {
		s.setMoving(func(d *destination) bool { return d.name != toAlarms })
	}
	require.NoError(s.t, s.secondaries[0].reload(routeUnrouted(true)))
	for _, d := range s.destinations { // check that every destination accepts messages again
		m := s.compose(s.node, ownTopic(d.name), 100, "")
		s.await(5*time.Minute, time.Second, func() error {
			if s.try(m) {
				return nil
			}
			return errors.Join(fmt.Errorf("REFUSED: topic %s, with nothing stuck", m.Topic), s.node.drained())
		})
	}
}

func (s *scenario) moveTopic() {
	s.setMoving(func(d *destination) bool { return d.name != toAlarms && s.chance(2) })
}

// setMoving edits the config so that only the destinations for which the function returns true take the topic "moving".
func (s *scenario) setMoving(takes func(*destination) bool) {
	for _, d := range s.destinations {
		d.moving = takes(d)
		patterns := d.patterns()
		s.logf("%s takes %v", d.name, patterns)
		s.editDestinations(func(c *config.Destination) { c.Topics = patterns }, d.name)
		s.noteMove(d)
	}
	s.reload()
}

// convertLink reloads the config with the link turned into a file sink. The node must refuse that while the link has
// undelivered messages, and only then.
func (s *scenario) convertLink() {
	d := s.destination(toLink)
	if d.converted || s.chance(2) {
		return
	}
	s.awaitAnswers()
	if s.has[withDiscards] && s.chance(2) {
		s.discardUndelivered(d)
	}

	before := s.statusOf(d)
	var withdrawn atomic.Bool
	s.editDestinations(func(c *config.Destination) {
		if !withdrawn.Load() {
			c.To = nil
			c.Peers = nil
			c.Sink = "file://" + convertedFile
			c.Kind = config.KindFile
			c.File = convertedFile
		}
	}, toLink)
	err := s.node.reload(func(*config.Config) {})
	s.logf("the link, with %d pending and %d forwarded, becomes a file: %v", before.Pending, before.Forwarded, err)
	if err != nil {
		require.ErrorContains(s.t, err, "cannot become a sink yet")
		require.Positive(s.t, before.Pending+before.Forwarded, "the edit of a drained link was refused")
		withdrawn.Store(true)
		return
	}

	after := s.statusOf(d)
	require.Zero(s.t, after.Pending+after.Forwarded, "a link with a backlog has become a sink")
	require.Empty(s.t, s.node.lines(convertedFile), "the file has messages that were for the link")
	d.converted = true
	if d.stuck == down || d.stuck == unanswered {
		d.stuck = ""
	}
}

// discardUndelivered discards a link's pending and forwarded messages. It leaves out a message that has several records
// there.
func (s *scenario) discardUndelivered(d *destination) {
	for _, state := range []string{api.Pending, api.Forwarded} {
		filter := api.Filter{Destination: d.name, State: state}
		page, err := s.node.serving().Search(s.ctx, api.Query{Filter: filter, Limit: 100})
		require.NoError(s.t, err)
		for _, row := range page.Messages {
			if m := s.model.byID[row.ID]; s.hasOneRecord(m, d) {
				s.discardOne(m, d, state)
			}
		}
	}
}

// editDuringSlowCalls changes the webhook's token or timeout while it has calls under way.
func (s *scenario) editDuringSlowCalls() {
	s.offer(s.many(4, ownTopic(toWebhook), 50, slow)...)
	time.Sleep(slowCall / 3)
	token := fmt.Sprint("Bearer token-", s.rand.Uint32())
	timeout := 2*slowCall + time.Duration(s.rand.IntN(4))*time.Second
	s.editDestinations(pick(s.rand,
		func(d *config.Destination) { d.Headers = map[string]string{"Authorization": token} },
		func(d *config.Destination) { d.Timeout = timeout },
	), toWebhook)
	if s.has[withRestarts] && s.chance(3) {
		s.restart()
	} else {
		s.reload()
	}
}

func (s *scenario) restart() {
	if s.has[withInbox] { // a lease may run out during a restart, which repeats messages as a kill does
		s.model.noteAll(nodeKilled)
	}
	s.replaceNode(func() { s.node.restart(0) })
}

func (s *scenario) kill() {
	s.model.noteAll(nodeKilled)
	s.replaceNode(func() { s.node.crash(anyEnding(s.rand), 0) })
}

// replaceNode stops the node by calling the given function, and waits until the node has started again.
func (s *scenario) replaceNode(end func()) {
	s.replacing.Store(true)
	defer s.replacing.Store(false)
	old := s.node.serving()
	end()
	s.await(10*time.Second, 50*time.Millisecond, func() error {
		if n := s.node.serving(); n == nil || n == old {
			return errDown
		}
		return nil
	})
	s.client.CloseIdleConnections()
}

// A command is an operator's command, such as discard or replay, as a method of the node.
type command func(*node.Node, context.Context, api.Selection) (api.Result, error)

// command runs an operator's command, and returns how many messages it changed.
func (s *scenario) command(name string, run command, f api.Filter) (int, error) {
	result, err := run(s.node.serving(), s.ctx, api.Selection{Filter: f})
	s.logf("%s at %s, id %q, topic %q: %d, %v", name, f.Destination, f.ID, f.Topic, result.Count, err)
	return result.Count, err
}

// lackedRoom reports whether a command failed because the node is full. Any other error fails the test.
func (s *scenario) lackedRoom(err error) bool {
	if s.plan.maxBytes != 0 && errors.Is(err, api.ErrConflict) {
		return true
	}
	require.NoError(s.t, err)
	return false
}

// awaitAnswers waits until dedupe, the healthy links and the streams have answered. After that, only a destination
// whose replies are being lost has a batch that may or may not have arrived.
func (s *scenario) awaitAnswers() { s.sleepFree(250 * time.Millisecond) }

// mayHaveArrived reports whether a destination may have received a message without the node knowing.
func mayHaveArrived(m *message, d *destination) bool {
	return d.stuck == unanswered || strings.HasSuffix(m.ID, slow)
}

func (s *scenario) discard() { s.discardSome() }

// discardSome discards a few messages that have one record each, at any destination, and returns them.
func (s *scenario) discardSome() (discarded []*message) {
	s.awaitAnswers()
	for _, state := range []string{api.Pending, api.Retrying, api.Delayed, api.Dead} {
		page, err := s.node.serving().Search(s.ctx, api.Query{Filter: api.Filter{State: state}, Limit: 20})
		require.NoError(s.t, err)
		if len(page.Messages) == 0 {
			continue
		}
		row := pick(s.rand, page.Messages...)
		m := s.model.byID[row.ID]
		d := s.destination(row.Destination)
		if s.hasOneRecord(m, d) && s.discardOne(m, d, state) {
			discarded = append(discarded, m)
		}
	}
	return discarded
}

func (s *scenario) discardOne(m *message, d *destination, state string) bool {
	name := "discard"
	run := command((*node.Node).Discard)
	if state == api.Dead {
		name = "dead discard"
		run = (*node.Node).DiscardDead
	}
	count, err := s.command(name, run, api.Filter{ID: m.ID, Destination: d.name})
	require.NoError(s.t, err, "a discard must work on a full node too")
	require.LessOrEqual(s.t, count, 1, "%s has one record at %s", m.ID, d.name)
	if count == 1 {
		e := d.entries[m]
		e.discarded = true
		delayJustEnded := m.Delay != "" && state == api.Pending && d.stuck == ""
		e.withdraw(mayHaveArrived(m, d) || delayJustEnded || state == api.Forwarded)
	}
	return count == 1
}

func (s *scenario) discardAndResend() {
	for _, m := range s.discardSome() {
		s.pause()
		if !s.resent[m] && len(m.Data) < 1<<10 {
			s.offer(m)
		}
	}
}

// fillWithDeadLetters fills the node with the webhook's dead letters. Discarding a third of them
// must make room for more.
func (s *scenario) fillWithDeadLetters() {
	d := s.destination(toWebhook)
	if !s.has[withDiscards] || d.stuck != "" || !s.atMost(2, "flood") {
		return
	}
	letters := s.fill(ownTopic(toWebhook), poison)
	freed := 0
	s.sleepFree(time.Second)
	for i := 0; i < len(letters); i += 3 {
		if s.discardOne(letters[i], d, api.Dead) {
			freed += len(letters[i].Data)
		}
	}
	if freed < int(s.plan.maxBytes/5) { // too little was discarded to matter: other destinations use most of the room
		return
	}
	m := s.compose(s.node, ownTopic(toWebhook), 100, "")
	for began := s.freeTime(); !s.try(m); time.Sleep(time.Second) {
		if s.freeTime()-began > refusalLimit {
			s.problem("NOT FREED", "still refused %s after a discard of %d bytes: %s", refusalLimit, freed, s.room())
			return
		}
	}
}

// addDead makes dead letters of one topic's backlog at one destination.
func (s *scenario) addDead() {
	s.awaitAnswers()
	d := s.anyDestination()
	topic := pick(s.rand, d.patterns()...)
	s.model.update(s.sent, func(m *message) { m.stopped = m.stopped || m.Topic == topic })
	count, err := s.command("dead add", (*node.Node).AddDead, api.Filter{Topic: topic, Destination: d.name})
	if !s.lackedRoom(err) && count == 0 {
		return
	}
	for m, e := range d.entries {
		if m.Topic == topic {
			e.withdraw(mayHaveArrived(m, d))
		}
	}
}

func (s *scenario) replayDead() {
	s.logf("dead replay")
	// A conflict is expected if no destination takes the dead letters, or there is no room.
	if err := s.node.replayDead(); !errors.Is(err, api.ErrConflict) {
		require.NoError(s.t, err)
	}
}

// replay acts as an operator who makes one destination deliver a random message again.
func (s *scenario) replay() {
	m := pick(s.rand, s.sent...)
	if m.Topic == movingTopic || m.Topic == unroutedTopic {
		return
	}
	d := pick(s.rand, s.takers(m)...)
	count, err := s.command("replay", (*node.Node).Replay, api.Filter{ID: m.ID, Destination: d.name})
	if !s.lackedRoom(err) {
		d.entries[m].replays += count
	}
}

// search reads every page of a search for one destination's messages, while their states change, and checks that no
// record is missed or listed twice.
func (s *scenario) search() {
	d := s.anyDestination()
	q := api.Query{Filter: api.Filter{Destination: d.name}, Limit: 3 + len(d.entries)/6}
	rows := map[string]int{}
	refs := map[string]bool{}
	for more := true; more; s.pause() {
		page, err := s.node.serving().Search(s.ctx, q)
		require.NoError(s.t, err)
		for _, row := range page.Messages {
			rows[row.ID]++
			if row.Ref != "" && refs[row.Ref] {
				s.problem("SEARCH", "ref %s of %s at %s is listed twice", row.Ref, row.ID, d.name)
			}
			refs[row.Ref] = true
		}
		q.After = page.Next
		more = page.Next != ""
	}
	for _, m := range s.sent {
		if s.hasOneRecord(m, d) && (rows[m.ID] > 1 || (rows[m.ID] == 0 && s.retained(m))) {
			s.problem("SEARCH", "%s at %s is listed %d times, in pages of %d", m.ID, d.name, rows[m.ID], q.Limit)
		}
	}
}
