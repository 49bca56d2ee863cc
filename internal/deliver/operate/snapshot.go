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

// A Snapshot is the state of a node's delivery at one moment. The exception is the queues of sites, which are read when
// they are needed.
type Snapshot struct {
	Now          time.Time
	RetryEnabled bool
	Destinations []Destination     // the configured destinations
	Streams      map[string]Stream // by site
	Rivals       []string          // the site names that two relays have recently both used to receive

	Deduped uint64 // every record before this position has its verdict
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

// Dedupe is the state of the deduper.
type Dedupe struct {
	Traits     dedupe.Traits
	Stats      dedupe.Stats
	Pending    uint64 // how many records have no verdict yet
	Duplicates uint64
	Err        error
	Oldest     time.Time // when the first record of the deduper's latest batch was accepted
	Asked      time.Time // when the deduper began to wait for the store; zero if it is not waiting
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

	Gate         api.Destination // the state, last error and next attempt, as the retry gate reports them
	RetryEnabled bool
	Counts       forward.Counts
	Oldest       time.Time // when the first queued message was accepted; zero if that is not known

	Unanswered time.Time // since when sends have been waiting for an answer; zero if no send is waiting
	Throttled  time.Time // the end of the latest wait that the rate limit caused
	Trouble    error     // this node's own failure to read or park messages
	RecheckErr error     // why dedupe gave no new verdict for the contested messages
	Losses     Losses

	Sender     ordered.Trouble
	Dispatcher *Dispatcher // nil unless the destination is a webhook or an inbox
	Link       *Link       // nil unless the destination is another relay
	Fleet      *Fleet      // nil unless the destination has sites
}

// Link is the state of a destination that is another relay.
type Link struct {
	Streams  bool
	Skew     time.Duration // the difference between the two nodes' clocks; see envelope.Ack
	Spending *ordered.Spending
	Receive  *api.Receive // nil unless this node also receives messages over the link

	Lingering bool      // receipts were asked for, and some messages are still unsettled
	Failure   error     // why a receiver that has unsettled messages did not answer
	ResendAt  time.Time // when that silent receiver's messages will be sent to another receiver

	Ungrouped bool // the receivers cannot drop each other's repeats; see ordered.Receivers.Spread
	Balanced  bool // several receivers answer at one address; see ordered.Receivers.Spread
	Cloned    bool // several receivers run on copies of one data directory; see ordered.Receivers.Cloned
}

// Dispatcher is the state of a webhook's calls, or of an inbox's leases.
type Dispatcher struct {
	Calling   int
	LastError error
	Streak    int // how many calls in a row have failed; see dispatch.Dispatcher.Streak
	Refusals  int // how many messages in a row were refused; zero if they are too few to report
	Refusal   sink.Reply
	NoRoom    error // set if no call is made because there is no room for its reply

	Inbox    *api.Inbox // nil for a webhook
	Runnable bool       // some message is ready, and waits only for a worker to fetch it
}

// Losses record when a destination last showed that it may have lost messages that it had acknowledged.
type Losses struct {
	NotRetained time.Time // when it lost messages that could not all be sent again
}

// LossStands is how long status warns of a loss. A replay ends the warning sooner.
const LossStands = 7 * 24 * time.Hour
