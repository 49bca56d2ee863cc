package secure

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/vfs"
)

const (
	// rereadAfter is how long the content of the invites file is cached. So a change that another process makes to the
	// file is noticed within this time.
	rereadAfter = 500 * time.Millisecond
	lockPoll    = 10 * time.Millisecond
	lockWait    = 5 * time.Second
)

// Invite and Revoke return these errors when the caller's request is wrong.
var (
	ErrBadName    = errors.New("a name is 1 to 255 bytes of letters and digits, in any script, and . _ : @ -")
	ErrNotInvited = errors.New("nobody of that name is invited")
)

// ValidName reports whether name is a valid name for a node. An invite is named after the invited node, so the same
// rule applies to invites.
func ValidName(name string) bool { return envelope.CheckOrigin(name) == nil }

// Invites manages the file that lists a node's invites. The file has a line for each invite: the SHA-256 of its token
// in hex, a space, and the invited origin. Several processes may share the file. While the file exists, requests need a
// token. The file stays even after the last invite is revoked.
type Invites struct {
	fs   vfs.FS
	path string
	log  *slog.Logger

	mu      iolock.Mutex // locked while the invites file is read
	latest  atomic.Pointer[invited]
	problem problemLog
}

// invited is the content of the invites file at one time.
type invited struct {
	at      time.Time
	text    string
	origins map[digest]string
	names   []string // the invited origins, sorted
	// err says why the file could not be read. It is always nil while requests need no token (see inUse).
	err     error
	existed bool // set if the file has existed at any time since the node started
	inUse   bool
}

// NewInvites returns an Invites for the invites file at path. The file need not exist.
func NewInvites(fsys vfs.FS, path string, log *slog.Logger) *Invites {
	in := &Invites{fs: fsys, path: path, log: log}
	in.latest.Store(&invited{})
	return in
}

// Invite adds an invite, and returns its new token. The token allows sending only with name as the origin. Earlier
// tokens for the same name stay valid.
func (in *Invites) Invite(ctx context.Context, name string) (token string, err error) {
	if !ValidName(name) {
		return "", ErrBadName
	}
	token = rand.Text()
	err = in.edit(ctx, func(lines []string) ([]string, error) {
		return append(lines, fmt.Sprintf("%x %s", sha256.Sum256([]byte(token)), name)), nil
	})
	if err != nil {
		return "", err
	}
	return token, nil
}

// Revoke removes every invite for name, so that their tokens stop working.
func (in *Invites) Revoke(ctx context.Context, name string) error {
	return in.edit(ctx, func(lines []string) ([]string, error) {
		kept := slices.DeleteFunc(lines, func(line string) bool {
			_, origin, ok := parseInvite(line)
			return ok && origin == name
		})
		if len(kept) == len(lines) {
			return nil, ErrNotInvited
		}
		return kept, nil
	})
}

// Invited returns the invited origins, sorted. If the argument afresh is true, Invited reads the invites file first.
// Otherwise the list may be up to half a second old. The caller must not change the slice.
func (in *Invites) Invited(afresh bool) ([]string, error) {
	if afresh {
		in.reread(time.Now())
	}
	now := in.current()
	return now.names, now.err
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

// edit changes the invites file under a lock. It passes the file's lines to the function change, and writes back the
// lines that the function returns. The lines are not parsed, so comments and damaged lines are kept.
func (in *Invites) edit(ctx context.Context, change func(lines []string) ([]string, error)) error {
	lock, err := in.lock(ctx)
	if err != nil {
		return fmt.Errorf("lock the invites file: %w", err)
	}
	defer lock.Close()
	text, err := readFile(in.fs, in.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("read the invites file: %w", err)
	}
	lines, err := change(splitLines(string(text)))
	if err != nil {
		return err
	}
	if err := vfs.WriteFile(in.fs, in.path, []byte(strings.Join(append(lines, ""), "\n"))); err != nil {
		return fmt.Errorf("write the invites file: %w", err)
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
	data, err := readFile(in.fs, in.path)
	// Decide whether requests need a token (inUse). Once the invites file has existed, requests need a token, even if
	// the file goes missing. If the file is not known to have existed, and a disk error prevents reading it, requests
	// need a token only while the error lasts.
	missing := errors.Is(err, fs.ErrNotExist)
	if !missing && !next.existed {
		_, statErr := in.fs.Stat(in.path)
		next.existed = err == nil || statErr == nil
	}
	next.inUse = next.existed || !missing
	next.err = nil
	if next.inUse {
		next.err = err
		in.problem.note(in.log, "cannot read the invites file; no invite is honoured", err)
	}
	if string(data) != next.text {
		next.text = string(data)
		next.origins = in.parse(next.text)
		next.names = slices.Compact(slices.Sorted(maps.Values(next.origins)))
	}
	in.latest.Store(&next)
	return &next
}

func (in *Invites) parse(text string) map[digest]string {
	origins := map[digest]string{}
	damaged := 0
	for _, line := range splitLines(text) {
		if hash, origin, ok := parseInvite(line); ok {
			origins[hash] = origin
		} else if !strings.HasPrefix(line, "#") {
			damaged++
		}
	}
	if damaged > 0 {
		in.log.Warn("skipped damaged lines in the invites file", "path", in.path, "lines", damaged)
	}
	return origins
}

func splitLines(text string) []string {
	isLineBreak := func(r rune) bool { return r == '\n' || r == '\r' }
	return strings.FieldsFunc(strings.TrimPrefix(text, byteOrderMark), isLineBreak)
}

func parseInvite(line string) (hash digest, origin string, ok bool) {
	words := strings.Fields(line)
	if len(words) != 2 || !ValidName(words[1]) {
		return hash, "", false
	}
	raw, err := hex.DecodeString(words[0])
	if err != nil || len(raw) != len(hash) {
		return hash, "", false
	}
	return digest(raw), words[1], true
}
