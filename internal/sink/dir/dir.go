// Package dir is the sink that writes each message, or each file that was sent in parts, as a file in a folder.
//
// A file is built in the hidden folder .relay, and is renamed to ORIGIN/NAME once its size and SHA-256 are right:
//
//	.relay/lock             locked during each batch, so that several relays can share the folder
//	.relay/whole            the file that is being written for a message that is a whole file
//	.relay/FILE/TRY.data    the parts of one try that have arrived; FILE is a hash of the origin and the name
//	.relay/FILE/TRY.json    which parts those are; see try
//
// Invariants:
//   - A file appears whole or not at all.
//   - A part is acknowledged only when its bytes, and the note that lists them, are synced.
//   - A part that comes twice changes nothing.
package dir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/iolock"
	"github.com/relay/relay/internal/base/place"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/sink"
)

const (
	hidden = ".relay"

	// A batch costs three syncs for each file that it has parts of, so it is larger than that of other sinks.
	batchBytes = 3 << 20
	batchCount = 512
)

// Options configure a Sink. Only Announce is optional.
type Options struct {
	FS      vfs.FS
	Path    string
	Replace bool         // if set, a new file replaces the file of its name; otherwise both are kept
	MinFree func() int64 // returns how many bytes must stay free on the folder's volume

	// Announce is called for each finished file, once the file is synced. last is the message that finished the file.
	// After a crash or an error, it can be called for that file again.
	Announce func(last *envelope.Record, file Finished) error
	// DiscardDead discards the dead letters of a try, after a later try has delivered the file. It is never called
	// during Send.
	DiscardDead func(context.Context, Letters) error
}

// Finished describes a file that has arrived whole.
type Finished struct {
	Origin string `json:"origin"`
	File   string `json:"file"` // the name under which the file was sent
	Path   string `json:"path"` // where the file is, relative to the sink's folder
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// Letters identifies the messages of one try.
type Letters struct {
	Origin, Topic string
	Transfer      string
	LastID        string // the id of the last part, if that has arrived
}

// A Sink is a folder.
type Sink struct {
	opts Options

	// writing guards the folder and done.
	writing iolock.Mutex
	// done is the mark of the last record that is stored. A batch that fails halfway is sent again whole, and the files
	// that another program has taken meanwhile must not appear a second time.
	done envelope.Mark

	progress progress
	untidy   chan struct{} // has a value when some try has become obsolete
	stop     context.CancelFunc
	tidying  sync.WaitGroup
}

// New returns a sink. It creates the folder when the first message comes.
func New(opts Options) *Sink {
	ctx, stop := context.WithCancel(context.Background())
	s := &Sink{opts: opts, untidy: make(chan struct{}, 1), stop: stop}
	s.tidying.Go(func() { s.keepTidy(ctx) })
	return s
}

// Traits implements sink.Sink.
func (*Sink) Traits() sink.Traits {
	return sink.Traits{Kind: "dir", BatchBytes: batchBytes, BatchCount: batchCount}
}

// Check always returns nil, because only a write shows whether the folder can take a file.
func (*Sink) Check(context.Context) error { return nil }

// Close stops the removal of old tries.
func (s *Sink) Close() error {
	s.stop()
	s.tidying.Wait()
	return nil
}

// Send stores the batch's files and parts. If a record fails, the records before it stay stored, and are passed over
// when they come again.
func (s *Sink) Send(ctx context.Context, b *envelope.Batch) (envelope.Ack, error) {
	if b.Empty() {
		return envelope.Ack{}, nil
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	w, err := s.newWriter()
	if err != nil {
		return envelope.Ack{}, err
	}
	defer w.close()

	done := s.done
	var failure error
	for i := 0; i < len(b.Records) && failure == nil; i++ {
		record := &b.Records[i]
		if record.Mark.Lane == done.Lane && record.Mark.Position <= done.Position {
			continue
		}
		if err := w.write(ctx, record); err != nil {
			failure = blame(i, err)
		} else {
			done = record.Mark
		}
	}
	if err := w.commit(); err != nil {
		return envelope.Ack{}, err
	}
	s.done = done
	if failure != nil {
		return envelope.Ack{}, failure
	}
	s.done = envelope.Mark{}
	return envelope.Ack{Taken: true}, nil
}

// lock waits until no other relay is using the folder. Closing the returned file ends the lock.
func (s *Sink) lock() (vfs.File, error) {
	file, err := s.opts.FS.OpenFile(filepath.Join(s.opts.Path, hidden, "lock"), os.O_RDWR|os.O_CREATE|vfs.NoFollow)
	if err == nil {
		file.SetLocked(true)
	}
	return file, err
}

// blame returns the error of Send for the record with the given index. It is a *sink.Rejection if the record is at
// fault, and not the folder.
func blame(index int, err error) error {
	if rejection, ok := errors.AsType[*sink.Rejection](err); ok {
		rejection.Index = index
		return rejection
	}
	switch {
	case errors.Is(err, place.ErrBadName):
		return &sink.Rejection{Index: index, Reason: api.Refused, Err: err}
	case errors.Is(err, syscall.EFBIG):
		return &sink.Rejection{Index: index, Reason: api.TooLarge, Err: err}
	}
	return err
}

// nameErrors are the errors by which a filesystem refuses one name, while it would take other names.
var nameErrors = []error{
	fs.ErrPermission, syscall.EINVAL, syscall.EILSEQ, syscall.ENAMETOOLONG, syscall.ENOTDIR, syscall.EXDEV,
}

// blameName marks err with place.ErrBadName if it shows that a file cannot be moved to its name.
func blameName(err error) error {
	for _, known := range nameErrors {
		if errors.Is(err, known) {
			return fmt.Errorf("%w: %w", place.ErrBadName, err)
		}
	}
	return err
}

// partOf returns the part that a message carries, and the file's name within the sink's folder.
func partOf(e *envelope.Envelope) (part envelope.Part, name string, err error) {
	part, err = e.Part()
	if err == nil {
		err = envelope.CheckFileName(part.File)
	}
	if err == nil && strings.HasPrefix(e.Origin, ".") {
		err = fmt.Errorf("the origin %q cannot name a folder, because it begins with a dot", e.Origin)
	}
	if err != nil {
		return part, "", &sink.Rejection{Reason: api.Refused, Err: err}
	}
	name = e.Origin + "/" + part.File
	return part, name, place.CheckName(name)
}
