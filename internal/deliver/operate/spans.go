package operate

import (
	"context"
	"maps"
	"sync"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// spans caches the lowest and highest home in each segment (file) of a journal. A record's home is the position at
// which it was first stored. The cache is for entries that are not stored in the order of their homes. With it, a
// search reads only the segments that can have results for the requested page.
type spans struct {
	mu    sync.Mutex
	known map[uint64]span // the range of homes in each of the journal's files, by the file's number
}

type span struct {
	end             uint64 // where the segment ended when its range of homes was computed
	lowest, highest routing.Location
}

// visit calls visit for each journal entry that may have results for the page p. It reads only the segments (files) for
// which relevant returns true.
//
// A page covers a range of homes, the positions at which records were first stored. homes must return an entry's lowest
// and highest home, with lowest above highest if the entry has none. If id is not empty, most entries without that
// message id are skipped.
func (ss *spans) visit(
	ctx context.Context,
	j *journal.Journal,
	id string,
	relevant func(journal.Segment) bool,
	homes func(*journal.Entry) (lowest, highest routing.Location),
	p *page,
	visit func(*journal.Entry) error,
) error {
	segments := j.Segments()
	for _, s := range segments {
		ss.mu.Lock()
		known, ok := ss.known[s.Number()]
		ss.mu.Unlock()
		if !relevant(s) || (ok && known.end == s.End && !p.overlaps(known.lowest, known.highest)) {
			continue
		}

		found := span{end: s.End, lowest: routing.MaxLocation}
		for e, err := range scan(ctx, j, id, s.First, s.End) {
			if err != nil {
				return err
			}
			lowest, highest := homes(e)
			found.lowest = min(found.lowest, lowest)
			found.highest = max(found.highest, highest)
			if lowest <= highest && p.overlaps(lowest, highest) {
				if err := visit(e); err != nil {
					return err
				}
			}
		}
		if id == "" {
			ss.remember(s.Number(), found, segments[0].Number())
		}
	}
	return nil
}

func (ss *spans) remember(segment uint64, found span, oldest uint64) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.known == nil {
		ss.known = map[uint64]span{}
	}
	maps.DeleteFunc(ss.known, func(number uint64, _ span) bool { return number < oldest })
	ss.known[segment] = found
}
