package metrics

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/klauspost/compress/gzhttp"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/transport"
)

// SitesHandler serves the series of each site. They are apart from the node's own metrics, because their number grows
// with the fleet.
//
// The handler writes Prometheus's text format itself, line by line. A prometheus.Registry would first build every
// series in memory, which takes about 9 KB for each site.
func SitesHandler(list func(context.Context) ([]api.Site, error)) http.Handler {
	return gzhttp.GzipHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), statusTimeout)
		defer cancel()
		sites, err := list(ctx)
		if err != nil {
			transport.WriteProblem(w, http.StatusServiceUnavailable, err.Error())
			return
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		out := bufio.NewWriter(w)
		writeSites(out, sites)
		_ = out.Flush() // A failed write means that the client has gone.
	}))
}

func writeSites(w io.Writer, sites []api.Site) {
	var all, heard, reported []*api.Site
	for i := range sites {
		s := &sites[i]
		all = append(all, s)
		if s.LastHeard != nil {
			heard = append(heard, s)
		}
		if s.Invited && s.Health != nil {
			reported = append(reported, s)
		}
	}
	begin := func(name, help string) { fmt.Fprintf(w, "# HELP %s %s\n# TYPE %[1]s gauge\n", name, help) }
	gauge := func(name, help string, of []*api.Site, value func(*api.Site) uint64) {
		begin(name, help)
		for _, s := range of {
			fmt.Fprintf(w, "%s{site=\"%s\"} %d\n", name, labelEscaper.Replace(s.Name), value(s))
		}
	}

	gauge("relay_site_connected", "1 while a site has a stream open to receive on.", all,
		func(s *api.Site) uint64 { return uint64(flag(s.Connected)) })
	gauge("relay_site_pending_messages", "Messages that wait here for a site.", all,
		func(s *api.Site) uint64 { return s.Pending })
	gauge("relay_site_backlog_messages", "Messages that waited at a site when it last sent.", all,
		func(s *api.Site) uint64 { return s.Backlog })
	gauge("relay_site_last_heard_timestamp_seconds", "When a site was last heard.", heard,
		func(s *api.Site) uint64 { return uint64(s.LastHeard.Unix()) })

	begin("relay_site_info", "Always 1. The label is the version that a site runs.")
	for _, s := range reported {
		fmt.Fprintf(w, "relay_site_info{site=\"%s\",version=\"%s\"} 1\n",
			labelEscaper.Replace(s.Name), labelEscaper.Replace(s.Health.Version))
	}
	gauge("relay_site_old", "1 if a site runs an older release than this node.", reported,
		func(s *api.Site) uint64 { return uint64(flag(slices.Contains(s.Trouble, api.TroubleOld))) })
	gauge("relay_site_full", "1 while a site refuses new messages.", reported,
		func(s *api.Site) uint64 { return uint64(flag(s.Health.Full)) })
	gauge("relay_site_stuck_destinations", "A site's destinations that are stuck.", reported,
		func(s *api.Site) uint64 { return uint64(len(s.Health.Stuck)) })
	gauge("relay_site_dead_letters", "Dead letters that a site holds.", reported,
		func(s *api.Site) uint64 { return s.Health.Dead })
	gauge("relay_site_storage_bytes", "Size of a site's data directory.", reported,
		func(s *api.Site) uint64 { return s.Health.StorageBytes })
	gauge("relay_site_storage_max_bytes", "A site's setting storage.max_bytes.", reported,
		func(s *api.Site) uint64 { return s.Health.MaxBytes })
	gauge("relay_site_storage_free_bytes", "Free space on a site's volume.", reported,
		func(s *api.Site) uint64 { return s.Health.FreeBytes })
}

// labelEscaper escapes the three characters that a label's value cannot hold in the text format.
var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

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
