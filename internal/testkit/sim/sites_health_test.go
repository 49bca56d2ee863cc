package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/internal/admin"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/node"
)

// checkHealth waits until each head office shows every connected shop as healthy, and can reach its admin API. Call it
// once the system has healed and drained. It fails if a crash or a partition has left a head office with no report, or
// with a report of trouble that has ended.
func (s *topology) checkHealth() {
	office := s.headOffice()
	if office == nil {
		return
	}
	s.await(10*time.Minute, time.Second, func() (err error) {
		for _, h := range s.everyHost() {
			if !slices.Contains(office.hosts, h) {
				continue
			}
			for _, shop := range office.shops {
				err = errors.Join(err, h.seesAsHealthy(shop.site()))
			}
		}
		return err
	})
}

func (h *host) seesAsHealthy(name string) error {
	return h.operate(func(ctx context.Context, n *node.Node) error {
		sites, err := n.Sites(ctx)
		i := slices.IndexFunc(sites, func(s api.Site) bool { return s.Name == name })
		if err != nil || i < 0 || !sites[i].Connected {
			return err
		}
		if health := sites[i].Health; health == nil || health.Full || health.Dead > 0 || len(health.Stuck) > 0 {
			return fmt.Errorf("STALE HEALTH: %s shows %s with %+v", h.name, name, health)
		}
		_, err = admin.NewClient(n.AdminAddr().String(), "", h.world.client).At(name).Status(ctx)
		return err
	})
}
