// Package place puts finished files into a folder that other programs use.
//
// Invariants:
//   - No path leads out of the folder. No symbolic link beneath the folder is followed.
//   - A file is replaced only if the caller asks for that.
package place

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/relay/relay/internal/base/vfs"
)

// ErrBadName marks the error for a name that the folder cannot have, however often it is tried.
var ErrBadName = errors.New("the file cannot have this name here")

// maxElement is the most bytes that common filesystems allow in one element of a path.
const maxElement = 255

// A Folder takes finished files. Only one goroutine may use it. Names are relative paths with slashes.
type Folder struct {
	fs       vfs.FS
	root     string
	mode     fs.FileMode     // the permissions of root, which everything beneath it is given too
	unsynced map[string]bool // the folders whose entries may not be on disk yet
}

// Open returns the folder at root. It creates the folder if that is missing.
func Open(fsys vfs.FS, root string) (*Folder, error) {
	info, err := fsys.Stat(root)
	if errors.Is(err, fs.ErrNotExist) {
		if err := vfs.MkdirAll(fsys, root); err != nil {
			return nil, err
		}
		info, err = fsys.Stat(root)
	}
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return nil, fmt.Errorf("%s is not a folder", root)
	}
	mode := info.Mode() & (fs.ModePerm | fs.ModeSetgid)
	return &Folder{fs: fsys, root: root, mode: mode, unsynced: map[string]bool{}}, nil
}

// Path returns the path by which the filesystem knows a name.
func (f *Folder) Path(name string) string { return filepath.Join(f.root, filepath.FromSlash(name)) }

// CheckName returns ErrBadName if this system forbids a name, or if the name could lead out of a folder.
func CheckName(name string) error { return checkName(name, runtime.GOOS == "windows") }

func checkName(name string, windows bool) error {
	if _, err := filepath.Localize(name); err != nil || name == "." {
		return fmt.Errorf("%w: %.200q is not a plain relative path on this system", ErrBadName, name)
	}
	for element := range strings.SplitSeq(name, "/") {
		if len(element) > maxElement {
			return fmt.Errorf("%w: %.80q is longer than %d bytes", ErrBadName, element, maxElement)
		}
		// Windows silently drops a final dot or space, so two names would mean one file.
		if windows && (strings.ContainsAny(element, `<>:"|?*`) || strings.TrimRight(element, ". ") != element) {
			return fmt.Errorf("%w: Windows forbids %.80q", ErrBadName, element)
		}
	}
	return nil
}

// Mkdir makes the folder with the given name, and its missing parents.
func (f *Folder) Mkdir(name string) error {
	if name == "." {
		return nil
	}
	if err := f.Mkdir(path.Dir(name)); err != nil {
		return err
	}
	// Sync the parent even if the folder exists, because the process that made it may have crashed.
	f.unsynced[path.Dir(name)] = true
	info, err := f.fs.Lstat(f.Path(name))
	switch {
	case err == nil && info.Mode().Type() != fs.ModeDir:
		return fmt.Errorf("%w: %.200q is a link or a file, and not a folder", ErrBadName, name)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := f.fs.Mkdir(f.Path(name)); err != nil {
		return err
	}
	_ = f.fs.Chmod(f.Path(name), f.mode|0o700) // Some filesystems, such as FAT, have no permissions.
	return nil
}

// Share gives the file at a path the folder's permissions. Whoever may read the folder can then read the file.
func (f *Folder) Share(path string) {
	_ = f.fs.Chmod(path, f.mode&0o666|0o600) // Some filesystems, such as FAT, have no permissions.
}

// Content identifies the bytes of a file.
type Content struct {
	Size int64
	// SHA256 returns the hash of the bytes. It is called only if another file has the wanted name.
	SHA256 func() ([]byte, error)
}

// Choose makes the parents of name, and returns the name under which to store some content. present is set if the file
// with the chosen name has that content already.
//
// If another file has the name, and replace is not set, the chosen name has the start of the content's hash in it. For
// example, a.jpg becomes a.9f86d081.jpg. So a second call for the same content finds the file of the first.
func (f *Folder) Choose(ctx context.Context, name string, c Content, replace bool) (
	chosen string, present bool, err error,
) {
	if err := f.Mkdir(path.Dir(name)); err != nil {
		return "", false, err
	}
	f.unsynced[path.Dir(name)] = true

	var sum []byte
	for _, hashBytes := range []int{0, 4, sha256.Size} {
		chosen = withTag(name, hex.EncodeToString(sum[:hashBytes]))
		info, err := f.fs.Lstat(f.Path(chosen))
		if errors.Is(err, fs.ErrNotExist) {
			return chosen, false, nil
		}
		if err == nil && sum == nil {
			sum, err = c.SHA256()
		}
		if err != nil {
			return "", false, err
		}

		if info.Mode().IsRegular() && info.Size() == c.Size {
			// A file that cannot be read counts as another file.
			theirs, _ := SHA256(ctx, f.fs, f.Path(chosen))
			present = bytes.Equal(theirs, sum)
		}
		if present || replace && !info.IsDir() || ctx.Err() != nil {
			return chosen, present, ctx.Err()
		}
	}
	return "", false, fmt.Errorf("%w: other files have %.200q, and its variants", ErrBadName, name)
}

// withTag puts a tag before the extension of a name. It shortens the name if that is needed to fit the tag.
func withTag(name, tag string) string {
	if tag == "" {
		return name
	}
	dir, base := path.Split(name)
	extension := path.Ext(base)
	if extension == base || len(extension) > maxElement/4 {
		extension = ""
	}
	stem := strings.TrimSuffix(base, extension)
	ending := "." + tag + extension
	stem = strings.ToValidUTF8(stem[:min(len(stem), maxElement-len(ending))], "")
	return dir + stem + ending
}

// Sync makes the folders from Mkdir, and the files that were moved to the names from Choose, survive a power cut.
func (f *Folder) Sync() error {
	for name := range f.unsynced {
		// Another program may have taken the files, and removed their folder.
		if err := f.fs.SyncDir(f.Path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		delete(f.unsynced, name)
	}
	return nil
}

// SHA256 returns the hash of the file at a path.
func SHA256(ctx context.Context, fsys vfs.FS, path string) ([]byte, error) {
	file, err := fsys.OpenFile(path, os.O_RDONLY|vfs.NoFollow)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	if err := Copy(ctx, hash, file, 0, info.Size()); err != nil {
		return nil, err
	}
	return hash.Sum(nil), nil
}

// Copy writes a file's bytes, from the offset start up to the offset end, to w. It stops early if ctx ends.
func Copy(ctx context.Context, w io.Writer, file io.ReaderAt, start, end int64) error {
	const step = 8 << 20
	for at := start; at < end && ctx.Err() == nil; at += step {
		n := min(step, end-at)
		if _, err := io.CopyN(w, io.NewSectionReader(file, at, n), n); err != nil {
			return err
		}
	}
	return ctx.Err()
}
