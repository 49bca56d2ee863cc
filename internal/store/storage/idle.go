package storage

// A Version identifies the state of a directory. Any change to messages, parked messages or notes gives a different
// Version.
type Version struct {
	head    uint64
	changes uint64
	bytes   int64
	damaged int
}

// Version returns the directory's version. It never blocks.
func (d *Dir) Version() Version {
	return Version{
		head:    d.Messages.Head().Position,
		changes: d.Messages.Changes() + d.ParkedLog.Changes(),
		bytes:   d.Messages.Size(),
		damaged: d.Damaged(),
	}
}

// idleness makes Tidy look for records to free less often while the directory does not change. Each look visits every
// backlog, so an idle node's work would otherwise grow with the number of backlogs. Looking rarely is enough, because
// without a change a record can become free only by getting older. For example, with 1,000 sites that each have a
// backlog, Tidy looks about once a minute.
type idleness struct {
	version  Version
	calls    int // how many calls to Tidy there have been since the version changed
	backlogs int // how many backlogs there were when Tidy last looked for records to free
}

const (
	backlogsPerCall = 16 // how many backlogs an idle directory looks at in one call to Tidy, on average
	// eagerCalls is how many calls to Tidy after a change always look for records to free. One call is not enough,
	// because the queues' saved positions move a moment after the change.
	eagerCalls = 5
)

// due reports whether this periodic clean-up must look for records to free. It looks less often while the data
// directory does not change.
func (i *idleness) due(version Version) bool {
	if version != i.version {
		i.version = version
		i.calls = 0
	}
	i.calls++
	return i.calls <= eagerCalls || i.calls%(1+i.backlogs/backlogsPerCall) == 0
}
