package operate

import (
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/deliver/forward"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/store/routing"
)

// A Snapshot is the state of a node's delivery at one moment. The queues of sites are not part of that moment: their
// state is read later, when it is needed.
type Snapshot struct {
	Now          time.Time
	RetryEnabled bool
	Destinations []Destination     // the configured destinations
	Streams      map[string]Stream // the open streams on which sites receive, by the site's name
	Rivals       []string          // each site name under which two different relays recently asked to receive
	NoUpgrade    map[string]bool   // the sites that cannot receive, because a proxy drops their upgrade

	Deduped uint64 // dedupe has checked every record before this position
	Dedupe  Dedupe
}

// find returns the destination or site that has the queue with this name, or nil.
func (s *Snapshot) find(name string) *Destination {
	name, site := routing.SplitRoute(name)
	for i := range s.Destinations {
		switch d := &s.Destinations[i]; {
		case d.Name != name:
		case site == "":
			return d
		case d.Fleet != nil:
			if found := d.Fleet.Sites.Site(site); found != nil {
				return d.site(found)
			}
		}
	}
	return nil
}

// Dedupe is the state of the node's dedupe, as the status needs it.
type Dedupe struct {
	Traits     dedupe.Traits
	Stats      dedupe.Stats
	Pending    uint64 // how many records dedupe has not checked yet
	Duplicates uint64
	Err        error
	Oldest     time.Time // when the first record of the deduper's latest batch was accepted
	Asked      time.Time // when dedupe began to wait for its store of claims; zero if it is not waiting
}

// A Destination is the state of one destination.
type Destination struct {
	Name      string
	Traits    sink.Traits
	Address   string
	WireBytes uint64
	Timeout   time.Duration
	Rate      float64
	Bandwidth int

	MaxPendingBytes uint64
	DropOldest      bool
	UnderWay        UnderWay // set only while the destination is still for DropOldest

	Gate         api.Destination // the destination's state (such as backoff), last error and next attempt
	RetryEnabled bool
	Counts       forward.Counts
	Oldest       time.Time // when the first queued message was accepted; zero if that is not known

	Unanswered time.Time // since when sends have been waiting for an answer; zero if no send is waiting
	Carried    uint64    // the bytes that have crossed the network since then; zero for a driver that leases
	Throttled  time.Time // the end of the latest wait that the rate limit caused
	Trouble    error     // this node's own failure to read or park messages
	RecheckErr error     // why dedupe failed to check again the messages that another node has claimed
	Losses     Losses

	Sender     ordered.Trouble
	Dispatcher *Dispatcher // the state of the calls or leases; nil unless this is a webhook or an inbox
	Link       *Link       // the link's state; nil unless the destination is another relay
	Fleet      *Fleet      // the sites' state; nil unless the destination has sites
}

// Link is the state of a destination that is another relay.
type Link struct {
	Streams  bool
	Skew     time.Duration // the difference between the two nodes' clocks
	Spending *ordered.Spending
	Receive  *api.Receive // the state of receiving as a site; nil unless this node does so over the link
	// Unreachable is why a site has no stream that is only for admin requests, although it needs one.
	Unreachable error

	Lingering bool      // set if the link has asked for receipts, and some messages are still unsettled
	Failure   error     // why a receiver that has unsettled messages did not answer
	ResendAt  time.Time // when the unsettled messages of a receiver that does not answer will go to another receiver

	Ungrouped bool // set if the receivers do not share their claims, so repeats can pass
	Balanced  bool // set if several receivers answer at one address
	Cloned    bool // set if several receivers run on copies of one data directory
}

// Dispatcher is the state of a webhook's calls, or of an inbox's leases.
type Dispatcher struct {
	Calling   int
	LastError error
	Streak    int // how many calls in a row have failed
	Refusals  int // how many messages in a row the webhook has refused; zero if too few to report
	Refusal   sink.Reply
	NoRoom    error // set if the webhook is not called because there is no room to store its reply

	Inbox    *api.Inbox // the inbox's status; nil for a webhook
	Runnable bool       // set if some message is ready, and waits only for a worker to fetch it
}

// Losses record when a destination last showed that it may have lost messages that it had acknowledged.
type Losses struct {
	NotRetained time.Time // when the destination last lost messages, some of which were no longer stored here
}

// LossStands is how long the status warns that a destination has lost messages. A replay ends the warning sooner.
const LossStands = 7 * 24 * time.Hour
