package intake

import (
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/wire"
)

// originPrefix and a sender's name are the key of a note: when it was last heard from and when it
// last sent messages (Unix ms), its backlog, and its heartbeat (ms).
const originPrefix = "origin/"

// forwarderNote exists once any message has arrived on the link.
const forwarderNote = "forwarder"

const (
	activeFor        = time.Minute
	missedHeartbeats = 3
)

func (in *Intake) heard(sender string, b *envelope.Batch) {
	j, now := in.dir.Messages, uint64(time.Now().UnixMilli())
	r := wire.Reader{Rest: j.Note(originPrefix + sender)}
	_, active := r.Uint(), r.Uint()
	if !b.Empty() {
		active = now
		j.SetNote(forwarderNote, []byte{1})
	}
	j.SetNote(originPrefix+sender, wire.Uints(nil, now, active, b.Backlog, uint64(b.Heartbeat.Milliseconds())))
}

// Forwarder reports whether the journal may hold messages of other origins.
func (in *Intake) Forwarder() bool { return in.dir.Messages.Note(forwarderNote) != nil }

// Origins lists the relays that have sent to this one, by name.
func (in *Intake) Origins() []api.Origin {
	notes := in.dir.Messages.Notes(originPrefix)
	origins := make([]api.Origin, 0, len(notes))
	for _, name := range slices.Sorted(maps.Keys(notes)) {
		r := wire.Reader{Rest: notes[name]}
		heard, active := time.UnixMilli(int64(r.Uint())), time.UnixMilli(int64(r.Uint()))
		backlog, heartbeat := r.Uint(), time.Duration(r.Uint())*time.Millisecond
		o := api.Origin{Name: name, LastHeard: heard.UTC(), Backlog: backlog, HeartbeatSeconds: heartbeat.Seconds(), State: "quiet"}
		switch {
		case heartbeat > 0 && time.Since(heard) > missedHeartbeats*heartbeat:
			o.State = "silent"
		case time.Since(active) < activeFor:
			o.State = "active"
		}
		origins = append(origins, o)
	}
	return origins
}
