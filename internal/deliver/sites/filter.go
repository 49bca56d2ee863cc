package sites

import (
	"context"
	"fmt"
	"slices"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/queue"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/routing"
)

// Filtered returns the position up to which the site's queue holds only records that the site asks for. topics are the
// topics of the site's destination. Call Filter before reading beyond that position.
func (s *Site) Filtered(topics []string) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.ContainsFunc(topics, func(pattern string) bool { return !s.asked.wants(pattern) }) {
		return envelope.MaxPosition
	}
	return s.filterFrom().Position
}

// filterFrom returns the place in the journal from which the site's queue may still have topics that the site does not
// ask for. The caller holds s.mu.
func (s *Site) filterFrom() journal.Place {
	if resends := s.ledger.Resends(); resends != s.resends {
		s.resends = resends
		s.filtered = queue.Cursor{}
	}
	if cursor := s.queue.Cursor(); s.filtered.Position < cursor.Position {
		return cursor.Place
	}
	return s.filtered.Place
}

// A filtering collects the records in a site's queue whose topics the site has not asked for.
type filtering struct {
	asked *request
	view  *queue.View
	doubt uint64

	dead     queue.Change    // the unwanted messages that are addressed to the site
	unwanted envelope.Runs   // the unwanted broadcasts
	tally    journal.Tally   // the count and bytes of the unwanted broadcasts
	sources  routing.Sources // identifies the unwanted broadcasts at the relays that sent them here
}

// Filter removes from the site's queue the records whose topics the site has not asked for. It stops early if one
// commit cannot hold them all. An unwanted broadcast is simply not sent to this site. An unwanted message that is
// addressed to the site becomes a dead letter.
//
// The site may already have received the records before the position doubt. Only the goroutine that moves the cursor
// may call Filter.
func (s *Site) Filter(ctx context.Context, doubt uint64) error {
	routes := s.queue.Routes()
	head := s.dir.Messages.Head()
	s.mu.Lock()
	f := filtering{asked: s.asked, doubt: doubt}
	from := s.filterFrom()
	s.mu.Unlock()
	f.view = s.queue.View(nil)

	end := routes.CursorAt(queue.Cursor{}, head)
	var unpacker envelope.Unpacker
	for e, err := range routes.Scan(ctx, from, head.Position) {
		if err != nil {
			return err
		}
		route := routes.Of(e)
		if route == nil {
			continue
		}
		envelopes, err := unpacker.Unpack(e.Body)
		if err != nil {
			return err
		}
		f.add(e, envelopes, route, e.Route(routes.Own))
		if f.dead.Bytes() >= s.dir.MoveBytes() || len(f.unwanted) >= queue.MaxRuns {
			end = queue.Cursor{Place: e.End()}
			break
		}
	}
	if err := s.ledger.Commit(ctx, &f.dead); err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.asked == f.asked { // If the site has changed its topics meanwhile, it may now want the broadcasts.
		s.ledger.PassUnwanted(f.unwanted, f.tally, f.sources)
		s.filtered = end
	}
	return nil
}

// add collects the queued records of one journal entry that the site does not ask for. route has all the site's records
// in the entry. own has only the records that are addressed to the site, and may be nil.
func (f *filtering) add(e *journal.Entry, envelopes []envelope.Envelope, route, own *journal.Route) {
	meta := routing.MetaOf(e)
	lineages := routing.LineagesOf(e)
	for i := range envelopes {
		m := &envelopes[i]
		position := e.Place.Position + uint64(i)
		switch {
		case !route.Has(i) || f.asked.wants(m.Topic) || f.view.State(position, meta) != queue.Queued:
		case own != nil && own.Has(i):
			cause := fmt.Sprintf("the site does not ask for %s: add that to its receive", m.Topic)
			f.dead.Park(position, m, lineages.At(i, false), queue.DeadLetter(api.Unrouted, cause))
			f.dead.InDoubt = f.dead.InDoubt || position < f.doubt
		default:
			f.unwanted = f.unwanted.Add(position, position+1)
			f.tally = f.tally.Plus(routing.Tally(m))
			f.sources.Add(lineages.Source(i))
		}
	}
}
