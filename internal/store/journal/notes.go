package journal

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/relay/relay/internal/base/wire"
)

// Notes are changes to a journal's notes. An empty value deletes its key.
type Notes map[string][]byte

// encode appends each key and its value.
func (n Notes) encode(dst []byte) []byte {
	for key, value := range n {
		dst = wire.Bytes(wire.Bytes(dst, key), value)
	}
	return dst
}

func decodeNotes(b []byte) Notes {
	notes := Notes{}
	for r := (wire.Reader{Rest: b}); r.More(); {
		key := r.Text()
		notes[key] = r.Bytes()
	}
	return notes
}

// folders hold the committed notes, by folderOf their keys. So one destination's are found without a
// look at all the others'.
type folders map[string]Notes

// folderOf returns a key up to its second slash, or nothing if it has none.
func folderOf(key string) string {
	_, rest, _ := strings.Cut(key, "/")
	if _, rest, found := strings.Cut(rest, "/"); found {
		return key[:len(key)-len(rest)]
	}
	return ""
}

func (fs folders) set(notes Notes) {
	for key, value := range notes {
		switch name := folderOf(key); {
		case len(value) == 0:
			delete(fs[name], key)
			if len(fs[name]) == 0 {
				delete(fs, name)
			}
		case fs[name] == nil:
			fs[name] = Notes{key: bytes.Clone(value)}
		default:
			fs[name][key] = bytes.Clone(value)
		}
	}
}

// SetNote changes a note at once in memory, and on disk with the next commit, which may be an
// empty one. It never blocks. Set any one key either this way or in commits, not both.
func (j *Journal) SetNote(key string, value []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pending[key] = slices.Clone(value)
	j.changes.Add(1)
}

// SetNotes is SetNote for several notes, which reach the disk together.
func (j *Journal) SetNotes(notes Notes) {
	j.mu.Lock()
	defer j.mu.Unlock()
	maps.Copy(j.pending, notes)
	j.changes.Add(1)
}

// Note returns a note's value, or nil.
func (j *Journal) Note(key string) []byte {
	j.mu.Lock()
	defer j.mu.Unlock()
	if value, ok := j.pending[key]; ok {
		return value
	}
	return j.state.notes[folderOf(key)][key]
}

// Notes returns the notes whose keys begin with prefix, by the rest of their key. If prefix has two
// slashes, the time that it takes does not follow the number of other notes.
func (j *Journal) Notes(prefix string) Notes {
	j.mu.Lock()
	defer j.mu.Unlock()
	found := Notes{}
	take := func(notes Notes) {
		for key, value := range notes {
			if rest, ok := strings.CutPrefix(key, prefix); ok {
				found[rest] = value
			}
		}
	}
	if name := folderOf(prefix); name != "" {
		take(j.state.notes[name])
	} else {
		for _, notes := range j.state.notes {
			take(notes)
		}
	}
	take(j.pending)
	maps.DeleteFunc(found, func(_ string, value []byte) bool { return len(value) == 0 })
	return found
}

// DeleteAll puts in notes the deletion of every note whose key begins with prefix.
func (j *Journal) DeleteAll(notes Notes, prefix string) {
	for rest := range j.Notes(prefix) {
		notes[prefix+rest] = nil
	}
}

// written takes the notes that a commit has stored off the pending ones. The caller holds j.mu.
func (j *Journal) written(noted Notes) {
	maps.DeleteFunc(j.pending, func(key string, value []byte) bool {
		stored, ok := noted[key]
		return ok && bytes.Equal(stored, value)
	})
	if len(noted) > 64 { // an emptied map stays as large, and as slow to walk
		j.pending = maps.Collect(maps.All(j.pending))
	}
}
