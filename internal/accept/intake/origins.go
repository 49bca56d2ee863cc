package intake

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/wire"
	"github.com/relay/relay/internal/store/notekey"
)

// For each relay that sends to this node, the journal stores these uvarints under the key notekey.Origin:
//
//	when the sender was last heard from   Unix ms
//	when the sender last sent messages    Unix ms
//	the sender's backlog
//	the sender's heartbeat                ms
//	the skew of the sender's clock        ms, as two's complement
//
// For each site, the journal stores one uvarint under the key notekey.LastHeard: when the site was last heard on its
// last stream, in Unix ms.

const (
	// Status calls an origin "active" if the origin has sent messages within the duration activeFor. Status calls an
	// origin "silent" if its last heartbeats have not arrived; missedHeartbeats says how many in a row.
	activeFor        = time.Minute
	missedHeartbeats = 3

	// maxOrigins limits how many origins the node remembers. Above the limit, the node forgets the origins that have
	// been silent longest. The node checks the limit each time that trimEvery new origins have appeared.
	maxOrigins = 32768
	trimEvery  = 1024
)

// heard updates the stored facts about a sender, such as when it was last heard. Call it for each batch from that
// sender.
func (in *Intake) heard(sender string, b *envelope.Batch) {
	j := in.dir.Messages
	now := uint64(time.Now().UnixMilli())
	r := wire.Reader{Rest: j.Note(notekey.Origin + sender)}
	backlog := b.Backlog
	heartbeat := b.Heartbeat
	// The sender has changed to another receiver, so its backlog and its heartbeats no longer apply to this node.
	if b.Current != "" && b.Current != in.self.ID {
		backlog = 0
		heartbeat = 0
		if !r.More() {
			return
		}
	}
	if !r.More() {
		count := in.newOrigins.Add(1)
		if count%trimEvery == 1 {
			in.trimOrigins()
		}
	}

	_ = r.Uint() // skip the stored "last heard" time, which the current time replaces
	active := r.Uint()
	if !b.Empty() {
		active = now
	}
	note := wire.Uints(nil, now, active, backlog, uint64(heartbeat.Milliseconds()), uint64(b.Skew.Milliseconds()))
	j.SetNote(notekey.Origin+sender, note)
}

func (in *Intake) trimOrigins() {
	origins := in.Origins()
	slices.SortFunc(origins, func(a, b api.Origin) int { return b.LastHeard.Compare(a.LastHeard) })
	for _, o := range origins[min(len(origins), maxOrigins):] {
		in.dir.Messages.SetNote(notekey.Origin+o.Name, nil)
	}
}

// HeardFrom records when a site was last heard. Call it when the site's stream ends. It never blocks.
func (in *Intake) HeardFrom(site string, at time.Time) {
	if !at.IsZero() {
		in.dir.Messages.SetNote(notekey.LastHeard+site, wire.Uints(nil, uint64(at.UnixMilli())))
	}
}

// LastHeard returns the time that HeardFrom last recorded for a site, or the zero time.
func (in *Intake) LastHeard(site string) time.Time {
	if r := (wire.Reader{Rest: in.dir.Messages.Note(notekey.LastHeard + site)}); r.More() {
		return time.UnixMilli(int64(r.Uint()))
	}
	return time.Time{}
}

// Knows reports whether Origins lists a name.
func (in *Intake) Knows(name string) bool { return in.dir.Messages.Note(notekey.Origin+name) != nil }

// Origins lists the relays that have sent to this node, sorted by name.
func (in *Intake) Origins() []api.Origin {
	notes := in.dir.Messages.Notes(notekey.Origin)
	origins := make([]api.Origin, 0, len(notes))
	for _, name := range slices.Sorted(maps.Keys(notes)) {
		r := wire.Reader{Rest: notes[name]}
		heard := time.UnixMilli(int64(r.Uint()))
		active := time.UnixMilli(int64(r.Uint()))
		backlog := r.Uint()
		heartbeat := time.Duration(r.Uint()) * time.Millisecond
		skew := time.Duration(r.Uint()) * time.Millisecond

		o := api.Origin{
			Name:             name,
			LastHeard:        heard.UTC(),
			Backlog:          backlog,
			HeartbeatSeconds: heartbeat.Seconds(),
			State:            "quiet",
		}
		o.ClockOffsetSeconds = api.ClockOffset(-skew)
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

// Forget removes an origin from the list that Origins returns, until the origin is heard again. The marks of its lanes
// stay, so that no message is repeated if the origin comes back.
func (in *Intake) Forget(origin string) error {
	j := in.dir.Messages
	j.SetNote(notekey.LastHeard+origin, nil)
	if j.Note(notekey.Origin+origin) == nil {
		const text = "%w: no site or origin is named %.80q; `relay sites` and `relay status` list them"
		return fmt.Errorf(text, api.ErrNotFound, origin)
	}
	j.SetNote(notekey.Origin+origin, nil)
	return j.Sync()
}
