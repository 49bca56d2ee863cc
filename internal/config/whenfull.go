package config

// The values of Destination.WhenFull.
const (
	Refuse     = "refuse"
	DropOldest = "drop_oldest"
)

func (l *loader) checkWhenFull(path string, d *Destination) {
	path += ".when_full"
	l.require(d.WhenFull == Refuse || d.WhenFull == DropOldest, path, "want %s or %s", Refuse, DropOldest)
	l.require(d.WhenFull != DropOldest || d.MaxPendingBytes > 0, path,
		"%s needs max_pending_bytes, which says how much to keep", DropOldest)
}

// refuseDropping reports a problem for each destination that could drop the messages of a source that keeps its items.
// A dropped message counts as discarded, so the source would delete the only copy that is left.
func (l *loader) refuseDropping(c *Config, s *SourceEntry) {
	if !s.KeepsItems() {
		return
	}
	for i := range c.Destinations {
		d := &c.Destinations[i]
		onlyTopic := s.kind().onlyTopic
		gets := onlyTopic == nil || d.takes(onlyTopic(s))
		l.require(d.WhenFull != DropOldest || !gets, destinationPath(i)+".when_full",
			"%s could drop the messages of source %s, which would then delete their originals; "+
				"use %s, and they wait at the source", DropOldest, quoteKey(s.Name), Refuse)
	}
}
