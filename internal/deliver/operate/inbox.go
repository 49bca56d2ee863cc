package operate

import (
	"fmt"

	"github.com/relay/relay/internal/api"
)

// explainInbox says why an inbox's messages wait although the inbox is not paused or backing off.
func (s *Snapshot) explainInbox(d *Destination, out *api.Destination) {
	in := out.Inbox
	unfetched := d.Dispatcher.Runnable && in.Fetching == 0 &&
		(in.LastFetch == nil || s.elapsed(*in.LastFetch) >= noticeable)
	if unfetched && in.Leased == 0 {
		out.Cause = "Nobody is fetching from this inbox."
		if in.LastFetch != nil {
			out.Cause += fmt.Sprintf(" The last fetch was %s ago.", s.elapsed(*in.LastFetch))
		}
		out.NextStep = fmt.Sprintf("Messages are kept. Start a worker, such as `relay receive %s`.", d.Name)
		return
	}

	d.explainParked(out)
	if out.Cause == "" {
		s.explainPace(d, out)
	}
	if out.Cause == "" && in.Leased > 0 && out.OldestPendingSeconds >= noticeable.Seconds() {
		out.Stuck = false
		out.Cause = fmt.Sprintf("Workers hold %s.", Messages(uint64(in.Leased)))
		out.NextStep = "A message that is not acknowledged can be fetched again once its lease runs out."
	}
}
