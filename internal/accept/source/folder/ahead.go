package folder

import (
	"math"
	"time"
)

const (
	// leastAhead and mostAhead limit the bytes that are read before any destination has taken them. One part is always
	// allowed.
	leastAhead = 16 << 10
	mostAhead  = 16 << 20
	// paceTime is about how long the fastest destination should need for those bytes.
	paceTime = 1500 * time.Millisecond
)

// ahead keeps reading only a little ahead of the fastest destination or site.
//
// It allows about as many bytes as that destination has taken in the last paceTime. On a fast link that is enough to
// keep the link busy. On a link of 8 KB a second it is one part, so another message waits for at most that part.
type ahead struct {
	portions []portion // what is stored and not yet taken, oldest first
	bytes    int64     // the sum of their sizes

	pace    float64   // the bytes that were taken lately; older bytes count less
	takenAt time.Time // when pace was last brought up to date
}

// A portion is some consecutive parts of one file.
type portion struct {
	end   uint64 // a journal position after the parts
	file  *file
	try   uint64
	bytes int64
}

// add records that some parts of a file are stored before the journal position end.
func (a *ahead) add(end uint64, f *file, bytes int64) {
	if len(a.portions) == 0 { // The destination was idle until now.
		a.pace = a.paceNow()
		a.takenAt = time.Now()
	}
	a.portions = append(a.portions, portion{end, f, f.try.number, bytes})
	a.bytes += bytes
}

// taken records that some destination has taken everything before a journal position.
func (a *ahead) taken(reached uint64) {
	var bytes int64
	for len(a.portions) > 0 && a.portions[0].end <= reached {
		p := a.portions[0]
		if t := &p.file.try; t.number == p.try {
			t.taken += p.bytes
		}
		bytes += p.bytes
		a.portions[0] = portion{}
		a.portions = a.portions[1:]
	}
	if bytes > 0 {
		a.bytes -= bytes
		// The bytes crossed little by little since the last progress. If all counted as new, one large portion would
		// allow another as large, however long it took.
		took := max(time.Since(a.takenAt).Seconds()/paceTime.Seconds(), math.SmallestNonzeroFloat32)
		a.pace = a.paceNow() + float64(bytes)*-math.Expm1(-took)/took
		a.takenAt = time.Now()
	}
}

func (a *ahead) paceNow() float64 {
	return a.pace * math.Exp(-time.Since(a.takenAt).Seconds()/paceTime.Seconds())
}

// room returns how many more bytes may be read now. If nothing waits to be taken, one part may be read anyway.
func (a *ahead) room() int64 { return min(max(int64(a.paceNow()), leastAhead), mostAhead) - a.bytes }

// poll returns how soon to look again whether a destination has taken more. No event announces that for every kind of
// destination, so the wait is a fraction of the time since the last progress.
func (a *ahead) poll() time.Duration {
	return min(max(time.Since(a.takenAt)/8, time.Millisecond), pollEvery)
}
