package journal

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/relay/relay/internal/base/wire"
)

// Notes are changes to a journal's notes, the small key-value map that is stored with the entries. An empty value
// deletes its key.
type Notes map[string][]byte

// encode appends the notes to dst. Each note is stored as the key's length, the key, the value's length and the value.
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

// folders are the committed notes, grouped by folderOf(key). So one destination's notes can be listed without a look at
// the notes of all other destinations.
type folders map[string]Notes

// folderOf returns a key up to and including its second slash. For example, "done/hook/1f" gives "done/hook/". A key
// with fewer than two slashes gives "".
func folderOf(key string) string {
	_, rest, _ := strings.Cut(key, "/")
	if _, rest, found := strings.Cut(rest, "/"); found {
		return key[:len(key)-len(rest)]
	}
	return ""
}

func (fs folders) set(notes Notes) {
	for key, value := range notes {
		name := folderOf(key)
		switch {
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

// SetNote changes a note in memory at once. The change reaches the disk with the next commit, which may be an empty
// commit. SetNote never blocks.
//
// Change a given key either with SetNote or through Commit.Notes, but never in both ways.
func (j *Journal) SetNote(key string, value []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pending[key] = slices.Clone(value)
	j.changes.Add(1)
}

// SetNotes is like SetNote, but changes several notes. The changes reach the disk in the same commit.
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

// Notes returns the notes whose keys begin with prefix, with the prefix removed from each key. If prefix has at least
// two slashes, like "done/hook/", the call is quick however many other notes there are.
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

// DeleteAll adds to notes a deletion for every note whose key begins with prefix. The caller stores the changes.
func (j *Journal) DeleteAll(notes Notes, prefix string) {
	for rest := range j.Notes(prefix) {
		notes[prefix+rest] = nil
	}
}

// clearPending removes from j.pending the changes that a commit has stored. A note that was set again during the commit
// stays pending. The caller holds j.mu.
func (j *Journal) clearPending(noted Notes) {
	maps.DeleteFunc(j.pending, func(key string, value []byte) bool {
		stored, ok := noted[key]
		return ok && bytes.Equal(stored, value)
	})
	// A Go map does not shrink, so an emptied map would stay slow to iterate over. Make a new map.
	if len(noted) > 64 {
		j.pending = maps.Collect(maps.All(j.pending))
	}
}
