package source

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/relay/relay/internal/api"
)

// Status describes the source. It is safe for concurrent use.
func (r *Runner) Status() api.Source {
	r.status.mu.Lock()
	s := r.status.describe()
	r.status.mu.Unlock()
	s.Cause = cmp.Or(s.Cause, r.opts.Source.Warning())
	s.Kind = r.opts.Kind
	s.Target = r.opts.Target
	s.Accepted = r.opts.Accepted()
	s.Unsettled = r.book.Len()
	return s
}

// status collects what a Runner's two goroutines last reported, and logs each change.
type status struct {
	name string
	log  *slog.Logger

	mu             sync.Mutex
	read, deletion failure
	standby        bool
	noRoom         error // why some items wait for room, or nil
	oversized      int   // how many items are too large to store
	firstOversized int64 // the lowest Seq of those items
}

// A failure is the last error of some work, and how many tries in a row have failed.
type failure struct {
	err   error
	count int
}

// after returns the failure that follows a try with the result err.
func (f failure) after(err error) failure {
	if err == nil {
		return failure{}
	}
	return failure{err, f.count + 1}
}

// reading records that the source was read. noRoom says why some items wait for room, and oversized has the items that
// are too large to store, by Seq.
func (s *status) reading(noRoom error, oversized map[int64]uint64) {
	s.change(func() {
		s.read = failure{}
		s.standby = false
		s.noRoom = noRoom
		s.oversized = len(oversized)
		if len(oversized) > 0 {
			s.firstOversized = slices.Min(slices.Collect(maps.Keys(oversized)))
		}
	})
}

// notReading records why the source cannot be read.
func (s *status) notReading(err error) {
	s.change(func() {
		s.standby = errors.Is(err, ErrStandby)
		if s.standby {
			err = nil
		}
		s.read = s.read.after(err)
		s.noRoom = nil
		s.oversized = 0
	})
}

// deleting records the result of a try to delete items.
func (s *status) deleting(err error) {
	s.change(func() { s.deletion = s.deletion.after(err) })
}

func (s *status) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.describe()
	edit()
	switch after := s.describe(); {
	case before.State == after.State && (before.Cause == "") == (after.Cause == ""):
	case after.State == "standby":
		s.log.Info("source is on standby", "source", s.name, "cause", after.Cause)
	case after.Cause != "":
		s.log.Warn("source is held up", "source", s.name, "cause", after.Cause)
	default:
		s.log.Info("source is ready", "source", s.name)
	}
}

// describe returns the source's state, and its cause. The caller holds s.mu.
func (s *status) describe() api.Source {
	d := api.Source{Name: s.name, State: "ready", Oversized: s.oversized}
	if err := cmp.Or(s.read.err, s.deletion.err); err != nil {
		d.State = "backoff"
		d.Failures = max(s.read.count, s.deletion.count)
		d.LastError = err.Error()
	}

	switch {
	case s.read.err != nil:
		d.Cause = "cannot take rows: " + d.LastError
		d.NextStep = "the rows stay in the table, and relay keeps trying"
	case s.deletion.err != nil:
		d.Cause = "cannot delete the rows of settled messages: " + d.LastError
		d.NextStep = "relay keeps trying; until it succeeds, a relay that takes over sends those rows again"
	case s.standby:
		d.State = "standby"
		d.Cause = "another relay is reading the table"
		d.NextStep = "this relay takes over when that one stops"
	case s.noRoom != nil:
		d.State = "waiting"
		d.Cause = s.noRoom.Error()
		d.NextStep = "the rows stay in the table until there is room"
	case s.oversized > 0:
		d.Cause = fmt.Sprintf("the row with seq %d is too large to store, even as a dead letter", s.firstOversized)
		d.NextStep = "it stays in the table, and other rows go on; delete it, or replace it with a smaller one"
	}
	return d
}
