package dir

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/relay/relay/internal/api"
)

// progress remembers the unfinished tries that have had a part most lately, for status.
type progress struct {
	mu    sync.Mutex
	tries map[string]progressOfTry // by try.path
}

type progressOfTry struct {
	api.Transfer
	path    string
	updated time.Time
}

func newestFirst(a, b progressOfTry) int {
	if order := b.updated.Compare(a.updated); order != 0 {
		return order
	}
	return strings.Compare(a.File, b.File)
}

func (p *progress) set(t *try) {
	if t.Placed != "" || t.Obsolete || t.Overtaken || t.Transfer == "" {
		p.forget(t)
		return
	}
	transfer := api.Transfer{
		Origin:    strings.Clone(t.Origin),
		File:      strings.Clone(t.File),
		State:     api.TransferReceiving,
		Bytes:     t.Size,
		DoneBytes: t.Have.bytes(),
	}
	if t.Failure != "" {
		transfer.State = api.TransferStuck
		transfer.Cause = t.Failure + "; a folder source sends the file again by itself"
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tries == nil {
		p.tries = map[string]progressOfTry{}
	}
	p.tries[t.path] = progressOfTry{transfer, t.path, t.Updated}
	if len(p.tries) > api.MaxTransfers {
		oldest := slices.MaxFunc(slices.Collect(maps.Values(p.tries)), newestFirst)
		delete(p.tries, oldest.path)
	}
}

func (p *progress) forget(t *try) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.tries, t.path)
}

// Transfers describes the files that have partly arrived, beginning with the file that has had a part most lately. It
// is safe for concurrent use.
func (s *Sink) Transfers() (transfers []api.Transfer) {
	s.progress.mu.Lock()
	defer s.progress.mu.Unlock()
	for _, t := range slices.SortedFunc(maps.Values(s.progress.tries), newestFirst) {
		transfers = append(transfers, t.Transfer)
	}
	return transfers
}
