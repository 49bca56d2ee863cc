package operate

import (
	"context"
	"maps"
	"sync"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// spans caches each segment's lowest and highest home, for a journal whose entries are not in the
// order of homes. A page then reads only the segments that can add to it.
type spans struct {
	mu    sync.Mutex
	known map[uint64]span // by segment
}

type span struct {
	end             uint64 // the segment's, when it was read
	lowest, highest routing.Location
}

// visit shows the entries of the relevant segments whose homes could be on a page. An entry whose
// lowest home is above its highest has none. Given an id, it shows only those that may hold it.
func (ss *spans) visit(ctx context.Context, j *journal.Journal, id string, relevant func(journal.Segment) bool,
	homes func(*journal.Entry) (lowest, highest routing.Location), p *page, visit func(*journal.Entry) error,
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
