package secure

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/url"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/connect/invite"
)

const (
	// rereadAfter is how long the content of the invites file is cached. So a change that another process makes to the
	// file is noticed within this time.
	rereadAfter = 500 * time.Millisecond
	lockPoll    = 10 * time.Millisecond
	lockWait    = 5 * time.Second
)

// ErrBadName says what a valid name is.
var ErrBadName = errors.New("a name is 1 to 255 bytes of letters and digits, in any script, and . _ : @ -")

// ErrNotMerged is the error of a node that shares its invites, and has none of its own yet.
var ErrNotMerged = errors.New("this member has no invites yet, and admits nobody until it has read its group's Redis")

// ValidName reports whether name is a valid name for a node. An invite is named after the invited node, so the same
// rule applies to invites.
func ValidName(name string) bool { return envelope.CheckOrigin(name) == nil }

// Invites manages the file that holds a node's invite.Book. Several processes may share the file. While the file
// exists, requests need a token. The file stays even after the last invite is revoked.
type Invites struct {
	Usage    Usage
	Refusals invite.Refusals

	fs     vfs.FS
	path   string
	log    *slog.Logger
	shared bool

	mu      iolock.Mutex // locked while the invites file is read
	buffer  []byte       // the memory that each read reuses, since a fleet's file has megabytes; guarded by mu
	latest  atomic.Pointer[invited]
	problem problemLog
}

// invited is the content of the invites file at one time.
type invited struct {
	at   time.Time
	text string
	// book is the last content that could be read. While err is set, it admits nobody, but still limits the requests
	// that were admitted before.
	book  *invite.Book
	names []string // the invited origins, sorted
	// err says why the file could not be read. It is always nil while requests need no token (see inUse).
	err     error
	existed bool // set if the file has existed at any time since the node started
	inUse   bool
}

// NewInvites returns an Invites for the invites file at path. The file need not exist.
func NewInvites(fsys vfs.FS, path string, log *slog.Logger) *Invites {
	in := &Invites{fs: fsys, path: path, log: log}
	in.latest.Store(&invited{book: invite.Parse("", nil)})
	return in
}

// Share says that a group shares these invites. A missing file then means that the node has yet to call Merge, and not
// that nobody is invited. Call Share before any other method.
func (in *Invites) Share() { in.shared = true }

// Book returns the invites, which may be up to half a second old. The caller must not change the book.
func (in *Invites) Book() (*invite.Book, error) {
	now := in.current()
	return now.book, now.err
}

// InUse reports whether the node has invites, so that every request needs a token.
func (in *Invites) InUse() bool { return in.current().inUse }

// Permit returns what an invited name may send.
func (in *Invites) Permit(name string) invite.Permit { return in.current().book.Permit(name) }

// Refused counts a refusal for status, and logs it unless it is a repeat.
func (in *Invites) Refused(r *invite.Refusal) {
	news := in.Refusals.Add(r)
	if news && r.Name != "" {
		in.log.Warn("refused a site", "site", r.Name, "reason", r.Reason)
	}
}

// Change passes the invites to the function change, and stores what that function has added, unless it fails.
func (in *Invites) Change(ctx context.Context, change func(*invite.Book) error) error {
	if _, err := in.Book(); errors.Is(err, ErrNotMerged) {
		return fmt.Errorf("%w: %w", api.ErrConflict, err)
	}
	return in.Merge(ctx, change)
}

// Invited returns the invited origins, sorted. If the argument afresh is true, Invited reads the invites file first.
// Otherwise the list may be up to half a second old. The caller must not change the slice.
func (in *Invites) Invited(afresh bool) ([]string, error) {
	if afresh {
		in.reread(time.Now())
	}
	now := in.current()
	if now.err != nil {
		return nil, now.err
	}
	return now.names, nil
}

// InviteURL returns the invite URL to give to a primary. base is the URL at which the primary reaches this node.
// InviteURL adds the token and the pin (the hash of this node's public key) to base. Pass a nil pin unless the primary
// will see this node's own certificate at base, and not a proxy's.
func InviteURL(base, token string, pin []byte) (string, error) {
	u, err := url.Parse(base)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || u.RawQuery != "" {
		return "", errors.New("want the URL that the primary will use, such as https://hq.example.com:7080")
	}
	u.User = url.User(token)
	u.Fragment = ""
	if pin != nil {
		if u.Scheme != "https" {
			return "", errors.New("this node serves TLS, so its URL must start with https://")
		}
		u.Fragment = "sha256=" + hex.EncodeToString(pin)
	}
	return u.String(), nil
}

// Merge is Change for the caller that adds the group's invites. It also works on a member that has no invites yet.
func (in *Invites) Merge(ctx context.Context, change func(*invite.Book) error) error {
	lock, err := in.lock(ctx)
	if err != nil {
		return fmt.Errorf("lock the invites file: %w", err)
	}
	defer lock.Close()
	text, err := vfs.ReadFile(in.fs, in.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read the invites file: %w", err)
	}
	book := invite.Parse(string(text), in.latest.Load().book)
	before := book.Len()
	if err := change(book); err != nil {
		return err
	}
	if book.Len() > before {
		if err := vfs.WriteFile(in.fs, in.path, []byte(book.Text())); err != nil {
			return fmt.Errorf("write the invites file: %w", err)
		}
	}
	in.reread(time.Now())
	return nil
}

// lock takes the lock for editing the invites. It locks a separate file, because each
// edit replaces the invites file.
func (in *Invites) lock(ctx context.Context) (io.Closer, error) {
	if err := vfs.MkdirAll(in.fs, filepath.Dir(in.path)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	for {
		lock, err := in.fs.Lock(in.path + ".lock")
		if !errors.Is(err, vfs.ErrLocked) {
			return lock, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(lockPoll):
		}
	}
}

func (in *Invites) current() invited {
	if in == nil {
		return invited{}
	}
	if latest := in.latest.Load(); time.Since(latest.at) < rereadAfter {
		return *latest
	}
	return *in.reread(time.Now().Add(-rereadAfter))
}

// reread reads the invites file, caches its content and returns that content. If the cache is already newer than the
// given time, reread returns the cached content instead.
func (in *Invites) reread(since time.Time) *invited {
	in.mu.Lock()
	defer in.mu.Unlock()
	next := *in.latest.Load()
	if next.at.After(since) {
		return &next
	}
	next.at = time.Now()
	data, err := vfs.ReadFileInto(in.buffer, in.fs, in.path)
	in.buffer = data
	// Decide whether requests need a token (inUse). Once the invites file has existed, requests need a token, even if
	// the file goes missing. If the file is not known to have existed, and a disk error prevents reading it, requests
	// need a token only while the error lasts.
	missing := errors.Is(err, fs.ErrNotExist)
	if !missing && !next.existed {
		_, statErr := in.fs.Stat(in.path)
		next.existed = err == nil || statErr == nil
	}
	next.inUse = next.existed || !missing || in.shared
	if missing && in.shared {
		err = ErrNotMerged
	}
	next.err = nil
	if next.inUse {
		next.err = err
	}
	if next.inUse && !errors.Is(err, ErrNotMerged) {
		in.problem.note(in.log, "cannot read the invites file; no invite is honoured", err)
	}
	if err == nil && string(data) != next.text {
		next.text = string(data)
		next.book = invite.Parse(next.text, next.book)
		next.names = next.book.Invited()
		if damaged := next.book.Damaged(); damaged > 0 {
			in.log.Warn("skipped damaged lines in the invites file", "path", in.path, "lines", damaged)
		}
	}
	in.latest.Store(&next)
	return &next
}
