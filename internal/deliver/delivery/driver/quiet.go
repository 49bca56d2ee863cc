package driver

// A Quiet lets a periodic job do nothing while the version of its input stays the same.
//
// The job runs twice for each version. A commit changes the version just before it changes the state in memory, so
// the first run may have missed it.
type Quiet[Version comparable] struct {
	version Version
	runs    int // at that version
}

// At reports whether the job has nothing to do at a version. If not, the caller must run the job.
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

// Reset has the job run again, as after a failure.
func (q *Quiet[Version]) Reset() { q.runs = 0 }
