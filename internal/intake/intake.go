// Package intake takes messages in, from producers and from the link, and returns once they are
// synced. It runs on its callers' goroutines, never on the event loop.
package intake

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/dustin/go-humanize"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/group"
	"github.com/relay/relay/internal/journal"
	"github.com/relay/relay/internal/routing"
	"github.com/relay/relay/internal/storage"
	"github.com/relay/relay/transport"
)

// An Intake writes to one data directory. It is safe for concurrent use.
type Intake struct {
	dir     *storage.Dir
	id      string
	singles *group.Queue[*envelope.Envelope]
	lanes   sync.Map // lane → *sync.Mutex
	own     sync.Map // the lanes on which this node sends

	table     atomic.Pointer[routing.Table]
	rerouting sync.RWMutex // read-held from the last look at the table until the commit is over
}

// New returns an intake that answers on the link under an id. Call Reroute before anything else.
func New(dir *storage.Dir, id string) *Intake {
	in := &Intake{dir: dir, id: id}
	in.singles = group.New(in.acceptTogether)
	in.table.Store(&routing.Table{})
	return in
}

// Table returns the routing table in force.
func (in *Intake) Table() routing.Table { return *in.table.Load() }

// Reroute puts a table in force if check, which runs while no message is being stored, allows it.
func (in *Intake) Reroute(table routing.Table, check func() error) error {
	in.rerouting.Lock()
	defer in.rerouting.Unlock()
	err := check()
	if err == nil {
		in.table.Store(&table)
	}
	return err
}

// Routes reports whether any destination takes a topic.
func (in *Intake) Routes(topic string) bool { return in.Table().Takes(topic) }

// Accept stores one message. Concurrent calls share a block as well as an fsync.
func (in *Intake) Accept(e *envelope.Envelope) error {
	table := in.Table()
	for i := range table {
		if rule := &table[i]; rule.MaxPending > 0 && rule.Takes(e.Topic) {
			if err := checkBacklog(rule, routing.Tally(e).Bytes); err != nil {
				return err
			}
		}
	}
	if len(e.Data) >= envelope.BlockBytes/8 { // worth its own core, and its own refusal
		s := in.stage()
		return errors.Join(s.Add([]envelope.Envelope{*e}), s.Commit())
	}
	return in.singles.Do(e)
}

func (in *Intake) acceptTogether(group []*envelope.Envelope) error {
	envelopes := make([]envelope.Envelope, len(group))
	for i, e := range group {
		envelopes[i] = *e
	}
	in.rerouting.RLock()
	defer in.rerouting.RUnlock()
	err := in.dir.Admit(journal.Commit{Entries: in.Table().Pack(nil, envelopes)})
	if err != nil { // even if too large: that is the group's fault, and no one message's
		return fmt.Errorf("%w: %w", transport.ErrUnavailable, err)
	}
	return nil
}

// Begin starts a batch, of which nothing is stored unless all is.
func (in *Intake) Begin() transport.Staging { return in.stage() }

type staging struct {
	in      *Intake
	table   *routing.Table
	entries []journal.Entry
	notes   journal.Notes
}

func (in *Intake) stage() *staging { return &staging{in: in, table: in.table.Load()} }

func (s *staging) Add(envelopes []envelope.Envelope) error {
	s.entries = s.table.Pack(s.entries, envelopes)
	return nil
}

func (s *staging) Commit() error {
	s.in.rerouting.RLock()
	defer s.in.rerouting.RUnlock()
	if err := s.reroute(); err != nil {
		return err
	}
	if err := s.checkBacklogs(); err != nil {
		return err
	}
	switch err := s.in.dir.Admit(journal.Commit{Entries: s.entries, Notes: s.notes}); {
	case errors.Is(err, storage.ErrTooLarge):
		return fmt.Errorf("%w: %w", transport.ErrTooLarge, err)
	case err != nil:
		return fmt.Errorf("%w: %w", transport.ErrUnavailable, err)
	}
	return nil
}

// reroute routes the entries again if the table changed while they were gathered.
func (s *staging) reroute() error {
	if s.table == s.in.table.Load() {
		return nil
	}
	s.table = s.in.table.Load()
	for i, e := range s.entries {
		envelopes, err := envelope.Block(e.Body).Unpack(nil)
		if err != nil {
			return err
		}
		s.entries[i] = s.table.Entry(e.Body, envelopes)
	}
	return nil
}

func (s *staging) checkBacklogs() error {
	for _, rule := range *s.table {
		var adding journal.Tally
		for i := 0; rule.MaxPending > 0 && i < len(s.entries); i++ {
			if route := s.entries[i].Route(rule.Destination); route != nil {
				adding = adding.Plus(route.Tally)
			}
		}
		if adding.Count > 0 {
			if err := checkBacklog(&rule, adding.Bytes); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkBacklog lets anything into an empty backlog, since no wait would make more room.
func checkBacklog(rule *routing.Rule, adding uint64) error {
	if pending := rule.Pending(); pending > 0 && pending+adding > rule.MaxPending {
		return fmt.Errorf("%w: destination %q has %s pending, and its max_pending_bytes is %s",
			transport.ErrUnavailable, rule.Destination, humanize.IBytes(pending), humanize.IBytes(rule.MaxPending))
	}
	return nil
}
