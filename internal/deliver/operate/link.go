package operate

import (
	"fmt"
	"strings"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
)

func (d *Destination) describeLink() api.Link {
	c := &d.Counts
	l := d.Link
	out := api.Link{
		Forwarded:     c.Forwarded,
		RemoteDead:    c.RemoteDead,
		RemoteDelayed: c.RemoteDelayed,
		Superseded:    c.Superseded,
	}
	if l == nil {
		return out
	}
	out.ClockOffsetSeconds = api.ClockOffset(l.Skew)
	out.Carrier = "post"
	if l.Streams {
		out.Carrier = "stream"
	}
	out.Receive = l.Receive
	if s := l.Spending; s != nil {
		out.Budget = &api.Budget{Bytes: s.Bytes, LeftBytes: s.Left(), RenewsAt: s.Renews().UTC()}
	}
	return out
}

// explainForwarded says why messages that were forwarded to another relay are not delivered yet.
func (s *Snapshot) explainForwarded(d *Destination, out *api.Destination) {
	l := d.Link
	forwarded := Messages(out.Forwarded)
	switch {
	case l == nil || out.Forwarded == 0:
	case l.Failure != nil:
		out.LastError = l.Failure.Error()
		const text = "Receipts are missing for up to %s, since a receiver does not answer: %s"
		out.Cause = fmt.Sprintf(text, forwarded, out.LastError)
		out.NextStep = "Copies are kept, and relay asks again within a minute. `relay resend` sends them again now."
		if !l.ResendAt.IsZero() {
			const text = "Copies are kept. Another receiver answers, and gets them in %s unless this one returns. " +
				"`relay resend` sends them now."
			out.NextStep = fmt.Sprintf(text, max(l.ResendAt.Sub(s.Now), 0).Round(time.Second))
		}
	case out.RemoteDead > 0:
		out.Cause = fmt.Sprintf("The far end has made dead letters of %s.", Messages(out.RemoteDead))
		out.NextStep = "Copies are kept. `relay messages --state forwarded` gives the reasons; " +
			"replay or discard them there."
	case out.RemoteDelayed == out.Forwarded:
		out.Stuck = false
		out.Cause = fmt.Sprintf("Relay-Delay holds back %s at the far end.", forwarded)
		out.NextStep = "Copies are kept. Each is delivered when its delay is over."
	case l.Lingering && out.Pending == 0:
		// Do not call the link stuck: the receiver may only be slow, or have a rate limit.
		out.Stuck = false
		out.Cause = fmt.Sprintf("The receiver holds %s that it has not delivered yet.", forwarded)
		out.NextStep = "Copies are kept until it has. `relay status` at the receiver says why they wait."
	}
}

func (d *Destination) linkWarnings() (warnings []string) {
	l := d.Link
	if l == nil {
		return nil
	}
	if r := l.Receive; r != nil && r.LastError != "" {
		const text = "Destination %q cannot receive from %s. Messages are kept there, and relay tries again."
		warnings = append(warnings, fmt.Sprintf(text, d.Name, strings.TrimSuffix(r.LastError, ".")))
	}
	if l.Unreachable != nil {
		const text = "Destination %q has no stream for admin requests, so `--at` cannot reach this node from %v"
		warnings = append(warnings, fmt.Sprintf(text, d.Name, l.Unreachable))
	}
	if l.Ungrouped {
		const text = "The receivers of destination %q cannot drop each other's repeats, " +
			"so a failover or a resend may deliver a message twice. Give them the same dedupe.redis and dedupe.group."
		warnings = append(warnings, fmt.Sprintf(text, d.Name))
	}
	if l.Cloned {
		const text = "Destination %q reaches clones: several relays that run on copies of one data directory. " +
			"Messages may arrive out of order or twice. Drain all but one of them, and give each an empty directory."
		warnings = append(warnings, fmt.Sprintf(text, d.Name))
	}
	if l.Balanced && !l.Streams {
		const text = "Destination %q reaches several receivers at one address by POST, " +
			"so a key's messages may arrive out of order. Let the load balancer pass WebSocket upgrades."
		warnings = append(warnings, fmt.Sprintf(text, d.Name))
	}
	return warnings
}

// remote returns a forwarded message's state at the receiver, as the admin API shows it. It returns nil for a state
// that the API does not show.
func remote(s envelope.State) *api.Remote {
	if reason, dead := s.Dead(); dead {
		return &api.Remote{State: api.Dead, Reason: reason}
	}
	switch s {
	case envelope.Pending:
		return &api.Remote{State: api.Pending}
	case envelope.Delayed:
		return &api.Remote{State: api.Delayed}
	case envelope.Retrying:
		return &api.Remote{State: api.Retrying}
	}
	return nil
}
