package dir

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/place"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/sink"
)

// A writer stores the messages of one batch. It holds the folder's lock until it is closed.
type writer struct {
	sink   *Sink
	fs     vfs.FS
	folder *place.Folder
	lock   vfs.File

	tries    map[string]*try // the tries that the batch has parts of, by try.path
	arrivals []arrival
}

// An arrival is a file that the batch has finished.
type arrival struct {
	Finished
	last  *envelope.Record
	began time.Time // when the file's first part came
}

func (s *Sink) newWriter() (*writer, error) {
	folder, err := place.Open(s.opts.FS, s.opts.Path)
	if err != nil {
		return nil, err
	}
	if err := folder.Mkdir(hidden); err != nil {
		return nil, err
	}
	lock, err := s.lock()
	return &writer{sink: s, fs: s.opts.FS, folder: folder, lock: lock, tries: map[string]*try{}}, err
}

func (w *writer) close() {
	for _, t := range w.tries {
		t.close()
	}
	_ = w.lock.Close()
}

// write stores one message. The message may be acknowledged only after commit.
func (w *writer) write(ctx context.Context, e *envelope.Record) error {
	part, name, err := partOf(&e.Envelope)
	switch {
	case err != nil:
		return err
	case part.Transfer == "":
		return w.writeWhole(ctx, e, part, name)
	}
	return w.writePart(ctx, e, part, name)
}

// writeWhole stores a message that is a whole file.
func (w *writer) writeWhole(ctx context.Context, e *envelope.Record, part envelope.Part, name string) error {
	sum := sha256.Sum256(e.Data)
	size := int64(len(e.Data))
	chosen, present, err := w.choose(ctx, name, size, sum[:])
	if err == nil && !present {
		err = w.createWhole(chosen, e.Data)
	}
	if err == nil {
		file := Finished{e.Origin, part.File, chosen, size, hex.EncodeToString(sum[:])}
		w.arrivals = append(w.arrivals, arrival{file, e, time.Now()})
	}
	return err
}

func (w *writer) createWhole(name string, data []byte) error {
	temp := w.folder.Path(hidden + "/whole")
	// A power cut during a rename can leave the file under both names, so never write to a file that is there.
	_ = w.fs.Remove(temp)
	if err := w.checkRoom(int64(len(data))); err != nil {
		return err
	}
	file, err := w.fs.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return w.move(temp, name)
}

// writePart stores one part of a file. If it is the last part, writePart finishes the file.
func (w *writer) writePart(ctx context.Context, e *envelope.Record, part envelope.Part, name string) error {
	t, err := w.tryOf(e, part)
	if err != nil {
		return err
	}
	// An operator's replay of a finished file writes the file again.
	if t.Placed != "" && e.Replay && part.Offset == 0 {
		t.reset()
	}
	if t.Placed == "" {
		if err := w.add(t, part, e.Data); err != nil {
			return err
		}
	}
	if !part.Last() {
		return nil
	}

	sum := hex.EncodeToString(part.SHA256)
	if t.Placed != "" && t.SHA256 != sum {
		t.reset()
		t.LastID = e.ID
		return t.fail("another file has arrived under the same file-transfer")
	}
	if t.Placed == "" {
		t.LastID = e.ID
		t.SHA256 = sum
		if err := w.finish(ctx, t, part, name); err != nil {
			return err
		}
	}
	file := Finished{e.Origin, part.File, t.Placed, part.Size, sum}
	w.arrivals = append(w.arrivals, arrival{file, e, t.Began})
	return nil
}

// tryOf returns the try to which a part belongs.
func (w *writer) tryOf(e *envelope.Record, part envelope.Part) (*try, error) {
	folder := triesOf(e.Origin, part.File)
	path := w.folder.Path(folder + "/" + shortHash(part.Transfer))
	if t := w.tries[path]; t != nil {
		return t, nil
	}
	if err := w.folder.Mkdir(folder); err != nil {
		return nil, err
	}
	t, err := openTry(w.fs, path)
	if err != nil {
		return nil, err
	}
	t.Origin = e.Origin
	t.Topic = e.Topic
	t.File = part.File
	t.Transfer = part.Transfer
	w.tries[path] = t
	return t, nil
}

