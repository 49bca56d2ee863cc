// Package file is the sink that appends each message to a file, as one line of JSON.
package file

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/sink"
)

// runBytes is the size at which a run ends. A run is a group of lines that are written together and share one fsync.
// Only the last run can be unsynced, so this size limits how much of the file's end a power cut can damage.
const runBytes = 4 << 20

// A Sink is a [sink.Batcher] that appends a JSON line for each message, exactly once. Every line contains its mark, so
// after a crash or a failed write the file itself says where to continue.
type Sink struct {
	fs   vfs.FS
	path string
	// turn is a lock on the file. It is a channel so that a wait for the lock can be cancelled. The channel is full
	// while a goroutine uses the file.
	turn   chan struct{}
	closed atomic.Bool

	// A goroutine may use the fields below only while it holds the lock f.turn.
	file   vfs.File
	opened fs.FileInfo
	size   int64         // the file's size after this sink's last write
	mark   envelope.Mark // the newest mark that is known to be synced
	// markIsNewest is set once the sink knows that its mark is the newest of its lane. No file, current or rotated,
	// then has a newer mark.
	markIsNewest bool
	buffer       []byte
}

// New returns a sink that appends to path. The first Send makes the file and its directory.
func New(fsys vfs.FS, path string) *Sink {
	return &Sink{fs: fsys, path: path, turn: make(chan struct{}, 1)}
}

// Traits tells delivery that this sink is a local file, which keeps a mark and takes batches of the usual size.
func (*Sink) Traits() sink.Traits {
	return sink.Traits{Kind: "file", KeepsMark: true, BatchBytes: sink.BatchBytes, BatchCount: sink.BatchCount}
}

// Check always returns nil, because only a write shows whether the file can be written.
func (*Sink) Check(context.Context) error { return nil }

// Send appends the batch's records, if the batch continues from the mark in the file (see envelope.Batch.Follows). It
// returns once the records are synced.
func (f *Sink) Send(ctx context.Context, b *envelope.Batch) (envelope.Ack, error) {
	select {
	case f.turn <- struct{}{}:
	case <-ctx.Done():
		return envelope.Ack{}, fmt.Errorf("waiting to write %s: %w", f.path, context.Cause(ctx))
	}

	f.setLocked(true)
	ack, err := f.send(b)
	f.setLocked(false)
	if err != nil {
		f.markIsNewest = false
	}

	<-f.turn
	if f.closed.Load() {
		_ = f.Close() // Close was called during the send, and could not close the file
	}
	return ack, err
}

// setLocked locks or unlocks the file. The lock keeps out other relay processes. Such a process would mistake an
// unfinished write for damage from a crash.
func (f *Sink) setLocked(locked bool) {
	if f.file != nil {
		f.file.SetLocked(locked)
	}
}

// Close closes the file. It does not wait for a Send, which may be hung.
func (f *Sink) Close() error {
	f.closed.Store(true)
	select {
	case f.turn <- struct{}{}:
		defer func() { <-f.turn }()
		return f.closeFile()
	default:
		return nil
	}
}

func (f *Sink) closeFile() error {
	file := f.file
	f.file = nil
	if file == nil {
		return nil
	}
	return file.Close()
}

func (f *Sink) send(b *envelope.Batch) (envelope.Ack, error) {
	if f.closed.Load() {
		return envelope.Ack{}, fmt.Errorf("write %s: %w", f.path, fs.ErrClosed)
	}
	if f.mark.Lane != b.To.Lane {
		f.mark = envelope.Mark{Lane: b.To.Lane}
		f.markIsNewest = false
	}
	if !f.markIsNewest || !f.undisturbed() {
		if err := f.reopen(); err != nil {
			return envelope.Ack{}, err
		}
	}

	var ack envelope.Ack
	if f.mark.Position > 0 {
		ack.Previous = f.mark
	}
	if b.Empty() || !b.Follows(ack.Receiver, ack.Previous) {
		return ack, nil
	}

	for records := b.Records; len(records) > 0; {
		n, err := f.writeRun(records)
		if err != nil {
			return envelope.Ack{}, err
		}
		records = records[n:]
	}
	f.mark = b.To
	ack.Taken = true
	return ack, nil
}

// writeRun writes one run: a group of lines that share one fsync. The run ends at about runBytes bytes, or after the
// last record. writeRun returns how many records it wrote.
func (f *Sink) writeRun(records []envelope.Record) (n int, err error) {
	lines := f.buffer
	for ; n < len(records) && len(lines) < runBytes; n++ {
		lines = appendMarkedLine(lines, &records[n], n == 0)
	}
	f.buffer = sink.ResetBuffer(lines)
	f.size += int64(len(lines))
	if _, err := f.file.Write(lines); err != nil {
		return 0, err
	}
	return n, f.file.Sync()
}

// undisturbed reports whether the path still leads to the open file, and nobody else has changed the file's size.
func (f *Sink) undisturbed() bool {
	info, err := f.fs.Stat(f.path)
	return err == nil && f.fs.SameFile(info, f.opened) && info.Size() == f.size
}

// reopen opens the file that is now at the sink's path, which may be a new file after log rotation. It repairs any
// damage at the file's end, and brings the sink's mark up to date.
func (f *Sink) reopen() error {
	_ = f.closeFile() // an error in closing loses nothing: every acknowledged line is already synced
	if err := f.open(); err != nil {
		return err
	}
	t, err := readTail(f.fs, f.path, f.mark.Lane)
	if err == nil {
		f.size, err = f.adopt(t)
	}
	if err == nil && !f.markIsNewest && t.mark.Position == 0 {
		err = f.adoptRotated()
	}
	if err == nil {
		err = f.fs.SyncDir(filepath.Dir(f.path))
	}
	f.markIsNewest = err == nil
	return err
}

func (f *Sink) open() error {
	info, err := f.fs.Stat(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	} else if err == nil && !info.Mode().IsRegular() { // opening a named pipe can hang, so check the type first
		err = fmt.Errorf("%s is not a regular file: name one, or use the stdout sink for a pipe or a terminal", f.path)
	}
	if err == nil {
		err = vfs.MkdirAll(f.fs, filepath.Dir(f.path))
	}
	if err == nil {
		f.file, err = f.fs.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE)
	}
	if err == nil {
		f.setLocked(true)
		f.opened, err = f.file.Stat()
	}
	return err
}

// adopt repairs the end of the file that t describes. If that file's mark is newer than the sink's mark, the sink takes
// the file's mark. adopt returns the file's new size.
func (f *Sink) adopt(t *tail) (int64, error) {
	size, err := t.repair(f.fs)
	if err == nil && t.mark.Position > f.mark.Position {
		f.mark = t.mark
	}
	return size, err
}
