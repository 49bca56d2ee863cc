package storage

import (
	"errors"
	"io/fs"

	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/state"
)

// openGuard opens d.Guard. Its journal is in the folder "state", which is made only once a site has taken many values.
func (d *Dir) openGuard() error {
	_, err := d.opts.FS.Stat(d.path("state"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	openLog := func() (*journal.Journal, error) {
		return journal.Open(journal.Options{
			FS:           d.opts.FS,
			Dir:          d.path("state"),
			ReadOnly:     d.opts.ReadOnly,
			SegmentBytes: d.Limits().segmentBytes(),
			OnSync:       d.opts.OnSync,
			OnError:      d.failed,
			OnDamage:     d.damaged,
		})
	}
	d.Guard, err = state.OpenGuard(d.Messages, openLog, err == nil)
	return err
}

// GuardLog returns the journal of d.Guard, or nil if it has none.
func (d *Dir) GuardLog() *journal.Journal {
	if d.Guard == nil {
		return nil
	}
	return d.Guard.Log()
}

func (d *Dir) guardBytes() int64 {
	if log := d.GuardLog(); log != nil {
		return log.Size()
	}
	return 0
}
