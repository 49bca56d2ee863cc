package sites

import (
	"errors"
	"maps"
	"time"

	"github.com/relay/relay/transport"
)

// rivalStands is how long `relay status` keeps warning after two relays have tried to receive under one site's name.
const rivalStands = 10 * time.Minute

// Streams are the open streams on which sites receive, one for each site. Only the node's event loop may use them.
type Streams struct {
	open      map[string]*transport.Downlink // each site's open stream, by the site's name
	takeovers map[string]takeover            // the last replacement of each site's stream, by the site's name
	noUpgrade map[string]bool                // the sites whose latest request for a stream had lost its upgrade
}

// A takeover is the last time that a site's open stream was replaced by the stream of another process.
type takeover struct {
	at    time.Time
	rival bool // set if the new process seems to be a second relay, and not the same relay after a restart
}

// NewStreams returns an empty set of streams.
func NewStreams() *Streams {
	return &Streams{
		open:      map[string]*transport.Downlink{},
		takeovers: map[string]takeover{},
		noUpgrade: map[string]bool{},
	}
}

// Of returns a site's stream, or nil.
func (s *Streams) Of(site string) *transport.Downlink { return s.open[site] }

// All yields each site that has a stream, with that stream.
func (s *Streams) All(yield func(string, *transport.Downlink) bool) { maps.All(s.open)(yield) }

// Add makes a stream the current stream of its site. If the site already has a stream, Add closes that older stream.
func (s *Streams) Add(stream *transport.Downlink) {
	if old := s.open[stream.Site]; old != nil {
		if old.Run != stream.Run && old.Context().Err() == nil {
			again := time.Since(s.takeovers[stream.Site].at) < rivalStands
			s.takeovers[stream.Site] = takeover{at: time.Now(), rival: old.Node != stream.Node || again}
		}
		old.Drop(errors.New("a newer stream has taken its place"))
	}
	s.open[stream.Site] = stream
	delete(s.noUpgrade, stream.Site)
}

// NoteNoUpgrade records that a site's request for a stream had lost its upgrade. The site's next stream ends the note.
func (s *Streams) NoteNoUpgrade(site string) {
	if s.open[site] == nil {
		s.noUpgrade[site] = true
	}
}

// NoUpgrade returns the sites for which NoteNoUpgrade stands.
func (s *Streams) NoUpgrade() map[string]bool { return maps.Clone(s.noUpgrade) }

// Remove forgets a stream. It returns false, and does nothing, if this is not the site's current stream.
func (s *Streams) Remove(stream *transport.Downlink) bool {
	if s.open[stream.Site] != stream {
		return false
	}
	delete(s.open, stream.Site)
	return true
}

// Rivals returns the names of the sites for which two different relays have recently tried to receive.
func (s *Streams) Rivals() (sites []string) {
	for site, last := range s.takeovers {
		if time.Since(last.at) >= rivalStands {
			delete(s.takeovers, site)
		} else if last.rival {
			sites = append(sites, site)
		}
	}
	return sites
}
