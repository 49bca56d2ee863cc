package invite

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/relay/relay/internal/api"
)

const (
	// warnFor is how long status warns of a refusal. It is longer than a site waits between two attempts by default.
	warnFor = 15 * time.Minute
	// maxRecent is how many sites status warns of.
	maxRecent = 10
)

// Refusals counts the refusals of a node since it started, and remembers the latest. It is safe for concurrent use.
type Refusals struct {
	mu     sync.Mutex
	counts map[string]uint64 // by reason
	recent []refused         // the last refusal of each name, oldest first
}

type refused struct {
	*Refusal
	at time.Time
}

// Add counts a refusal. It reports whether the refusal is news, and not a site's repeat of its last attempt.
func (rs *Refusals) Add(r *Refusal) (news bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.counts == nil {
		rs.counts = map[string]uint64{}
	}
	rs.counts[r.Reason]++
	news = !slices.ContainsFunc(rs.recent, func(old refused) bool { return *old.Refusal == *r })
	rs.drop(r.Name)
	rs.recent = append(rs.recent, refused{r, time.Now()})
	rs.recent = rs.recent[max(len(rs.recent)-maxRecent, 0):]
	return news
}

// Resolve ends the warning about a name, whose site is now admitted.
func (rs *Refusals) Resolve(name string) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.drop(name)
}

func (rs *Refusals) drop(name string) {
	rs.recent = slices.DeleteFunc(rs.recent, func(old refused) bool { return old.Name == name })
}

// Status returns the counts, and a warning for each site that was refused lately.
func (rs *Refusals) Status() (counts api.Refusals, warnings []string) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	counts.Reasons = map[string]uint64{}
	maps.Copy(counts.Reasons, rs.counts)
	for _, n := range rs.counts {
		counts.Count += n
	}
	for _, r := range rs.recent {
		// A refusal with no name gives no warning, because anybody who finds the port can cause one.
		if r.Name != "" && time.Since(r.at) < warnFor {
			warnings = append(warnings, fmt.Sprintf("The site %s was refused, and was told: %s.", r.Name, r.Advice))
		}
	}
	return counts, warnings
}
