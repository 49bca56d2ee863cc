package dir

import (
	"context"
	"crypto/sha256"
	"encoding"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"math"
	"os"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/place"
	"github.com/relay/relay/internal/base/vfs"
	"github.com/relay/relay/internal/sink"
)

const (
	dataSuffix = ".data"
	noteSuffix = ".json"

	// uncachedBytes is the size from which a file is kept out of the system's cache. Its pages are then reused for the
	// next parts, which on a virtual machine is several times as fast as taking new ones.
	uncachedBytes = 16 << 20
)

// A try is what has arrived of one attempt to send a file. Its exported fields are its note, which is stored as JSON.
// Between two batches the sink keeps nothing of a try in memory, except its progress.
type try struct {
	Origin   string `json:"origin"`
	Topic    string `json:"topic"`
	File     string `json:"file"`
	Transfer string `json:"transfer"`
	Size     int64  `json:"size,omitempty"`
	LastID   string `json:"last_id,omitempty"` // the id of the last part, once that has come
	SHA256   string `json:"sha256,omitempty"`  // the hash that the last part gave

	Began   time.Time `json:"began"`   // when the first part came
	Updated time.Time `json:"updated"` // when the newest part came

	Have spans `json:"have,omitempty"`
	// HashState is the state of SHA-256 after the first Hashed bytes. Parts are hashed as they come, so that the end of
	// a large file does not stop the sink. The state counts only while the data's time of modification is Modified.
	Hashed    int64  `json:"hashed,omitempty"`
	HashState []byte `json:"hash_state,omitempty"`
	Modified  int64  `json:"modified,omitempty"`

	Failure  string `json:"failure,omitempty"`  // why the last part became a dead letter
	Placed   string `json:"placed,omitempty"`   // the name of the finished file, within the sink's folder
	Obsolete bool   `json:"obsolete,omitempty"` // set if a later try has finished, and only dead letters are left
	// Overtaken is set if a file of the same name has arrived since the newest part. The try is probably abandoned.
	Overtaken bool `json:"overtaken,omitempty"`

	fs      vfs.FS
	path    string   // the path of the try's two files, without their suffixes
	data    vfs.File // nil until the batch uses the data
	hash    hash.Hash
	unsaved bool
	syncErr error
}

// triesOf returns the name of the folder that holds the tries of one file.
func triesOf(origin, file string) string { return hidden + "/" + shortHash(origin+"\n"+file) }

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

func (t *try) dataPath() string { return t.path + dataSuffix }
func (t *try) notePath() string { return t.path + noteSuffix }

// loadTry reads a try's note. If the note is missing or damaged, the try is empty.
func loadTry(fsys vfs.FS, path string) (*try, error) {
	t := &try{fs: fsys, path: path}
	file, err := fsys.OpenFile(t.notePath(), os.O_RDONLY|vfs.NoFollow)
	if errors.Is(err, fs.ErrNotExist) {
		return t, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	note, err := io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt64))
	if json.Unmarshal(note, t) != nil {
		t = &try{fs: fsys, path: path}
	}
	return t, err
}

// openTry returns a try that can take parts. It believes the try's note only as far as the data agrees with it.
func openTry(fsys vfs.FS, path string) (*try, error) {
	t, err := loadTry(fsys, path)
	if err != nil {
		return nil, err
	}
	t.hash = sha256.New()
	t.Obsolete = false
	t.Overtaken = false
	t.Updated = time.Now()
	info, err := fsys.Lstat(t.dataPath())
	switch {
	case errors.Is(err, fs.ErrNotExist) && t.Placed != "":
		return t, nil
	case errors.Is(err, fs.ErrNotExist), err == nil && (len(t.Have) == 0 || info.Size() < t.Have.end()):
		t.reset()
		return t, nil
	case err != nil:
		return nil, err
	}

	t.Placed = ""
	t.unsaved = true
	state := t.hash.(encoding.BinaryUnmarshaler)
	if info.ModTime().UnixNano() != t.Modified || state.UnmarshalBinary(t.HashState) != nil {
		t.forgetHash()
	}
	return t, nil
}

// reset forgets every part.
func (t *try) reset() {
	t.close()
	_ = t.fs.Remove(t.dataPath()) // If old bytes stay, sum cuts them off, or new parts overwrite them.
	t.Have = nil
	t.Placed = ""
	t.Began = time.Now()
	t.unsaved = true
	t.forgetHash()
}

func (t *try) forgetHash() {
	t.hash.Reset()
	t.Hashed = 0
}

func (t *try) openData() (err error) {
	if t.data == nil {
		t.data, err = t.fs.OpenFile(t.dataPath(), os.O_RDWR|os.O_CREATE|vfs.NoFollow)
	}
	return err
}

func (t *try) close() {
	if t.data != nil {
		_ = t.data.Close()
		t.data = nil
	}
}

// write stores one part. The part survives a power cut only after save.
func (t *try) write(offset int64, data []byte) error {
	if err := t.openData(); err != nil {
		return err
	}
	t.unsaved = true
	if offset < t.Hashed {
		t.forgetHash()
	}
	if _, err := t.data.WriteAt(data, offset); err != nil {
		return err
	}
	t.Have = t.Have.with(offset, offset+int64(len(data)))
	if offset == t.Hashed {
		t.hash.Write(data)
		t.Hashed += int64(len(data))
	}
	return nil
}

// sum returns the SHA-256 of the data, which must have no gap. It first cuts off any bytes that a failed write has left
// after the last part.
func (t *try) sum(ctx context.Context) ([]byte, error) {
	err := t.openData()
	if err == nil {
		err = t.data.Truncate(t.Have.end())
	}
	if err == nil {
		err = place.Copy(ctx, t.hash, t.data, t.Hashed, t.Have.end())
	}
	if err != nil {
		t.forgetHash()
		return nil, err
	}
	t.Hashed = t.Have.end()
	return t.hash.Sum(nil), nil
}

// fail notes why the file cannot be finished, and returns the rejection of its last part.
func (t *try) fail(format string, args ...any) error {
	t.Failure = fmt.Sprintf(format, args...)
	return &sink.Rejection{Reason: api.Incomplete, Err: fmt.Errorf("%q is incomplete: %s", t.File, t.Failure)}
}

// save syncs the data, and then the note that lists it. Once a sync of the data has failed, save always fails, because
// a second sync could succeed without storing the bytes.
func (t *try) save() (err error) {
	if t.data != nil && t.syncErr == nil {
		t.syncErr = t.syncData()
	}
	if t.syncErr != nil {
		return t.syncErr
	}
	t.HashState, err = t.hash.(encoding.BinaryMarshaler).MarshalBinary()
	if err != nil {
		return err
	}
	return t.saveNote()
}

func (t *try) syncData() error {
	if err := t.data.Sync(); err != nil {
		return err
	}
	if t.Have.end() >= uncachedBytes {
		t.data.Uncache()
	}
	info, err := t.data.Stat()
	if err == nil {
		t.Modified = info.ModTime().UnixNano()
	}
	return err
}

func (t *try) saveNote() error {
	note, err := json.Marshal(t)
	if err != nil {
		return err
	}
	return vfs.WriteFile(t.fs, t.notePath(), note)
}
