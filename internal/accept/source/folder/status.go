package folder

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/api"
)

// Status describes the source. It is safe for concurrent use.
func (r *Runner) Status() api.Source {
	r.status.mu.Lock()
	s := r.status.current
	r.status.mu.Unlock()
	s.Name = r.opts.Name
	s.Kind = "dir"
	s.Target = r.opts.Path
	s.Accepted = r.opts.Accepted()
	return s
}

// Transfers describes the first files of the folder: those that are stuck, then those that are on their way, and then
// those that wait. It is safe for concurrent use.
func (r *Runner) Transfers() []api.Transfer {
	r.status.mu.Lock()
	defer r.status.mu.Unlock()
	return r.status.transfers
}

// status holds what a Runner last reported, and logs each change.
type status struct {
	name string
	log  *slog.Logger

	mu        sync.Mutex
	current   api.Source
	transfers []api.Transfer // never modified, only replaced
}

func (s *status) set(next api.Source, transfers []api.Transfer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch before := s.current; {
	case before.State == next.State && (before.Cause == "") == (next.Cause == ""):
	case next.Cause != "":
		s.log.Warn("source is held up", "source", s.name, "cause", next.Cause)
	default:
		s.log.Info("source is ready", "source", s.name)
	}
	s.current = next
	s.transfers = transfers
}

// failed records why the folder is not being read. Only the Runner's goroutine changes s.current, so it reads that
// field with no lock.
func (s *status) failed(err error) {
	next := api.Source{
		State:    "standby",
		Cause:    "another relay is reading the folder",
		NextStep: "this relay takes over when that one stops",
	}
	if !errors.Is(err, source.ErrStandby) {
		next = api.Source{State: "backoff", Failures: s.current.Failures + 1, LastError: err.Error()}
		next.Cause = "cannot take files: " + next.LastError
		next.NextStep = "the files stay in the folder, and relay keeps trying; it does not make a missing folder"
	}
	s.set(next, nil)
}

// transferStates are the states of transfers, in the order in which status lists them.
var transferStates = []string{api.TransferStuck, api.TransferSending, api.TransferSent, api.TransferWaiting}

func stateOf(f *file) string {
	switch {
	case f.stage == pausing || f.stage == retrying || f.stage == stuck || f.stage == leaving:
		return api.TransferStuck
	case f.try.parts == 0:
		return api.TransferWaiting
	case f.stage == sent && f.try.taken >= f.size:
		return api.TransferSent
	}
	return api.TransferSending
}

func (s *session) describe() (api.Source, []api.Transfer) {
	d := api.Source{State: "ready", Unsettled: uint64(len(s.files))}
	transfers := s.unlistedFolders()
	d.Stuck = len(transfers)
	first := map[string][]*file{} // the oldest files in each state
	for _, f := range s.files {
		state := stateOf(f)
		if state == api.TransferStuck {
			d.Stuck++
		}
		if i, _ := slices.BinarySearchFunc(first[state], f, oldestFirst); i < api.MaxTransfers {
			files := slices.Insert(first[state], i, f)
			first[state] = files[:min(len(files), api.MaxTransfers)]
		}
	}
	for _, state := range transferStates {
		for _, f := range first[state] {
			t := api.Transfer{
				File:      f.name,
				State:     state,
				Cause:     f.cause,
				Bytes:     f.size,
				DoneBytes: min(f.try.taken, f.size),
			}
			transfers = append(transfers, t)
		}
	}
	transfers = transfers[:min(len(transfers), api.MaxTransfers)]
	for i := range transfers {
		transfers[i].Source = s.opts.Name
		transfers[i].File = strings.ToValidUTF8(transfers[i].File, "\uFFFD")
	}

	switch {
	case s.noRoom != nil:
		d.State = "waiting"
		d.Cause = s.noRoom.Error()
		d.NextStep = "the files stay in the folder until there is room"
	case d.Stuck > 0:
		d.Cause = fmt.Sprintf("%q is stuck: %s", transfers[0].File, transfers[0].Cause)
		d.NextStep = "it stays in the folder, and other files go on"
	}
	return d, transfers
}

// unlistedFolders returns a stuck transfer for each subfolder that cannot be listed.
func (s *session) unlistedFolders() (transfers []api.Transfer) {
	for name, folder := range s.scanner.folders {
		if folder.failure != nil {
			cause := fmt.Sprintf("it cannot be listed, and relay keeps trying: %v", folder.failure)
			transfers = append(transfers, api.Transfer{File: name + "/", State: api.TransferStuck, Cause: cause})
		}
	}
	slices.SortFunc(transfers, func(a, b api.Transfer) int { return strings.Compare(a.File, b.File) })
	return transfers
}
