package sim

import (
	"errors"
	"fmt"
	"slices"

	"github.com/relay/relay/internal/config"
)

// connect fills in a simulated relay's config with the destinations and settings of its tier.
func (s *topology) connect(h *host, c *config.Config) (err error) {
	s.topicsMu.Lock()
	defer s.topicsMu.Unlock()
	t := s.tierOf(h)
	c.Storage.MaxBytes = t.maxBytes
	c.Dedupe.Group = t.name
	if t.grouped {
		c.Dedupe.Redis = "redis://" + redisIP + ":6379"
	}
	add := func(name, sink string, to ...string) *config.Destination {
		err = errors.Join(err, c.AddDestination(name, sink, to...))
		return &c.Destinations[len(c.Destinations)-1]
	}
	if t.next != nil {
		d := add(toLink, "", s.addresses(t.next)...)
		d.ResendAfter = s.resendAfter
		if t.postOnly {
			d.Carrier = config.CarrierPost
		}
		if s.latest {
			d.Keep = config.KeepLatest
		}
	}
	urls := map[string]string{
		toFile:    "file://" + sinkFile,
		toWebhook: "http://" + webhookIP + "/" + t.name,
		toStream:  "redis://" + redisIP + ":6379/0?stream=inbox",
	}
	if t.inbox {
		urls[toWebhook] = "inbox"
	}
	if t.replicas != nil {
		urls[toStream] = "redis://" + t.replicas.ip() + ":6379/0?stream=inbox"
	}
	for _, sink := range t.sinks {
		add(sink, urls[sink]).Topics = t.topics
	}
	err = errors.Join(err, s.connectSites(t, c))
	if t.readsTable {
		connectTable(c)
	}
	if t.renamed != nil {
		t.renamed.configure(h, c)
	}
	return err
}

func (s *topology) addresses(t *tier) (urls []string) {
	if t.balanced {
		return []string{"http://" + s.balancerIP(t)}
	}
	for _, h := range t.hosts {
		urls = append(urls, "http://"+h.address())
	}
	if t.twoAddresses {
		urls = append(urls, "http://"+secondAddressIP)
	}
	return urls
}

func (s *topology) balancerIP(t *tier) string {
	return fmt.Sprint("127.0.3.", 1+slices.Index(s.tiers, t))
}

// startHelpers starts the simulated programs around the relays: the proxies, a stream sink's own Redis, and the workers
// of the inboxes.
func (s *topology) startHelpers() (stop func()) {
	var stops []func()
	for _, t := range s.tiers {
		if t.balanced {
			stops = append(stops, s.startBalancer(s.balancerIP(t), t.hosts))
		}
		if t.twoAddresses {
			stops = append(stops, s.startBalancer(secondAddressIP, t.hosts))
		}
		if t.replicas != nil {
			s.startReplica(t.replicas)
			stops = append(stops, func() { t.replicas.server.end(false) })
		}
		for i := 0; i < len(t.hosts) && t.inbox; i++ {
			stops = append(stops, s.startCrew(&s.crew, t.hosts[i], t.name, 2))
		}
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}
