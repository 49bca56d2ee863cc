// Package folder is the source that sends the files beneath a folder.
//
// A file that fits one part is one message. A larger file is cut into parts, each a message of its own: see
// envelope.Part. Each message has a ticket, so the receipts that serve a link also say when a file has arrived.
//
// A folder has no order and no numbers, and one item makes many messages. So this source is no source.Source.
package folder

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/store/receipts"
	"github.com/relay/relay/internal/store/storage"
	"github.com/relay/relay/internal/store/tickets"
)

// pollEvery is the longest time between two looks at the folder, unless looking takes long.
const pollEvery = 250 * time.Millisecond

// Options configure a Runner. All but Done are required.
type Options struct {
	source.Storer

	FS         vfs.FS
	Path       string
	Topic      string
	Done       string        // the folder to which a delivered file is moved; if empty, the file is deleted
	QuietFor   time.Duration // how long a file must have been unchanged before it is read
	PartBytes  int64
	RetryEvery time.Duration // how long to wait after a failure, or while another relay has the folder

	Dir *storage.Dir
	// Reached returns the journal position up to which the fastest destination or site has taken the topic's messages.
	Reached func(topic string) uint64
	Logger  *slog.Logger
}

// A Runner moves the files of one folder through the node. One goroutine does all its work.
//
// Invariants:
//   - A file leaves the folder only when every part of one try is delivered everywhere, and only if the file has not
//     changed since it was read.
//   - Every relay with the same config gives the first try of a file the same ids.
//   - Only a little more is read than the fastest destination has taken: see ahead.
type Runner struct {
	opts   Options
	book   *tickets.Book
	status status

	watcher *receipts.Watcher
	news    chan struct{} // has a value when the watcher may have news
}

// New returns a Runner that does nothing until Run. No other Runner with the same name may be running.
func New(opts Options) *Runner {
	r := &Runner{opts: opts, book: opts.Dir.Tickets.Book(opts.Name), news: make(chan struct{}, 1)}
	r.status.name = opts.Name
	r.status.log = opts.Logger
	r.status.current.State = "ready"
	return r
}

// HoldBack does nothing. If another relay has sent the same files meanwhile, dedupe drops this node's copies.
func (*Runner) HoldBack() {}

// Run sends files until ctx ends. It may be called once.
func (r *Runner) Run(ctx context.Context) {
	r.watcher = r.opts.Dir.Receipts.NewWatcher(func() {
		select {
		case r.news <- struct{}{}:
		default:
		}
	})
	defer r.watcher.Watch(0)
	r.book.Resume(r.mark())
	for {
		err := r.runLocked(ctx)
		if ctx.Err() != nil {
			return
		}
		r.status.failed(err)
		select {
		case <-time.After(r.opts.RetryEvery):
		case <-ctx.Done():
		}
	}
}

// runLocked takes the folder's lock, and sends files until ctx ends or something fails.
func (r *Runner) runLocked(ctx context.Context) error {
	// Other errors are ignored, because some network filesystems cannot lock a folder. Two readers only repeat work.
	lock, err := r.opts.FS.Lock(vfs.FolderLock(r.opts.Path))
	if errors.Is(err, vfs.ErrLocked) {
		return source.ErrStandby
	}
	if err == nil {
		defer lock.Close()
	}

	_ = r.book.Renew() // Files that it could not delete are deleted at the next start.
	r.watcher.Watch(r.book.Lane())
	s := newSession(r)
	if err := s.resume(); err != nil {
		return err
	}
	return s.run(ctx)
}

// mark returns the position after the last message that has been stored on the book's lane.
func (r *Runner) mark() uint64 { return r.opts.Dir.Receipts.Mark(r.book.Lane()).Position }

// A session is what a Runner knows of the folder, for as long as it has the lock. After a failure, a new session learns
// it all again from the folder and the tickets.
type session struct {
	*Runner
	files   map[string]*file // by name
	byKey   map[int64]*file  // the files that have tickets, by file.key
	timed   map[*file]bool   // the files that wait for their file.due
	scanner scanner
	turns   turns
	ahead   ahead
	buffer  []byte // holds the payloads of one commit

	unsettled    int64     // the sum of every file's try.unsettled
	noRoom       error     // why nothing can be stored now, or nil
	roomAt       time.Time // when to try again after noRoom
	unreconciled bool      // the last result of receipts.Tracker.Unreconciled
	upkeepAt     time.Time
}

func newSession(r *Runner) *session {
	return &session{
		Runner:       r,
		files:        map[string]*file{},
		byKey:        map[int64]*file{},
		timed:        map[*file]bool{},
		scanner:      scanner{folders: map[string]*subfolder{}},
		unreconciled: r.opts.Dir.Receipts.Unreconciled(),
	}
}

func (s *session) run(ctx context.Context) error {
	for ctx.Err() == nil {
		if err := s.settle(ctx); err != nil {
			return err
		}
		if !time.Now().Before(s.upkeepAt) {
			if err := s.upkeep(ctx); err != nil {
				return err
			}
		}
		more, err := s.send()
		if err != nil {
			return err
		}
		if !more {
			s.wait(ctx)
		}
	}
	return ctx.Err()
}

// upkeep does the work that nothing announces: it looks at the folder, ends the waits that are over, and renews status.
// It then rests for twenty times as long as it took, so that a large folder takes a small share of the time.
func (s *session) upkeep(ctx context.Context) error {
	began := time.Now()
	if err := s.scan(); err != nil {
		return err
	}
	s.status.set(s.describe())
	rest := max(pollEvery, 20*time.Since(began))
	s.endWaits(ctx)

	// After damage, the tracker calls nothing settled until a reconciliation has ended, and it gives no news of that
	// end.
	tracker := s.opts.Dir.Receipts
	if s.unreconciled && !tracker.Unreconciled() {
		s.unreconciled = false
		s.watcher.Recheck(envelope.Run{First: s.book.First(), End: s.mark()})
	}
	tracker.Freed(s.book.Lane(), s.book.First())
	_ = s.book.Tidy() // A failure only wastes some room until the next try.
	s.upkeepAt = time.Now().Add(rest)
	return nil
}

// wait returns when there may be something to do.
func (s *session) wait(ctx context.Context) {
	wait := time.Until(s.upkeepAt)
	if s.turns.any() {
		wait = min(wait, s.ahead.poll())
	} else {
		s.buffer = nil
	}
	select {
	case <-time.After(wait):
	case <-s.news:
	case <-ctx.Done():
	}
}
