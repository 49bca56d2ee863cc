// Package verify reads a whole data directory and reports its damage. It changes
// nothing. It takes the directory's lock, so it refuses a directory whose node is
// running.
package verify

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/journal"
	"github.com/relay/relay/internal/store/storage"
)

// ErrNotDataDir is the error for a path that no node has used.
var ErrNotDataDir = errors.New("not a relay data directory")

// A Report lists the journals of a data directory, and the damage that was found in them.
type Report struct {
	Journals []Journal `json:"journals"`
	// Damage describes each range that can no longer be read. An incomplete write that
	// a crash left at the end of a journal is not damage: nothing in it was
	// acknowledged.
	Damage []string `json:"damage"`
}

// A Journal gives the name and the size of one journal, in a Report.
type Journal struct {
	Name     string `json:"name"`
	Segments int    `json:"segments"`
	Records  uint64 `json:"records"` // the readable records, delivered or not
	Bytes    int64  `json:"bytes"`
}

// Dir checks the data directory at path. Damage is listed in the report, and is not
// returned as an error.
func Dir(ctx context.Context, fsys vfs.FS, path string) (Report, error) {
	if err := checkLayout(fsys, path); err != nil {
		return Report{}, err
	}
	report := Report{Damage: []string{}}
	readOnly := &existingLock{FS: fsys}
	dir, err := storage.Open(storage.Options{
		FS:       readOnly,
		Path:     path,
		ReadOnly: true,
		Logger:   slog.New(slog.DiscardHandler),
		OnDamage: report.add,
	})
	if readOnly.busy {
		const advice = "stop it first, or see 'relay status' for the damage that it has met"
		return Report{}, fmt.Errorf("a relay is running on %s: %s", path, advice)
	}
	if err != nil {
		return Report{}, err
	}
	defer dir.Close()

	err = errors.Join(
		report.scan(ctx, "messages", dir.Messages, unpacker()),
		report.scan(ctx, "parked", dir.ParkedLog, nil),
		report.scan(ctx, "claims", dir.Claims, nil),
		report.scan(ctx, "history", dir.History, nil))
	if j := dir.Audit.Journal(); j != nil {
		err = errors.Join(err, report.scan(ctx, "audit", j, nil))
	}
	if log := dir.GuardLog(); log != nil {
		err = errors.Join(err, report.scan(ctx, "state", log, nil))
	}
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	return report, err
}

func (r *Report) add(d journal.Damage) {
	r.Damage = append(r.Damage, fmt.Sprintf("%s: %d bytes from offset %d", d.Segment, d.Bytes, d.Offset))
}

func checkLayout(fsys vfs.FS, path string) error {
	for _, dir := range []string{path, filepath.Join(path, "messages"), filepath.Join(path, "parked")} {
		info, err := fsys.Stat(dir)
		if errors.Is(err, fs.ErrNotExist) || (err == nil && !info.IsDir()) {
			return fmt.Errorf("%s is %w: there is no directory %s", path, ErrNotDataDir, dir)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// scan reads a whole journal, which verifies its checksums, and adds it to the report.
// Unless check is nil, it also calls check for each entry.
func (r *Report) scan(ctx context.Context, name string, j *journal.Journal, check func(*journal.Entry) error) error {
	found := Journal{Name: name, Segments: len(j.Segments()), Bytes: j.Size()}
	for e, err := range j.Scan(journal.Place{}, j.Head().Position) {
		if err := errors.Join(err, ctx.Err()); err != nil {
			return fmt.Errorf("reading the %s journal: %w", name, err)
		}
		if check != nil {
			if err := check(e); err != nil {
				r.Damage = append(r.Damage, fmt.Sprintf("%s, from record %d: %v", name, e.Place.Position, err))
				continue
			}
		}
		found.Records += uint64(e.Count)
	}
	r.Journals = append(r.Journals, found)
	return nil
}

// unpacker returns a function that checks an entry. The function fails if the entry's body cannot be unpacked, or does
// not hold exactly Entry.Count messages.
func unpacker() func(*journal.Entry) error {
	var envelopes []envelope.Envelope
	return func(e *journal.Entry) (err error) {
		envelopes, err = envelope.Block(e.Body).Unpack(envelopes[:0])
		if err == nil && len(envelopes) != e.Count {
			return fmt.Errorf("the block holds %d messages, not %d", len(envelopes), e.Count)
		}
		return err
	}
}

// An existingLock is a filesystem whose Lock does not create a missing lock file. If
// there is no lock file, no node is running.
type existingLock struct {
	vfs.FS
	busy bool // true if Lock failed because another process has the lock
}

func (l *existingLock) Lock(name string) (io.Closer, error) {
	if _, err := l.Stat(name); errors.Is(err, fs.ErrNotExist) {
		return io.NopCloser(nil), nil
	}
	lock, err := l.FS.Lock(name)
	l.busy = errors.Is(err, vfs.ErrLocked)
	return lock, err
}
