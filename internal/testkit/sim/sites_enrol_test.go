package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/enrol"
	"github.com/relay/relay/internal/connect/invite"
	"github.com/relay/relay/internal/node"
	"github.com/relay/relay/internal/testkit/memfs"
)

// TestSimulationOfEnrolment is TestSimulationOfSites with the feature enrolment, which few of those seeds have.
func TestSimulationOfEnrolment(t *testing.T) {
	t.Parallel()
	first := *firstSeed
	count := *seeds / 4
	if *oneSeed != 0 {
		first = *oneSeed
		count = 1
	}
	for seed := first; seed < first+count; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			s := newTopology(t, seed)
			s.chooseSites(t)
			s.addFeature("enrolment", s.addEnrolment())
			s.playWithFeatures()
		})
	}
}

// An enrolment is a fleet whose shops have one invite, and whose head offices share their invites through Redis.
type enrolment struct {
	*topology
	office *tier
	invite string
	// tokens has every token that a shop is known to have made, with the shop's name. Only the operator's goroutine
	// writes it, under topicsMu.
	tokens map[string]string
}

// addEnrolment has the shops enrol. A shop that loses its disk loses its token, and the operator lets it rejoin. A head
// office may lose its invites with its disk, and Redis may lose them too, but never the last copy.
func (s *topology) addEnrolment() *feature {
	office := s.headOffice()
	if office == nil || office.enrols || office.writesInvites {
		return nil
	}
	office.enrols = true
	office.grouped = true
	e := &enrolment{topology: s, office: office, tokens: map[string]string{}}

	book := invite.Parse("", nil)
	start := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC) // of virtual time
	_, token, err := book.Invite(api.InviteRequest{Name: "shop-*", Uses: new(len(office.shops))}, start)
	require.NoError(s.test, err)
	e.invite = token
	for _, h := range office.hosts {
		require.NoError(s.test, h.disk.Remove(invitesFile))
		h.edit(func(c *config.Config) { c.Auth.ShareInvites = true })
	}
	require.NoError(s.test, office.hosts[0].disk.WriteFile(invitesFile, []byte(book.Text())))
	for _, shop := range office.shops {
		shop.edit(toLink, holding(token))
	}
	return &feature{
		begin:  e.begin,
		faults: []func(){e.wipeMember, e.wipeShop, e.emptyRedis},
		probe:  e.checkTokens,
	}
}

// holding returns the edit that puts an invite in a link.
func holding(token string) func(*config.Destination) {
	return func(d *config.Destination) {
		for i := range d.Peers {
			d.Peers[i].Token = token
		}
	}
}

// begin waits until every head office has every shop, since a broadcast passes by a shop that has yet to enrol. It then
// sets the operator to work.
func (e *enrolment) begin() {
	e.await(5*time.Minute, time.Second, e.agree)
	ctx := e.ctx
	e.hosts.Go(func() {
		for ; ctx.Err() == nil; sleep(ctx, 3*time.Second) {
			for _, shop := range e.office.shops {
				e.currentToken(shop)
				e.rejoinIfAsked(shop)
			}
		}
	})
}

// currentToken returns the token that a shop made last, or "". It also adds the shop's tokens to e.tokens.
func (e *enrolment) currentToken(shop *tier) (token string) {
	lines, err := shop.hosts[0].peek().ReadFile(dataDir + "/tokens")
	mustRead(err)
	e.topicsMu.Lock()
	defer e.topicsMu.Unlock()
	for line := range bytes.Lines(lines) {
		token = gjson.GetBytes(line, "token").Str
		e.tokens[token] = shop.site()
	}
	return token
}

// rejoinIfAsked does what a refusal advises, if the shop and a head office both show it.
func (e *enrolment) rejoinIfAsked(shop *tier) {
	advice := "relay invite " + shop.site() + " --rejoin"
	h := shop.hosts[0]
	if status, err := h.status(); err != nil || !strings.Contains(stuck(status).Error(), advice) {
		return
	}
	for _, office := range e.office.running() {
		status, _ := office.status()
		i := slices.IndexFunc(status.Warnings, func(warning string) bool { return strings.Contains(warning, advice) })
		if i < 0 {
			continue
		}
		if h.losses.Load() == 0 && !e.anyMemberWasWiped() {
			e.problem("LOCKED OUT", "%s has lost no disk, and nor has head office: %s", h.name, status.Warnings[i])
		}
		var printed api.Invite
		err := office.operate(func(ctx context.Context, n *node.Node) (err error) {
			printed, err = n.Invite(ctx, api.InviteRequest{Name: shop.site(), Rejoin: true})
			return err
		})
		office.logf("lets %s rejoin: %v", h.name, err)
		if err == nil && strings.Contains(status.Warnings[i], "the URL that it prints") {
			token, _, _ := strings.Cut(strings.TrimPrefix(printed.URL, "http://"), "@")
			e.applyEditsOf(h, editing(toLink, holding(token)))
		}
		_ = h.operate(func(ctx context.Context, n *node.Node) error { return n.RetryNow(ctx) })
		sleep(e.ctx, 20*time.Second)
		return
	}
}

