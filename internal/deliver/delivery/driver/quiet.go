package driver

// A Quiet lets a periodic job skip its work while the version of its input stays the same.
//
// The job runs twice for each version, because its first run may see old input: a commit changes the version just
// before it changes the state in memory.
type Quiet[Version comparable] struct {
	version Version
	runs    int // how many times the job has run since the version last changed
}

// At reports whether the job can be skipped, given the current version of its input. If At returns false, the caller
// must run the job.
func (q *Quiet[Version]) At(version Version) bool {
	if version != q.version {
		q.version = version
		q.runs = 0
	}
	if q.runs == 2 {
		return true
	}
	q.runs++
	return false
}

// Reset makes the job run again even if its input is unchanged. Call it after the job has failed.
func (q *Quiet[Version]) Reset() { q.runs = 0 }
