package sitehealth

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"golang.org/x/time/rate"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/transport"
)

const (
	// Head office takes reportBurst reports from a site at once, and then one for each reportGap. That allows for
	// restarts, and for a site with two links to the same head office.
	reportBurst = 5
	reportGap   = reportEvery / 2

	// These are the most bytes that head office keeps of each text in a report.
	maxName  = 64
	maxCause = 120

	// maxNumber is the largest whole number that JavaScript and Prometheus can hold exactly.
	maxNumber = 1 << 53
)

var errTooOften = errors.New("this site reports too often")

// A Board holds the last report of each site, in memory and in the journal's notes. It is safe for concurrent use.
type Board struct {
	journal *journal.Journal
	version string // head office's own version

	mu    sync.Mutex
	sites map[string]*entry
}

type entry struct {
	health  *api.Health // replaced by each report, and never changed
	old     bool        // set if the site runs an older release than head office
	limiter *rate.Limiter
}

// NewBoard returns the board of a head office that runs the given version, with the reports that the journal holds.
func NewBoard(j *journal.Journal, version string) *Board {
	b := &Board{journal: j, version: version, sites: map[string]*entry{}}
	for site, note := range j.Notes(notekey.Health) {
		if h := decode(note); h != nil {
			b.sites[site] = &entry{health: h, old: older(h.Version, version)}
		}
	}
	return b
}

// Take stores a report that a site has sent as JSON. Nothing in the report is trusted.
func (b *Board) Take(site string, report []byte) error {
	h, err := parse(report)
	if err != nil {
		return fmt.Errorf("%w: %w", transport.ErrInvalid, err)
	}
	h.At = time.Now().UTC().Truncate(time.Millisecond)
	news, err := b.put(site, h)
	if news {
		// The site will not send this report again, so it must survive a crash. If the sync fails, the report is still
		// shown, and the journal writes the note once the disk works again.
		_ = b.journal.Sync()
	}
	return err
}

// put replaces a site's report. news is set if the new report differs from the old one.
func (b *Board) put(site string, h *api.Health) (news bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.sites[site]
	if e == nil {
		e = &entry{}
		b.sites[site] = e
	}
	if e.limiter == nil {
		e.limiter = rate.NewLimiter(rate.Every(reportGap), reportBurst)
	}
	if !e.limiter.Allow() {
		return false, errTooOften
	}
	news = e.health == nil || differs(*e.health, *h)
	e.health = h
	e.old = older(h.Version, b.version)
	b.journal.SetNote(notekey.Health+site, encode(*h))
	return news, nil
}

// parse reads a report, and cuts each of its values to a safe size. It ignores unknown fields, which a newer site may
// send.
func parse(report []byte) (*api.Health, error) {
	var sent *api.Health
	if json.Unmarshal(report, &sent) != nil || sent == nil {
		return nil, errors.New("the report is not a JSON object with the fields of a site's health")
	}
	h := &api.Health{
		Version:      printable(sent.Version, maxName),
		Full:         sent.Full,
		Dead:         min(sent.Dead, maxNumber),
		Stuck:        []api.Stuck{},
		StorageBytes: min(sent.StorageBytes, maxNumber),
		MaxBytes:     min(sent.MaxBytes, maxNumber),
		FreeBytes:    min(sent.FreeBytes, maxNumber),
		Remote:       api.RemoteOff,
	}
	if sent.Remote == api.RemoteRead || sent.Remote == api.RemoteWrite {
		h.Remote = sent.Remote
	}
	for _, s := range sent.Stuck[:min(len(sent.Stuck), maxStuck)] {
		stuck := api.Stuck{Destination: printable(s.Destination, maxName), Cause: printable(s.Cause, maxCause)}
		h.Stuck = append(h.Stuck, stuck)
	}
	return h, nil
}

// printable returns at most limit bytes of a text, without the characters that cannot be printed.
func printable(text string, limit int) string {
	text = strings.ToValidUTF8(text[:min(len(text), limit)], "")
	pieces := strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) })
	return strings.Clone(strings.Join(pieces, " "))
}

// older reports whether version a is an earlier release than version b. Only the three numbers count, so "0.3.0+1a2b"
// and "0.3.0" are the same release. It returns false if either version has another form.
func older(a, b string) bool {
	releaseA := release(a)
	return releaseA != nil && slices.Compare(releaseA, release(b)) < 0
}

func release(version string) []int {
	n := make([]int, 3)
	if _, err := fmt.Sscanf(version, "%d.%d.%d", &n[0], &n[1], &n[2]); err != nil {
		return nil
	}
	return n
}

// Forget drops a site's report.
func (b *Board) Forget(site string) error {
	b.mu.Lock()
	_, known := b.sites[site]
	delete(b.sites, site)
	b.mu.Unlock()
	if !known {
		return nil
	}
	b.journal.SetNote(notekey.Health+site, nil)
	return b.journal.Sync()
}

// Health returns a site's last report, or nil. The caller must not change the report.
func (b *Board) Health(site string) *api.Health { return b.entry(site).health }

// entry returns a copy of a site's entry. Its health is nil if the site has not reported.
func (b *Board) entry(site string) entry {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.sites[site]; e != nil {
		return *e
	}
	return entry{}
}