func (e *enrolment) applyEditsOf(h *host, change func(*config.Config)) {
	h.edit(change)
	e.applyEdits(h)
}

func (e *enrolment) anyMemberWasWiped() bool {
	return slices.ContainsFunc(e.office.hosts, func(h *host) bool { return h.losses.Load() > 0 })
}

func (e *enrolment) wipeShop() {
	h := pick(e.rand, e.office.shops...).hosts[0]
	e.strike(h, e.losing(h, wiped, memfs.New(), isSettled))
}

// wipeMember wipes a head office together with its invites, if Redis has them.
func (e *enrolment) wipeMember() {
	inRedis := func(key string) bool { return strings.Contains(key, ":invites") }
	if !slices.ContainsFunc(slices.Collect(maps.Keys(e.redis.snapshot().keys)), inRedis) {
		return
	}
	h := pick(e.rand, e.office.running()...)
	h.crash(withoutInvites(e.losing(h, wiped, memfs.New(), isSettled)), pick(e.rand, 0, e.length()))
}

// emptyRedis deletes the invites from Redis, if every head office has them on its disk for certain.
func (e *enrolment) emptyRedis() {
	for _, h := range e.office.running() {
		if _, err := h.peek().Stat(invitesFile); err != nil || h.trap.Load() != nil || h.serving() == nil {
			return
		}
	}
	e.logf("Redis loses the invites")
	e.redis.mu.Lock()
	defer e.redis.mu.Unlock()
	maps.DeleteFunc(e.redis.keys, func(key string, _ redisValue) bool { return strings.Contains(key, ":invites") })
}

// agree returns nil if every head office lists the token that each shop has, and no other token that sends.
func (e *enrolment) agree() (err error) {
	want := map[string]string{}
	for _, shop := range e.office.shops {
		want[invite.ID(invite.Hash(e.currentToken(shop)))] = shop.site()
	}
	for _, office := range e.office.running() {
		got := map[string]string{}
		err = errors.Join(err, office.operate(func(ctx context.Context, n *node.Node) error {
			tokens, err := n.Invites(ctx)
			for _, t := range tokens {
				if t.Kind != api.TokenFleet && t.State == api.TokenValid {
					got[t.ID] = t.Name
				}
			}
			return err
		}))
		if !maps.Equal(got, want) {
			err = errors.Join(err, fmt.Errorf("WRONG TOKENS: %s has %v, and the shops have %v", office.name, got, want))
		}
	}
	return err
}

// checkTokens makes sure that only a shop's present token works, and that nobody else can enrol under its name.
func (e *enrolment) checkTokens() {
	e.await(10*time.Minute, time.Second, e.agree)
	current := map[string]bool{}
	for _, shop := range e.office.shops {
		current[e.currentToken(shop)] = true
	}
	e.topicsMu.Lock()
	tokens := maps.Clone(e.tokens)
	e.topicsMu.Unlock()
	tokens[e.invite] = "the fleet invite"

	for _, office := range e.office.running() {
		for token, holder := range tokens {
			if status := e.call(office, http.MethodGet, "/health", token, nil); !current[token] && status != 401 {
				e.problem("ADMITTED", "%s answers %d to a token of %s that must not work", office.name, status, holder)
			}
		}
		// A name that no shop has shows that the invite's uses are counted on every member, whatever was wiped.
		body, _ := json.Marshal(invite.Application{Name: "shop-z", Hash: invite.Hash("an intruder")})
		if status := e.call(office, http.MethodPost, enrol.Path, e.invite, body); status != http.StatusForbidden {
			e.problem("ADMITTED", "%s answers %d to an enrolment with an invite that is used up", office.name, status)
		}
	}
}

func (e *enrolment) call(office *host, method, path, token string, body []byte) (status int) {
	r, err := http.NewRequestWithContext(e.ctx, method, "http://"+office.address()+path, bytes.NewReader(body))
	require.NoError(e.t, err)
	r.Header.Set("Authorization", "Bearer "+token)
	r.Close = true
	e.await(time.Minute, time.Second, func() error {
		r.Body, _ = r.GetBody()
		resp, err := e.client.Do(r)
		if err != nil {
			return err
		}
		status = resp.StatusCode
		return resp.Body.Close()
	})
	return status
}
