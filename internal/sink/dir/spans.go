package dir

import "slices"

// maxSpans limits the gaps in a file that is being built, and so the size of its note.
const maxSpans = 1024

// spans are the ranges of a file's bytes that have arrived. They are in rising order, and no two of them touch. Each is
// the offset of its first byte, and the offset after its last byte.
type spans [][2]int64

// with returns the spans after the bytes from start up to end have arrived.
func (s spans) with(start, end int64) spans {
	first := 0
	for first < len(s) && s[first][1] < start {
		first++
	}
	after := first
	for ; after < len(s) && s[after][0] <= end; after++ {
		start = min(start, s[after][0])
		end = max(end, s[after][1])
	}
	return slices.Replace(s, first, after, [2]int64{start, end})
}

// covers reports whether all the bytes from start up to end have arrived.
func (s spans) covers(start, end int64) bool {
	return start == end ||
		slices.ContainsFunc(s, func(span [2]int64) bool { return span[0] <= start && end <= span[1] })
}

// touches reports whether a part at the given offset would extend one of the spans.
func (s spans) touches(offset int64) bool {
	return slices.ContainsFunc(s, func(span [2]int64) bool { return span[0] <= offset && offset <= span[1] })
}

// end returns the offset after the last byte that has arrived.
func (s spans) end() int64 {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1][1]
}

func (s spans) bytes() (n int64) {
	for _, span := range s {
		n += span[1] - span[0]
	}
	return n
}
