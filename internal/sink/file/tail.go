package file

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/vfs"
)

const (
	// searchBytes is how much of a file's end is searched for a mark, not counting the longest line.
	searchBytes = 4 * runBytes
	// maxLine is longer than any line that relay writes, even if every byte of the payload is escaped.
	maxLine = 6*envelope.MaxData + runBytes
)

// A tail is the result of reading the end of a file: the last mark of one lane, and any damage to repair.
type tail struct {
	path    string
	mark    envelope.Mark // the lane's last mark among the valid lines
	reached uint64        // the lane's last position in any line, including damaged lines

	run int64 // the offset of the last run: the last group of lines that share one fsync
	end int64 // the offset at which the valid lines end

	// cut is set if a damaged line begins at the offset t.end, so that the file must be truncated there. If cut is not
	// set, any text after t.end was appended by another program after readTail read the file.
	cut bool
	// foreign is the text that repair appends after it has truncated the file. It holds the lines that other programs
	// wrote after the offset t.end, and a newline if the file's last line has no newline.
	foreign []byte
}

// readTail reads a file backward from its end. It stops when it has found the lane's last mark, and has read all the
// lines that may not have been synced.
func readTail(fsys vfs.FS, path string, lane uint64) (*tail, error) {
	file, err := fsys.OpenFile(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}

	size := info.Size()
	t := &tail{path: path, run: size, end: size}
	r := &backReader{file: file}
	var others []line // lines that other programs wrote in the part that may be unsynced, last line first
	inRun := true
	longest := int64(0)
	for at := size; at > 0 && (inRun || t.mark.Position == 0); {
		if size-at > searchBytes+longest || longest >= maxLine {
			break
		}
		l := r.lineBefore(at)
		at = l.start
		longest = max(longest, l.end-l.start)
		if l.marked && l.mark.Lane == lane {
			t.reached = max(t.reached, l.mark.Position)
			if t.mark.Position == 0 && !l.broken {
				t.mark = l.mark
			}
		}
		switch {
		case !inRun:
		case l.broken:
			t.end = l.start
			t.run = l.start
			t.mark = envelope.Mark{}
			t.cut = true
		case l.marked:
			t.run = l.start
		default:
			others = append(others, l)
		}
		inRun = inRun && !l.beginsRun
	}
	t.keepForeign(r, others, size)
	return t, r.err
}

// keepForeign copies into t.foreign the lines that other programs wrote, if truncating the file at t.end would remove
// those lines.
func (t *tail) keepForeign(r *backReader, others []line, size int64) {
	for _, l := range slices.Backward(others) {
		if l.start >= t.end {
			t.foreign = append(t.foreign, r.bytes(l.start, l.end)...)
		}
		if l.end == size && r.bytes(size-1, size)[0] != '\n' {
			t.foreign = append(t.foreign, '\n')
		}
	}
}

// repair removes the damaged lines from the end of the file, and syncs the file. The file then ends with a complete
// line. repair returns the file's new size.
func (t *tail) repair(fsys vfs.FS) (int64, error) {
	store := vfs.Rewrite
	if t.cut {
		store = vfs.Salvage
	}
	if err := store(fsys, t.path, t.run, t.end); err != nil || len(t.foreign) == 0 {
		return t.end, err
	}
	file, err := fsys.OpenFile(t.path, os.O_WRONLY|os.O_APPEND)
	if err != nil {
		return 0, err
	}
	_, err = file.Write(t.foreign)
	return t.end + int64(len(t.foreign)), errors.Join(err, file.Sync(), file.Close())
}

// A line is the part of a file up to a newline, or up to its end.
type line struct {
	start, end int64
	mark       envelope.Mark
	marked     bool
	beginsRun  bool
	broken     bool // set if relay wrote the line, and the line is incomplete or has zero bytes
}

// A backReader reads a file from its end. After the first error it keeps that error, and reads only zeros.
type backReader struct {
	file     io.ReaderAt
	window   []byte
	windowAt int64
	err      error
}

const windowBytes = 64 << 10

// bytes returns a range of the file. The slice is valid until the next call.
func (r *backReader) bytes(from, to int64) []byte {
	if from < r.windowAt || to > r.windowAt+int64(len(r.window)) {
		r.windowAt = max(min(from, to-windowBytes), 0)
		r.window = append(r.window[:0], make([]byte, to-r.windowAt)...)
		if r.err == nil {
			_, r.err = r.file.ReadAt(r.window, r.windowAt)
		}
	}
	return r.window[from-r.windowAt : to-r.windowAt]
}

// lineBefore returns the line that ends at an offset.
func (r *backReader) lineBefore(end int64) line {
	ending := r.bytes(max(end-int64(maxMarkField), 0), end)
	l := line{end: end}
	last := ending[len(ending)-1]
	l.mark, l.beginsRun, l.marked = parseMark(ending)

	var holed bool
	l.start, holed = r.lineStart(end)
	if end-l.start >= maxLine {
		return line{start: l.start, end: end}
	}
	if holed || last != '\n' {
		openingEnd := min(l.start+int64(len(lineOpening)), end)
		opening, _, _ := strings.Cut(string(r.bytes(l.start, openingEnd)), "\x00")
		l.broken = strings.HasPrefix(lineOpening, opening) && (holed || last == 0 || !r.isForeignJSON(l))
	}
	if holed && !l.broken {
		return line{start: l.start, end: end}
	}
	return l
}

// lineStart returns where the line that ends at an offset starts, and whether it has a zero byte.
func (r *backReader) lineStart(end int64) (start int64, holed bool) {
	const step = 1024
	for start = end - 1; start > 0 && end-start < maxLine && r.err == nil; {
		b := r.bytes(max(start-step, 0), start)
		newline := bytes.LastIndexByte(b, '\n')
		b = b[newline+1:]
		start -= int64(len(b))
		holed = holed || bytes.IndexByte(b, 0) >= 0
		if newline >= 0 {
			break
		}
	}
	if r.err != nil {
		return 0, false
	}
	return start, holed
}

// isForeignJSON reports whether another program wrote a line that has no final newline. That is assumed if the line is
// complete JSON and has no mark.
func (r *backReader) isForeignJSON(l line) bool {
	if l.end-l.start > runBytes {
		return false
	}
	text := r.bytes(l.start, l.end)
	_, _, marked := parseMark(slices.Concat(text, []byte("\n")))
	return !marked && json.Valid(text)
}
