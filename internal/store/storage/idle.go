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

// idleness keeps an idle directory's work from growing with the number of backlogs. While nothing changes, a record can
// become free only by getting older. So with 1,000 sites that each have a backlog, Tidy looks for such records only
// about once a minute.
type idleness struct {
	version  Version
	calls    int // how many calls to Tidy there have been since the version changed
	backlogs int // how many backlogs there were at the last look
}

const (
	backlogsPerCall = 16 // how many backlogs an idle directory looks at in one call to Tidy, on average
	eagerCalls      = 5  // how many calls always look after a change, because cursors move a moment later
)

// due reports whether this call to Tidy must look for records to free.
func (i *idleness) due(version Version) bool {
	if version != i.version {
		i.version = version
		i.calls = 0
	}
	i.calls++
	return i.calls <= eagerCalls || i.calls%(1+i.backlogs/backlogsPerCall) == 0
}
