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

// sampleRest limits the measuring of how well backlogs compress to 1/50 of the time. For example, if one measurement
// takes 10 ms, the next starts no sooner than 500 ms after that one began.
const sampleRest = 50

// samples hold measurements of how well each backlog's records are compressed. They cover only the segments whose
// journal.Summary would give a wrong estimate.
//
// A summary counts all of a destination's records together, whether they still wait or not. Suppose that 30 MiB of
// zeros have been delivered or discarded, and 10 MiB of photos wait in the same segment. The summary then suggests that
// the photos take 2.5 MiB.
type samples struct {
	published atomic.Pointer[map[string]segmentSamples] // each destination's measurements; a stored map never changes

	// Only Tidy uses these fields.
	cursors   map[string]uint64 // each destination's saved cursor when the backlogs were last measured
	doneAt    Version           // the directory's version when all samples were last up to date
	notBefore time.Time
}

// segmentSamples are the measured sizes of one destination's waiting records, by segment number.
type segmentSamples map[uint64]*sample

// A sample is the size of one destination's waiting records in one segment, measured by reading the segment.
type sample struct {
	// inputs is a hash of which records the destination needed in the segment. If the hash changes, the sample is out
	// of date.
	inputs  uint64
	size    int64 // the segment's size if it was a rewritten segment; otherwise zero
	all     usage // the size of all the destination's records in the segment, when the sample was taken
	waiting usage // the size of the records that were still waiting for delivery
}

// A usage is the size of some records. stored is their bytes on disk, and weight is their bytes before compression.
type usage struct{ stored, weight int64 }

// usageOf returns the size of all the records that a destination has in a segment, according to the segment's summary.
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

// correct returns the size of the records that still wait for a destination in a segment. It takes the size of all the
// destination's records there, and subtracts those that this measurement found to be no longer waiting. It subtracts
// nothing if the measurement is nil, or was made before the segment was rewritten.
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

// sampleBacklogs measures how well each backlog is compressed, to estimate the disk space that it uses. It measures
// only the backlogs whose saved position has not moved since the last call. A measurement of a moving backlog would be
// out of date at once.
func (d *Dir) sampleBacklogs(ctx context.Context) {
	state := &d.samples
	version := d.Version()
	began := time.Now()
	if version == state.doneAt || began.Before(state.notBefore) {
		return
	}
	ns := d.needs()
	if ns.by == nil {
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
		published[name], complete = d.sampleBacklog(ctx, name, ns.waitingAt(name))
		done = done && complete
	}
	state.published.Store(&published)
	state.cursors = cursors
	state.notBefore = began.Add(sampleRest * time.Since(began))
	if done {
		state.doneAt = version
	}
}

// waitingAt narrows the set of needed records to those of one destination and its sites. The result has only the
// records that wait for delivery, and not the copies of forwarded messages.
func (ns needs) waitingAt(destination string) needs {
	own := needs{head: envelope.MaxPosition, by: map[string]*need{}}
	for name, n := range ns.by {
		if routing.Owner(name) == destination {
			queued, _ := n.backlog.Kept()
			own.by[name] = &need{from: n.from, backlog: n.backlog, kept: queued}
		}
	}
	return own
}

// sampleBacklog measures a destination's waiting records in each segment. complete is true if no measurement is missing
// or out of date. It reads at most one segment in each call, so that the rest of the periodic clean-up is not delayed.
func (d *Dir) sampleBacklog(ctx context.Context, destination string, ns needs) (_ segmentSamples, complete bool) {
	old := d.samples.of(destination)
	found := segmentSamples{}
	complete = true
	mayRead := true
	for _, s := range d.Messages.Segments() {
		summary, _ := d.Messages.KnownSummary(s)
		fresh := &sample{size: rewrittenSize(s, summary), all: usageOf(destination, summary)}
		var whole, some uint64
		whole, some, fresh.inputs = ns.waitingIn(s, summary)
		known := old[s.Number()]
		switch {
		// All the destination's records in this segment are waiting. The segment's summary then gives their size
		// correctly, and the segment need not be read.
		case whole == some && int64(whole) == fresh.all.weight:
		case some == 0:
			found[s.Number()] = fresh
		case known != nil && known.inputs == fresh.inputs && known.size == fresh.size:
			found[s.Number()] = known
		case mayRead && d.readSample(ctx, s, ns, fresh) == nil:
			found[s.Number()] = fresh
			mayRead = false
		default:
			found[s.Number()] = known
			complete = false
		}
	}
	return found, complete
}

// waitingIn returns two bounds on the uncompressed bytes of the records that wait in a segment. The lower bound, whole,
// counts only the queues whose records in the segment are all waiting. The upper bound, some, counts every queue that
// may have a waiting record there. hash changes whenever a record in the segment stops waiting.
func (ns needs) waitingIn(s journal.Segment, summary journal.Summary) (whole, some, hash uint64) {
	for name, u := range summary.Routes {
		n := ns.by[name]
		if n == nil {
			continue
		}
		from := min(max(n.from, s.First), s.End)
		kept := n.keeps().Reader().Count(s.First, from)
		if from == s.End && kept == 0 {
			continue
		}
		skipped := n.skips().Reader().Count(s.First, s.End)
		some += u.Tally.Weight()
		if from == s.First && skipped == 0 {
			whole += u.Tally.Weight()
		}
		hash += positions.Hash(positions.Hash(positions.Hash(from)+uint64(skipped)) + uint64(kept))
	}
	return whole, some, hash
}

// readSample reads a segment, measures the records in it that are still needed, and adds their size to a measurement.
func (d *Dir) readSample(ctx context.Context, s journal.Segment, ns needs, into *sample) error {
	filter := ns.filter(&positions.Bitmap{})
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
			if ns.by[route.Destination] != nil {
				into.waiting.weight += int64(route.Tally.Weight())
			}
		}
	}
	return nil
}
