package storage

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/routing"
)

// sampleRest is how many times as long as sampling took it then rests.
const sampleRest = 50

// samples say how well the records that wait are compressed, in the segments where a summary cannot say that.
//
// A summary counts all of a destination's records together. If 30 MiB of zeros have been delivered or discarded, and
// 10 MiB of photos wait in the same segment, the summary suggests that the photos take 2.5 MiB.
type samples struct {
	published atomic.Pointer[map[string]segmentSamples] // by destination; never changed

	// For Tidy alone.
	cursors   map[string]uint64 // by destination: its saved position at the last call
	doneAt    Version           // at this version, no sample is missing
	notBefore time.Time
}

// segmentSamples are one destination's samples, by segment number.
type segmentSamples map[uint64]*sample

// A sample is what reading one segment found for one destination.
type sample struct {
	inputs  uint64 // a hash of what the destination needed there
	size    int64  // the segment's size if it had been rewritten, and else zero
	all     usage  // the destination's records, by the summary of that time
	waiting usage
}

// A usage is the size of some records, on disk and before compression.
type usage struct{ stored, weight int64 }

// usageOf returns the usage of all the records that a destination has in a segment.
func usageOf(destination string, summary journal.Summary) (u usage) {
	for _, route := range [...]string{destination, routing.Addressed(destination)} {
		u.stored += summary.Routes[route].Stored
		u.weight += int64(summary.Routes[route].Tally.Weight())
	}
	return u
}

func rewrittenSize(s journal.Segment, summary journal.Summary) int64 {
	if summary.Rewritten {
		return s.Size
	}
	return 0
}

// correct returns a destination's usage of a segment, less the records that the sample found not to wait. A nil
// sample corrects nothing, and nor does a sample from before a rewrite.
func (p *sample) correct(all usage, s journal.Segment, summary journal.Summary) usage {
	if p == nil || p.size != rewrittenSize(s, summary) {
		return all
	}
	return usage{all.stored - p.all.stored + p.waiting.stored, all.weight - p.all.weight + p.waiting.weight}
}

func (s *samples) of(destination string) segmentSamples {
	if published := s.published.Load(); published != nil {
		return (*published)[destination]
	}
	return nil
}

// sampleBacklogs brings up to date the samples of the backlogs that have not moved since the last call. The others
// would be out of date at once.
func (d *Dir) sampleBacklogs(ctx context.Context) {
	state := &d.samples
	version := d.Version()
	began := time.Now()
	if version == state.doneAt || began.Before(state.notBefore) {
		return
	}
	holds := d.holds()
	if holds.by == nil {
		return
	}

	done := true
	cursors := map[string]uint64{}
	published := map[string]segmentSamples{}
	for name, backlog := range d.users.Load().Backlogs {
		if queued, _ := backlog.Queued(); queued.Count == 0 {
			continue
		}
		cursors[name] = backlog.SavedPosition()
		published[name] = state.of(name)
		if last, seen := state.cursors[name]; !seen || last != cursors[name] {
			done = false
			continue
		}
		var complete bool
		published[name], complete = d.sampleBacklog(ctx, name, holds.waitingAt(name))
		done = done && complete
	}
	state.published.Store(&published)
	state.cursors = cursors
	state.notBefore = began.Add(sampleRest * time.Since(began))
	if done {
		state.doneAt = version
	}
}

// waitingAt returns the holds of one destination and its sites, without their copies of forwarded messages.
func (hs holds) waitingAt(destination string) holds {
	own := holds{head: envelope.MaxPosition, by: map[string]*hold{}}
	for name, h := range hs.by {
		if routing.Owner(name) == destination {
			queued, _ := h.holder.Kept()
			own.by[name] = &hold{from: h.from, holder: h.holder, kept: queued}
		}
	}
	return own
}

// sampleBacklog returns a destination's samples, and whether none is missing or out of date. It reads at most one
// segment, since the rest of the upkeep waits.
func (d *Dir) sampleBacklog(ctx context.Context, destination string, hs holds) (_ segmentSamples, complete bool) {
	old := d.samples.of(destination)
	found := segmentSamples{}
	complete = true
	mayRead := true
	for _, s := range d.Messages.Segments() {
		summary, _ := d.Messages.KnownSummary(s)
		fresh := &sample{size: rewrittenSize(s, summary), all: usageOf(destination, summary)}
		var whole, some uint64
		whole, some, fresh.inputs = hs.waitingIn(s, summary)
		known := old[s.Number()]
		switch {
		case whole == some && int64(whole) == fresh.all.weight: // The summary is right.
		case some == 0:
			found[s.Number()] = fresh
		case known != nil && known.inputs == fresh.inputs && known.size == fresh.size:
			found[s.Number()] = known
		case mayRead && d.readSample(ctx, s, hs, fresh) == nil:
			found[s.Number()] = fresh
			mayRead = false
		default:
			found[s.Number()] = known
			complete = false
		}
	}
	return found, complete
}

// waitingIn returns the weight of a segment's routes on which every record waits, and of those on which some may.
// The hash changes whenever a record there stops waiting.
func (hs holds) waitingIn(s journal.Segment, summary journal.Summary) (whole, some, hash uint64) {
	for name, u := range summary.Routes {
		h := hs.by[name]
		if h == nil {
			continue
		}
		from := min(max(h.from, s.First), s.End)
		kept := h.keeps().Reader().Count(s.First, from)
		if from == s.End && kept == 0 {
			continue
		}
		skipped := h.skips().Reader().Count(s.First, s.End)
		some += u.Tally.Weight()
		if from == s.First && skipped == 0 {
			whole += u.Tally.Weight()
		}
		hash += positions.Hash(positions.Hash(positions.Hash(from)+uint64(skipped)) + uint64(kept))
	}
	return whole, some, hash
}

// readSample adds up what a rewrite for some holds would leave of a segment.
func (d *Dir) readSample(ctx context.Context, s journal.Segment, hs holds, into *sample) error {
	filter := hs.filter(&positions.Bitmap{})
	for e, err := range d.Messages.Scan(journal.Place{Position: s.First}, s.End) {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		left, err := filter(e)
		if err != nil {
			return err
		}
		if left == nil {
			continue
		}
		into.waiting.stored += e.Size() - int64(len(e.Body)) + int64(len(left.Body))
		for _, route := range left.Routes {
			if hs.by[route.Destination] != nil {
				into.waiting.weight += int64(route.Tally.Weight())
			}
		}
	}
	return nil
}
