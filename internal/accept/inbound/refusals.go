package inbound

import (
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/relay/relay/internal/api"
)

// warnFor is how long status warns of a refused request. It is shorter than GitHub's three days for a redelivery.
const warnFor = 24 * time.Hour

// Refusals records the requests that one inbound webhook has refused. Otherwise only the provider would know of them,
// and some providers never send an event again. It is safe for concurrent use.
type Refusals struct {
	name string
	log  *slog.Logger
	logs rate.Sometimes

	mu       sync.Mutex
	count    uint64
	latest   string
	latestAt time.Time
	// warning describes the latest refusal that was not for a signature. Any stranger can cause one of those.
	warning  string
	warnedAt time.Time
}

// NewRefusals returns an empty record for the named webhook.
func NewRefusals(name string, log *slog.Logger) *Refusals {
	return &Refusals{name: name, log: log, logs: rate.Sometimes{Interval: time.Minute}}
}

func (r *Refusals) add(status int, why error) {
	r.logs.Do(func() { r.log.Warn("refused an inbound webhook", "inbound", r.name, "status", status, "error", why) })
	r.mu.Lock()
	defer r.mu.Unlock()
	r.count++
	r.latest = fmt.Sprintf("%d: %.300v", status, why)
	r.latestAt = time.Now().UTC()
	if status != http.StatusUnauthorized {
		r.warning = r.latest
		r.warnedAt = r.latestAt
	}
}

// Status describes the webhook's refusals. The warning is empty unless an event may have been lost lately.
func (r *Refusals) Status() (status api.Inbound, warning string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.warnedAt) < warnFor {
		const text = "Inbound webhook %q refused a request at %s, with %s. " +
			"Mend the cause, and have the provider send the event again."
		warning = fmt.Sprintf(text, r.name, r.warnedAt.Format(time.RFC3339), r.warning)
	}
	return api.Inbound{Name: r.name, Refused: r.count, LastError: r.latest, LastRefusedAt: r.latestAt}, warning
}
