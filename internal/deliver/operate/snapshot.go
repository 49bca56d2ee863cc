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

// A Snapshot is the state of a node's delivery at one moment. Only the queues of sites are read later.
type Snapshot struct {
	Now          time.Time
	RetryEnabled bool
	Destinations []Destination     // the configured ones
	Streams      map[string]Stream // by site
	Rivals       []string          // the sites under whose names two relays have lately asked to receive

	Deduped uint64 // the position before which every record has its verdict
	Dedupe  Dedupe
}

// find returns a destination, or one of its sites by the name of that one's queue, or nil.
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
	Pending    uint64 // records with no verdict yet
	Duplicates uint64
	Err        error
	Oldest     time.Time // when the first record of its latest batch was accepted
	Asked      time.Time // since when it has waited for the store; zero: it does not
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

	Gate         api.Destination // what the gate says of it
	RetryEnabled bool
	Counts       forward.Counts
	Oldest       time.Time // when its first queued message was accepted, if that is known

	Unanswered time.Time // since when sends have been under way with no answer; zero if none is
	Throttled  time.Time // until when the rate last held a send back
	Trouble    error     // the node's own failure to read or park
	RecheckErr error     // dedupe's, on the copies that wait on a claim
	Losses     Losses

	Sender     ordered.Trouble
	Dispatcher *Dispatcher // nil unless it takes single messages
	Link       *Link       // nil unless it is another relay
	Fleet      *Fleet      // nil unless it has sites
}

// Link is the state of a destination that is another relay.
type Link struct {
	Streams  bool
	Skew     time.Duration // as in envelope.Ack
	Spending *ordered.Spending
	Receive  *api.Receive // nil unless this node receives on it

	Lingering bool      // receipts have been asked for, and have left something unsettled
	Failure   error     // why a receiver that holds something did not answer
	ResendAt  time.Time // when its messages go again, if it stays silent while another answers

	Ungrouped, Balanced bool // see ordered.Receivers.Spread
	Cloned              bool // see ordered.Receivers.Cloned
}

// Dispatcher is the state of a destination's calls.
type Dispatcher struct {
	Calling   int
	LastError error
	Streak    int // see dispatch.Dispatcher.Streak
	Refusals  int // in a row, if they are enough to report
	Refusal   sink.Reply
	NoRoom    error // why no call is made, if its reply could not be stored

	Inbox    *api.Inbox // nil for a webhook
	Runnable bool       // some message waits for nothing but a fetch
}

// Losses are when a destination last showed that messages which it had acknowledged may be lost.
type Losses struct {
	NotRetained time.Time // it lost some, and they could not all be sent again
}

// LossStands is how long a warning of loss stands, unless a replay ends it.
const LossStands = 7 * 24 * time.Hour
