package operate

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/sites"
	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/retry"
)

// Fleet is the state of a destination's sites.
type Fleet struct {
	Sites     *sites.Fleet
	Connected map[string]*Destination // the connected sites, by name; set only while the destination runs
}

// Stream is the state of the stream on which a site receives.
type Stream struct{ Heard time.Time }

// site returns the state of one of a destination's sites.
func (d *Destination) site(member *sites.Site) *Destination {
	if connected := d.Fleet.Connected[member.Name()]; connected != nil {
		return connected
	}
	away := &Destination{
		Name:   member.Ledger().Queue().Name(),
		Traits: d.Traits,
		Counts: member.Ledger().Counts(),
		Oldest: member.Oldest(),
		Gate:   api.Destination{State: string(retry.Waiting)},
	}
	away.Sender.Doubt = ^uint64(0) // It is not known what the site was last sent, so any record may have been sent.
	return away
}

func (s *Snapshot) connected(site string) bool {
	_, ok := s.Streams[site]
	return ok
}

// describeFleet returns the status of a destination with sites: the counts over all its sites, and why their messages
// are not moving.
func (s *Snapshot) describeFleet(d *Destination) api.Destination {
	var away, stuck []string
	var waiting uint64
	var first api.Destination // the status of the first stuck site, or else of the first site with a reason to wait
	whole := *d
	fleet := &api.Fleet{State: describeState(d.Fleet.Sites)}
	whole.Counts = forward.Counts{}
	// The destination's own dead letters are messages to all sites that no site took.
	whole.Counts.Parked = d.Counts.Parked
	whole.Counts.Dropped = d.Counts.Dropped
	whole.Oldest = time.Time{}

	for _, member := range d.Fleet.Sites.Sites() {
		site := d.site(member)
		whole.Counts.Add(&site.Counts)
		if site.Counts.Queued.Count > 0 && !site.Oldest.IsZero() &&
			(whole.Oldest.IsZero() || site.Oldest.Before(whole.Oldest)) {
			whole.Oldest = site.Oldest
		}
		fleet.Count++
		n := site.Counts.Pending().Count + site.Counts.Forwarded
		switch {
		case s.connected(member.Name()):
			fleet.Connected++
			if n == 0 || d.Fleet.Connected[member.Name()] == nil {
				continue
			}
			described := s.describe(site)
			if described.Stuck {
				stuck = append(stuck, member.Name())
			}
			if described.Cause != "" && (first.Cause == "" || (described.Stuck && !first.Stuck)) {
				first = described
			}
		case n > 0:
			away = append(away, member.Name())
			waiting += n
		}
	}

	out := s.describe(&whole)
	stored, _ := d.Fleet.Sites.Queued()
	out.Sites = fleet
	out.PendingBytes = min(out.PendingBytes, stored.Bytes+whole.Counts.Parked.Bytes)
	fleet.Awaited = len(away)
	switch {
	case out.Cause != "":
	case first.Stuck || (first.Cause != "" && away == nil):
		out.Cause = "At " + first.Target + ": " + first.Cause
		out.NextStep = first.NextStep
		out.LastError = first.LastError
		out.Stuck = first.Stuck
		if len(stuck) > 1 {
			out.NextStep += fmt.Sprintf(" Messages are stuck for %s: see `relay sites`.", named(stuck))
		}
	case away != nil:
		out.Cause = fmt.Sprintf("Not connected, with %s undelivered: %s.", Messages(waiting), named(away))
		out.NextStep = awayStep
		out.Stuck = true
		if blocked := slices.DeleteFunc(away, func(site string) bool { return !s.NoUpgrade[site] }); len(blocked) > 0 {
			out.Cause += fmt.Sprintf(" A proxy drops the WebSocket upgrade of %s.", named(blocked))
			out.NextStep = upgradeStep
		}
	}
	return out
}

const awayStep = "Messages are kept until a site returns. `relay forget NAME --discard` retires one that never will."

const upgradeStep = "Messages are kept. Let the proxy pass the headers Upgrade and Connection, for the path /v1/link."

// named sorts names in place, and joins them with commas. With more than four names, it gives only the first three, as
// in "a, b, c and 2 more".
func named(names []string) string {
	slices.SortFunc(names, api.Naturally)
	if len(names) <= 4 {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:3], ", "), len(names)-3)
}

func (s *Snapshot) siteWarnings() []string {
	if len(s.Rivals) == 0 {
		return nil
	}
	const text = "Two relays have asked to receive as %s. The newer stream wins, " +
		"so each gets only some of the messages. Give each relay an invite of its own."
	return []string{fmt.Sprintf(text, named(slices.Clone(s.Rivals)))}
}

// Sites describes every relay that is invited or has a queue here, sorted by name.
func (o *Operator) Sites(s *Snapshot, invited []string) []api.Site {
	byName := map[string]*api.Site{}
	site := func(name string) *api.Site {
		if byName[name] == nil {
			byName[name] = &api.Site{Name: name, Destinations: []string{}}
		}
		return byName[name]
	}

	for _, name := range invited {
		site(name).Invited = true
	}
	for i := range s.Destinations {
		if d := &s.Destinations[i]; d.Fleet != nil {
			for _, member := range d.Fleet.Sites.Sites() {
				s.addQueue(site(member.Name()), d, member)
			}
		}
	}
	for _, origin := range o.intake.Origins() {
		if known := byName[origin.Name]; known != nil {
			known.LastHeard = &origin.LastHeard
			known.Backlog = origin.Backlog
			known.Silent = origin.State == "silent"
		}
	}

	all := make([]api.Site, 0, len(byName))
	for _, name := range slices.SortedFunc(maps.Keys(byName), api.Naturally) {
		out := byName[name]
		stream, connected := s.Streams[name]
		heard := o.intake.LastHeard(name)
		out.Connected = connected
		if stream.Heard.After(heard) {
			heard = stream.Heard
		}
		if !heard.IsZero() && (out.LastHeard == nil || heard.After(*out.LastHeard)) {
			out.LastHeard = new(heard.UTC())
		}
		all = append(all, *out)
	}
	return all
}

func (s *Snapshot) addQueue(out *api.Site, d *Destination, member *sites.Site) {
	site := d.site(member)
	c := &site.Counts
	out.Destinations = append(out.Destinations, d.Name)
	out.Receive = member.Asked()
	out.Pending += c.Pending().Count
	out.Forwarded += c.Forwarded
	out.Delivered += c.Delivered
	out.Dead += c.Parked.Count[parked.Dead]
	out.RemoteDead += c.RemoteDead
	switch {
	case out.Cause != "" || c.Pending().Count+c.Forwarded == 0:
	case !out.Invited:
		out.Cause = "It is revoked."
		out.NextStep = "Messages are kept. Invite it again under the same name, or run `relay forget NAME --discard`."
	case s.NoUpgrade[out.Name]:
		out.Cause = "It asks to receive, but a proxy on the way drops its WebSocket upgrade."
		out.NextStep = upgradeStep
	case !s.connected(out.Name) && out.Receive == nil:
		out.Cause = "It has never asked to receive."
		out.NextStep = "Messages are kept. Start it with `receive` on its destination for this secondary."
	case !s.connected(out.Name):
		out.Cause = "It is not connected."
		out.NextStep = awayStep
	default:
		described := s.describe(site)
		out.Cause = described.Cause
		out.NextStep = described.NextStep
	}
}
