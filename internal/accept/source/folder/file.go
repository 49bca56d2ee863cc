package folder

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash"
	"io/fs"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/positions"
	"github.com/relay/relay/internal/store/tickets"
)

// A version is what the filesystem says of a file. If it is the same, the file counts as unchanged.
type version struct {
	size     int64
	modified int64
	changed  int64 // see vfs.Changed
}

func versionOf(info fs.FileInfo) version {
	return version{info.Size(), info.ModTime().UnixNano(), vfs.Changed(info)}
}

// A stage says what a file waits for.
type stage uint8

const (
	quieting  stage = iota // it must stay unchanged until due
	reading                // it waits for its turn, or has parts left to read
	sent                   // every part is stored; it waits for receipts
	pausing                // reading failed, and goes on at due
	retrying               // a try has failed, and the next begins at due
	stuck                  // it waits for an operator: for a replay, or for a change to the file
	leaving                // it is delivered, but could not be removed; that is tried again at due
	forgotten              // it has left, changed or gone
)

// A file is one version of one file. When the file changes, a new value takes the place of this one.
type file struct {
	name string // relative to the folder, with slashes
	version
	stage  stage
	queued bool   // set while turns has the file
	pass   uint32 // the last listing of its folder that had the file
	cause  string // why the file does not move; may be empty
	due    time.Time
	try    try
}

// A try is one attempt to send a file, whose messages have ids of their own.
type try struct {
	number    uint64
	parts     int64         // how many parts are stored
	tickets   envelope.Runs // the positions of their tickets
	taken     int64         // how many bytes the fastest destination has taken
	unsettled int64         // about how many bytes of the stored parts are not settled
	// lost is set if damage has destroyed an earlier copy of the try's only message. Dedupe must then ignore its claim.
	lost bool

	hash   hash.Hash // has the file's first hashed bytes; nil unless the file is being read in parts
	hashed int64
}

func (t *try) positions() *positions.Bitmap {
	at := &positions.Bitmap{}
	for _, run := range t.tickets {
		at.AddRun(run)
	}
	return at
}

// partsOf returns how many messages a file takes. An empty file takes one.
func (s *session) partsOf(f *file) int64 { return max((f.size+s.opts.PartBytes-1)/s.opts.PartBytes, 1) }

// digest identifies one version of a file, together with the settings that decide its messages.
func (s *session) digest(f *file) [sha256.Size]byte {
	facts := wire.Bytes(wire.Bytes(wire.Bytes(nil, s.opts.Name), s.opts.Topic), f.name)
	facts = wire.Uints(facts, uint64(f.size), uint64(f.modified), uint64(f.changed), uint64(s.opts.PartBytes))
	return sha256.Sum256(facts)
}

// key returns the number by which tickets name the file.
func (s *session) key(f *file) int64 {
	digest := s.digest(f)
	return int64(binary.LittleEndian.Uint64(digest[:]))
}

// tryID returns the id of a try's last message. whole is the file's content if that fits one part. It then counts too,
// because a box without a clock can give two files the same name, size and time.
func (s *session) tryID(f *file, whole []byte) string {
	digest := s.digest(f)
	if whole != nil {
		content := sha256.Sum256(whole)
		digest = sha256.Sum256(slices.Concat(digest[:], content[:]))
	}
	return fmt.Sprintf("%s-%d", hex.EncodeToString(digest[:12]), f.try.number+1)
}

// partBits is how many of the low bits of a ticket's Sum hold the index of a part. The other bits hold the number of
// the try. A ticket's Seq is the file's key.
const partBits = 40

func ticketOf(key int64, try uint64, part int64) tickets.Ref {
	return tickets.Ref{Seq: key, Sum: try<<partBits | uint64(part)}
}

// resume reads the folder for the first time. A file that has tickets goes on from where its try was.
func (s *session) resume() error {
	tries := map[int64]*try{}
	unused := s.book.Open()
	err := s.book.At(unused, func(t tickets.Ticket) {
		if number := t.Sum >> partBits; t.Ref == ticketOf(t.Seq, number, 0) {
			tries[t.Seq] = &try{number: number}
		}
		// If damage has taken a ticket, the try goes on from that part.
		if known := tries[t.Seq]; known != nil && t.Ref == ticketOf(t.Seq, known.number, known.parts) {
			known.parts++
			known.tickets = known.tickets.Add(t.Position, t.Position+1)
		}
	})
	if err == nil {
		err = s.scan()
	}
	if err != nil {
		return err
	}

	var resumed []*file
	for _, f := range s.files {
		if known := tries[s.key(f)]; known != nil {
			f.try = *known
			resumed = append(resumed, f)
			unused.RemoveAll(known.positions())
		}
	}
	s.book.Close(unused)
	slices.SortFunc(resumed, oldestFirst)
	for _, f := range resumed {
		s.byKey[s.key(f)] = f
		s.goOn(f)
		s.ahead.add(s.opts.Dir.Messages.Head().Position, f, min(f.try.parts*s.opts.PartBytes, f.size))
	}
	s.watcher.Recheck(envelope.Run{First: s.book.First(), End: s.mark()})
	return nil
}

// set moves a file to a stage that ends with an event, and not with time.
func (s *session) set(f *file, to stage, cause string) {
	f.stage = to
	f.cause = cause
	delete(s.timed, f)
}

// setUntil moves a file to a stage that ends after the given wait.
func (s *session) setUntil(f *file, to stage, wait time.Duration, cause string) {
	s.set(f, to, cause)
	f.due = time.Now().Add(wait)
	s.timed[f] = true
}

// goOn lets a file's try go on: its other parts are read, or it waits for receipts.
func (s *session) goOn(f *file) {
	if f.try.parts == s.partsOf(f) {
		s.set(f, sent, "")
		return
	}
	s.set(f, reading, "")
	s.turns.add(f, s.partsOf(f))
}

// endTry closes the tickets of a file's try. The try's messages go on, but their states no longer count.
func (s *session) endTry(f *file) {
	if f.try.parts > 0 {
		s.book.Close(f.try.positions())
		delete(s.byKey, s.key(f))
	}
	s.unsettled -= f.try.unsettled
	f.try = try{number: f.try.number}
}

// forget ends all work on one version of a file.
func (s *session) forget(f *file) {
	s.endTry(f)
	s.set(f, forgotten, "")
	delete(s.files, f.name)
}
