package folder

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/relay/relay/internal/base/place"
	"github.com/relay/relay/internal/base/vfs"
)

// asidePrefix begins the hidden name that a file has for a moment, before it leaves the folder.
const asidePrefix = ".relay-leaving."

// letGo removes a delivered file from the folder, unless the file has changed.
func (s *session) letGo(ctx context.Context, f *file) {
	err := s.remove(ctx, f)
	if err != nil && !errors.Is(err, errChanged) {
		const format = "it is delivered, but cannot be removed, and relay keeps trying: %v"
		s.setUntil(f, leaving, readRetry, fmt.Sprintf(format, err))
		return
	}
	s.forget(f)
	s.examine(f.name)
}

// remove deletes a file, or moves it to the folder Options.Done. It returns errChanged if the file is no longer the one
// that was read.
//
// A program may rename a new file to the same name at any moment, even between a check and a deletion. So remove first
// moves the file aside, and then checks what it has moved.
func (s *session) remove(ctx context.Context, f *file) error {
	fsys := s.opts.FS
	read, err := fsys.Lstat(s.path(f.name))
	if errors.Is(err, fs.ErrNotExist) || err == nil && versionOf(read) != f.version {
		return errChanged
	}
	if err != nil {
		return err
	}
	finish := fsys.Remove
	if s.opts.Done != "" {
		finish, err = s.planMove(ctx, s.path(f.name), s.opts.Done, f.name)
		if err != nil {
			return err
		}
	}

	aside := path.Join(path.Dir(f.name), asidePrefix+path.Base(f.name))
	err = fsys.Rename(s.path(f.name), s.path(aside))
	if errors.Is(err, syscall.ENAMETOOLONG) {
		return finish(s.path(f.name))
	}
	if err != nil {
		return err
	}
	moved, err := fsys.Lstat(s.path(aside))
	if err == nil && (!fsys.SameFile(read, moved) || moved.Size() != f.size || !moved.ModTime().Equal(read.ModTime())) {
		err = errChanged
	}
	if err == nil {
		err = finish(s.path(aside))
	}
	if err != nil && s.putBack(aside) == nil && !errors.Is(err, errChanged) {
		s.adoptRenamed(f, read)
	}
	return err
}

// adoptRenamed keeps a delivered file from being sent again, after its renaming has changed its version.
func (s *session) adoptRenamed(f *file, read fs.FileInfo) {
	now, err := s.opts.FS.Lstat(s.path(f.name))
	if err == nil && s.opts.FS.SameFile(read, now) {
		s.endTry(f)
		f.changed = vfs.Changed(now)
	}
}

// putBack gives a file that was moved aside its name again. If a newer file has that name, both are kept.
func (s *session) putBack(aside string) error {
	name := path.Join(path.Dir(aside), strings.TrimPrefix(path.Base(aside), asidePrefix))
	move, err := s.planMove(context.Background(), s.path(aside), s.opts.Path, name)
	if err != nil {
		return err
	}
	return move(s.path(aside))
}

// planMove chooses a free name beneath the folder root for the file at a path. It returns the function that makes the
// move. If root is on another volume, that function copies the file, and syncs the copy before it deletes the original.
func (s *session) planMove(ctx context.Context, file, root, name string) (func(from string) error, error) {
	fsys := s.opts.FS
	folder, err := place.Open(fsys, root)
	if err != nil {
		return nil, err
	}
	info, err := fsys.Lstat(file)
	if err != nil {
		return nil, err
	}
	content := place.Content{Size: info.Size(), SHA256: func() ([]byte, error) { return place.SHA256(ctx, fsys, file) }}
	chosen, present, err := folder.Choose(ctx, name, content, false)
	if err != nil || present {
		return fsys.Remove, err
	}

	return func(from string) error {
		err := fsys.Rename(from, folder.Path(chosen))
		if !errors.Is(err, vfs.ErrOtherVolume) {
			return err
		}
		if err := s.copyFile(ctx, from, folder, chosen); err != nil {
			return err
		}
		return fsys.Remove(from)
	}, nil
}

// copyFile copies a file into a folder, where it appears whole or not at all.
func (s *session) copyFile(ctx context.Context, from string, folder *place.Folder, name string) error {
	fsys := s.opts.FS
	in, err := fsys.OpenFile(from, os.O_RDONLY|vfs.NoFollow)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}

	temp := filepath.Join(folder.Path("."), ".relay-"+s.opts.Name+vfs.TempSuffix)
	_ = fsys.Remove(temp) // A crash may have left it.
	defer func() { _ = fsys.Remove(temp) }()
	out, err := fsys.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	if err := errors.Join(place.Copy(ctx, out, in, 0, info.Size()), out.Sync(), out.Close()); err != nil {
		return err
	}
	folder.Share(temp)
	if err := fsys.Rename(temp, folder.Path(name)); err != nil {
		return err
	}
	return folder.Sync()
}
