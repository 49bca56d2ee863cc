package dir

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/relay/relay/internal/base/vfs"
)

const (
	keepUnfinished = 30 * 24 * time.Hour // how long a try is kept after its newest part
	// keepFinished is how long the note of a finished try is kept. The note lets the sink recognise a part that is sent
	// again after a crash, even if another program has taken the file.
	keepFinished = 24 * time.Hour
	// keepOvertaken is how long a try is kept after its newest part, if a file of its name has arrived since.
	keepOvertaken = 24 * time.Hour

	tidyEvery = time.Hour
	tidyRetry = 10 * time.Second
)

// triesIn reads the tries in one file's folder.
func triesIn(fsys vfs.FS, folder string) (tries []*try, err error) {
	entries, err := fsys.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	previous := ""
	for _, entry := range entries {
		name, _, _ := strings.Cut(entry.Name(), ".")
		if name == previous {
			continue
		}
		previous = name
		t, err := loadTry(fsys, filepath.Join(folder, name))
		if err != nil {
			return nil, err
		}
		// A crash can leave data that has no note.
		if info, err := entry.Info(); err == nil && t.Updated.IsZero() {
			t.Updated = info.ModTime()
		}
		tries = append(tries, t)
	}
	return tries, nil
}

// clearEarlierTries frees the earlier tries of a file that has arrived, and has their dead letters discarded.
//
// Only a try that has failed is freed at once. An unfinished try may belong to a second file that is being sent under
// the same name, so it is only marked as overtaken. A try that is whole, but was refused its name, is kept for a
// replay.
func (w *writer) clearEarlierTries(a arrival) error {
	tries, err := triesIn(w.fs, w.folder.Path(triesOf(a.Origin, a.File)))
	for _, t := range tries {
		switch {
		case t.Obsolete:
			continue
		case t.Failure != "":
			t.Obsolete = true
			t.Have = nil
		case t.LastID == "" && t.Updated.Before(a.began) && !t.Overtaken:
			t.Overtaken = true
		default:
			continue
		}
		if err := t.saveNote(); err != nil {
			return err
		}
		w.sink.progress.set(t)
		if !t.Obsolete {
			continue
		}
		_ = w.fs.Remove(t.dataPath()) // If this fails, the data goes when the note does.
		select {
		case w.sink.untidy <- struct{}{}:
		default:
		}
	}
	return err
}

// keepTidy calls tidy until ctx ends: at once, every hour, and whenever a try has become obsolete.
func (s *Sink) keepTidy(ctx context.Context) {
	for ctx.Err() == nil {
		wait := tidyEvery
		if s.tidy(ctx) != nil {
			wait = tidyRetry
		}
		select {
		case <-ctx.Done():
		case <-s.untidy:
		case <-time.After(wait):
		}
	}
}

// tidy removes the tries that are obsolete or too old, and loads the progress of the others.
func (s *Sink) tidy(ctx context.Context) error {
	root := filepath.Join(s.opts.Path, hidden)
	if info, err := s.opts.FS.Lstat(root); err != nil || !info.IsDir() {
		return nil // No part has come yet. If the folder is at fault, Send reports that.
	}
	entries, err := s.opts.FS.ReadDir(root)
	for _, entry := range entries {
		if entry.IsDir() && ctx.Err() == nil {
			err = errors.Join(err, s.tidyFile(ctx, filepath.Join(root, entry.Name())))
		}
	}
	return err
}

// tidyFile tidies the folder that holds the tries of one file.
func (s *Sink) tidyFile(ctx context.Context, folder string) error {
	// Discard the dead letters before taking the lock, because a discard may wait for Send to return.
	tries, err := triesIn(s.opts.FS, folder)
	if err != nil {
		return err
	}
	discarded := map[string]bool{}
	for _, t := range tries {
		if t.Obsolete && t.Transfer != "" {
			if err := s.opts.DiscardDead(ctx, Letters{t.Origin, t.Topic, t.Transfer, t.LastID}); err != nil {
				return err
			}
		}
		discarded[t.path] = t.Obsolete
	}

	s.writing.Lock()
	defer s.writing.Unlock()
	lock, err := s.lock()
	if err != nil {
		return err
	}
	defer lock.Close()
	tries, err = triesIn(s.opts.FS, folder)
	for _, t := range tries {
		if t.Obsolete && discarded[t.path] || time.Since(t.Updated) >= t.keptFor() {
			s.remove(t)
		} else {
			s.progress.set(t)
		}
	}
	_ = s.opts.FS.Remove(folder) // This fails unless the folder is empty.
	return err
}

// keptFor returns how long a try is kept after its newest part.
func (t *try) keptFor() time.Duration {
	switch {
	case t.Placed != "":
		return keepFinished
	case t.Overtaken:
		return keepOvertaken
	}
	return keepUnfinished
}

// remove deletes a try's files. A file that stays is tried again at the next call of tidy.
func (s *Sink) remove(t *try) {
	for _, path := range []string{t.notePath(), t.notePath() + vfs.TempSuffix, t.dataPath()} {
		_ = s.opts.FS.Remove(path)
	}
	s.progress.forget(t)
}
