package metrics

import (
	"context"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/transport"
)

// SitesHandler serves the series of each site. They are apart from the node's own metrics, because their number grows
// with the fleet.
func SitesHandler(list func(context.Context) ([]api.Site, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), statusTimeout)
		defer cancel()
		sites, err := list(ctx)
		if err != nil {
			transport.WriteProblem(w, http.StatusServiceUnavailable, err.Error())
			return
		}

		now := prometheus.NewRegistry()
		now.MustRegister(unchecked(func(ch chan<- prometheus.Metric) {
			for _, site := range sites {
				snapshot{out: ch}.with("site", site.Name).site(site)
			}
		}))
		promhttp.HandlerFor(now, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
}

// unchecked is a collector that describes no series in advance. A prometheus.CollectorFunc would make every series
// twice, once just to describe it.
type unchecked func(chan<- prometheus.Metric)

func (unchecked) Describe(chan<- *prometheus.Desc)      {}
func (u unchecked) Collect(ch chan<- prometheus.Metric) { u(ch) }

func (s snapshot) site(site api.Site) {
	s.gauge("relay_site_connected", "1 while a site has a stream open to receive on.", flag(site.Connected))
	s.gauge("relay_site_pending_messages", "Messages that wait here for a site.", float64(site.Pending))
	s.gauge("relay_site_backlog_messages", "Messages that waited at a site when it last sent.", float64(site.Backlog))
	if site.LastHeard != nil {
		s.gauge("relay_site_last_heard_timestamp_seconds",
			"When a site was last heard.", float64(site.LastHeard.Unix()))
	}
	h := site.Health
	if h == nil || !site.Invited {
		return
	}
	s.with("version", h.Version).gauge("relay_site_info", "Always 1. The label is the version that a site runs.", 1)
	s.gauge("relay_site_old",
		"1 if a site runs an older release than this node.", flag(slices.Contains(site.Trouble, api.TroubleOld)))
	s.gauge("relay_site_full", "1 while a site refuses new messages.", flag(h.Full))
	s.gauge("relay_site_stuck_destinations", "A site's destinations that are stuck.", float64(len(h.Stuck)))
	s.gauge("relay_site_dead_letters", "Dead letters that a site holds.", float64(h.Dead))
	s.gauge("relay_site_storage_bytes", "Size of a site's data directory.", float64(h.StorageBytes))
	s.gauge("relay_site_storage_max_bytes", "A site's setting storage.max_bytes.", float64(h.MaxBytes))
	s.gauge("relay_site_storage_free_bytes", "Free space on a site's volume.", float64(h.FreeBytes))
}

// siteHealth exports how many sites have each kind of trouble. It exports no series for a single site.
func (s snapshot) siteHealth(counts api.SiteHealth) {
	for trouble, n := range map[string]int{
		api.TroubleFull:  counts.Full,
		api.TroubleStuck: counts.Stuck,
		api.TroubleDead:  counts.Dead,
		api.TroubleOld:   counts.Old,
	} {
		s.with("trouble", trouble).
			gauge("relay_sites_in_trouble", "Sites whose last report shows this trouble.", float64(n))
	}
	s.gauge("relay_sites_unreported", "Invited sites that have not reported their health.", float64(counts.Unreported))
}
