package state

import (
	"math"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
)

// longestTransit is the most that the corrections of two messages from one origin are taken to differ because of their
// time on a link. A larger difference means that a clock was set.
const longestTransit = 10 * time.Minute

// A stamp says when a value was accepted. Times are in milliseconds.
type stamp struct {
	at     int64  // the time of acceptance, by head office's clock
	skew   int32  // how much was added to the origin's own time to get at; unknownSkew if that does not fit
	origin uint16 // a hash of the origin's name
	path   uint16 // a hash of the way by which the value came; values on one path come in order; zero is no path
}

const unknownSkew = math.MinInt32

// stampOf returns the stamp of a message that reached head office no later than arrived. path identifies a way on which
// messages keep their order, or is zero.
func stampOf(m *envelope.Envelope, arrived time.Time, path uint64) stamp {
	s := stamp{
		at:     min(m.Born().UnixMilli(), arrived.UnixMilli()),
		skew:   unknownSkew,
		origin: uint16(xxhash.Sum64String(m.Origin)),
	}
	if skew := s.at - m.Time.UnixMilli(); skew > math.MinInt32 && skew <= math.MaxInt32 {
		s.skew = int32(skew)
	}
	if path != 0 {
		s.path = shortHash(path)
	}
	return s
}

// shortHash reduces a random id to 16 bits. The result is never zero.
func shortHash(id uint64) uint16 { return uint16((id>>1)%math.MaxUint16) + 1 }

// mayBeOvertaken reports whether a message has been sent again, so that newer messages may have gone before it.
func mayBeOvertaken(m *envelope.Envelope) bool { return m.Replay || m.Trail.Late || m.Trail.Lost }

// samePath reports whether two values came by the same path.
func (s stamp) samePath(other stamp) bool { return s.path != 0 && s.path == other.path }

// lead returns by how many milliseconds s was accepted after old, which arrived first. The result is negative if s is
// the older value. If old is dated after limit, then head office's clock has been set back, and s counts as newer.
//
// A link's correction includes the time that a batch spent on its way. Say that a price is accepted at 0 s and its
// batch takes 5 s, and that the next price is accepted at 1 s and takes no time. The corrected times are 5 s and 1 s,
// which is the wrong order. So two values of one origin are compared by that origin's own clock.
func (s stamp) lead(old stamp, limit time.Time) int64 {
	corrected := s.at - old.at
	if old.at > limit.UnixMilli() {
		return 1
	}
	if s.origin != old.origin || s.skew == unknownSkew || old.skew == unknownSkew {
		return corrected
	}
	drift := int64(s.skew) - int64(old.skew)
	own := corrected - drift
	switch {
	case s.samePath(old): // The values came in order, so a lead by either clock is right.
		return max(corrected, own)
	case max(drift, -drift) > longestTransit.Milliseconds():
		return corrected
	}
	return own
}
