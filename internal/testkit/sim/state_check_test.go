package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/node"
)

// A till is what a shop's file sink has.
type till struct {
	last    map[string]*value // by topic and key
	notices map[string]bool
	lines   int
}

// readTill reads a shop's sink, and checks that no value comes after a newer one. The caller holds s.mu.
func (s *stateSim) readTill(shop *host) till {
	found := till{last: map[string]*value{}, notices: map[string]bool{}}
	text, err := shop.peek().ReadFile(sinkFile)
	mustRead(err)
	for line := range bytes.Lines(text) {
		var m struct{ ID string }
		if json.Unmarshal(line, &m) != nil { // A crash may have torn the last line.
			continue
		}
		v := s.published[m.ID]
		if v == nil {
			found.notices[m.ID] = true
			continue
		}
		if before := found.last[v.name()]; before != nil && before.number > v.number {
			s.problem("OVERWRITTEN", "%s has %s of %s after %s", shop.name, v.id, v.name(), before.id)
		}
		found.last[v.name()] = v
		found.lines++
	}
	return found
}

// checkShops waits until every shop has the newest value of every key, and until every value is settled.
func (s *stateSim) checkShops() {
	for _, shop := range s.shops {
		s.await(10*time.Minute, 2*time.Second, func() error { return s.checkTill(shop) })
	}
	s.await(10*time.Minute, 2*time.Second, func() error {
		for _, h := range s.everyHost() {
			if err := s.checkSettled(h); err != nil {
				return err
			}
		}
		return nil
	})
	for _, shop := range s.shops {
		if err := s.checkTill(shop); err != nil {
			s.problem("STALE", "once everything was settled: %v", err)
		}
		s.mu.Lock()
		found := s.readTill(shop)
		s.mu.Unlock()
		s.checked.add(tally{pairs: len(s.newest), arrived: len(found.last), ordered: found.lines})
	}
}

func (s *stateSim) checkTill(shop *host) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.readTill(shop)
	for name, v := range s.newest {
		if !v.expires && found.last[name] != v {
			return fmt.Errorf("STALE: %s has %+v of %s, and not %s", shop.name, found.last[name], name, v.id)
		}
	}
	office := s.offices[0]
	for _, n := range s.notices {
		isSafe := shop == s.shops[0] && n.losses[shop] == s.losses[shop] && n.losses[office] == s.losses[office]
		if isSafe && !found.notices[n.id] {
			return fmt.Errorf("NOT DELIVERED: %s lacks the notice %s", shop.name, n.id)
		}
	}
	return nil
}

// checkSettled returns an error if anything waits at a host. It first discards the values that expired on their way.
func (s *stateSim) checkSettled(h *host) error {
	err := h.operate(func(ctx context.Context, n *node.Node) error {
		_, err := n.DiscardDead(ctx, api.Selection{Filter: api.Filter{Reason: api.Expired}})
		return err
	})
	if err != nil {
		return err
	}
	status, err := h.status()
	for _, d := range status.Destinations {
		unsettled := d.Sites != nil && d.Sites.State.Unsettled > 0
		if d.Pending+d.Forwarded+d.Dead > 0 || unsettled {
			text, _ := json.Marshal(d)
			return fmt.Errorf("UNSETTLED: %s has %s", h.name, text)
		}
	}
	return err
}
