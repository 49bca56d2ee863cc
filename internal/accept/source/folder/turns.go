package folder

// mediumParts is the most parts that a file of the middle class has.
const mediumParts = 64

// turns decides which file is read next.
//
// Files are in three classes by size: one part, up to mediumParts, and more. Within a class they go one after another,
// in the order in which they became ready. The classes take turns, so a photo does not wait for a whole video.
type turns struct {
	classes [3][]*file
	next    int // the class whose turn it is
}

// add puts a file at the end of its class, unless it is there already.
func (t *turns) add(f *file, parts int64) {
	if f.queued {
		return
	}
	f.queued = true
	class := 0
	switch {
	case parts > mediumParts:
		class = 2
	case parts > 1:
		class = 1
	}
	t.classes[class] = append(t.classes[class], f)
}

// any reports whether some file waits to be read.
func (t *turns) any() bool { return len(t.waiting()) > 0 }

// waiting returns the class whose turn it is. Its first file is in the stage reading, and the others may not be. The
// result is empty if no file waits.
func (t *turns) waiting() []*file {
	for range t.classes {
		class := t.classes[t.next]
		for len(class) > 0 && class[0].stage != reading {
			class[0].queued = false
			class[0] = nil
			class = class[1:]
		}
		t.classes[t.next] = class
		if len(class) > 0 {
			return class
		}
		t.pass()
	}
	return nil
}

// pass gives the turn to the next class.
func (t *turns) pass() { t.next = (t.next + 1) % len(t.classes) }