func (w *writer) add(t *try, part envelope.Part, data []byte) error {
	t.Size = max(t.Size, part.Size)
	if t.Have.covers(part.Offset, part.Offset+int64(len(data))) {
		return nil
	}
	if len(t.Have) >= maxSpans && !t.Have.touches(part.Offset) {
		return &sink.Rejection{Reason: api.Incomplete, Err: fmt.Errorf("%q has over %d gaps", t.File, maxSpans)}
	}
	if err := w.checkRoom(int64(len(data))); err != nil {
		return err
	}
	// Do not begin a file that would fill the disk, because no smaller file could then follow it.
	if len(t.Have) == 0 {
		if err := w.checkRoom(part.Size); err != nil {
			return t.fail("its %s would not fit: %v", humanize.IBytes(uint64(part.Size)), err)
		}
	}
	// On some filesystems, a gap in a file takes room. A part that lies too far out must not stop the other files.
	if gap := part.Offset - t.Have.end(); gap > 0 {
		if err := w.checkRoom(gap + int64(len(data))); err != nil {
			err = fmt.Errorf("the earlier parts of %q are missing, and would not fit: %w", t.File, err)
			return &sink.Rejection{Reason: api.Incomplete, Err: err}
		}
	}
	return t.write(part.Offset, data)
}

// checkRoom returns an error unless the folder's volume has room for more bytes.
func (w *writer) checkRoom(bytes int64) error {
	free, err := w.fs.Free(w.sink.opts.Path)
	if least := w.sink.opts.MinFree(); err == nil && free-least < bytes {
		return fmt.Errorf("the disk of %s is full: it has %s free, and storage.min_free is %s",
			w.sink.opts.Path, humanize.IBytes(uint64(free)), humanize.IBytes(uint64(least)))
	}
	return err
}

// finish checks a try whose last part has come, and moves its file to its name.
func (w *writer) finish(ctx context.Context, t *try, last envelope.Part, name string) error {
	if !t.Have.covers(0, last.Size) {
		return t.fail("%s of %s are missing",
			humanize.IBytes(uint64(max(last.Size-t.Have.bytes(), 1))), humanize.IBytes(uint64(last.Size)))
	}
	sum, err := t.sum(ctx)
	if err != nil {
		return err
	}
	if t.Have.end() != last.Size || !bytes.Equal(sum, last.SHA256) {
		t.reset()
		return t.fail("its parts do not have the size and the SHA-256 that the sender gave")
	}

	t.Failure = ""
	chosen, present, err := w.choose(ctx, name, last.Size, sum)
	if err != nil {
		return err
	}
	// Note the name before the move. After a crash, a try with a name and no data is known to be finished.
	t.Placed = chosen
	err = t.save()
	t.close()
	if err == nil && present {
		err = w.fs.Remove(t.dataPath())
	} else if err == nil {
		err = w.move(t.dataPath(), chosen)
	}
	if err != nil {
		t.Placed = ""
	}
	t.unsaved = err != nil
	return err
}

func (w *writer) choose(ctx context.Context, name string, size int64, sum []byte) (string, bool, error) {
	content := place.Content{Size: size, SHA256: func() ([]byte, error) { return sum, nil }}
	chosen, present, err := w.folder.Choose(ctx, name, content, w.sink.opts.Replace)
	return chosen, present, blameName(err)
}

func (w *writer) move(from, name string) error {
	w.folder.Share(from)
	return blameName(w.fs.Rename(from, w.folder.Path(name)))
}

// commit syncs everything that the writer has stored, and announces the finished files.
func (w *writer) commit() error {
	for _, t := range w.tries {
		if t.unsaved {
			if err := t.save(); err != nil {
				return err
			}
		}
		w.sink.progress.set(t)
	}
	if err := w.folder.Sync(); err != nil {
		return err
	}

	for _, a := range w.arrivals {
		if err := w.clearEarlierTries(a); err != nil {
			return err
		}
		if announce := w.sink.opts.Announce; announce != nil {
			if err := announce(a.last, a.Finished); err != nil {
				return fmt.Errorf("cannot announce %q: %w", a.Path, err)
			}
		}
	}
	return nil
}
