package operate

import (
	"fmt"
	"strings"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/parked"
)

// asOf is the token that a dry run returns, and that the operator passes to the real command. It records when the dry
// run happened and how many messages it counted, so that the real command changes no other messages.
type asOf struct {
	moment        parked.Moment // every message that the dry run counted as a dead letter was one by this moment
	head          uint64        // every record that the dry run counted was first stored before this position
	count         int
	since, before int64 // the filter's times in Unix nanoseconds, fixed because "1h ago" changes over time
}

const asOfFormat = "%x.%x.%x.%x.%x"

func (a *asOf) String() string {
	return fmt.Sprintf(asOfFormat, uint64(a.moment), a.head, a.count, a.since, a.before)
}

func parseAsOf(text string) (*asOf, error) {
	a := &asOf{}
	_, err := fmt.Sscanf(text, asOfFormat, &a.moment, &a.head, &a.count, &a.since, &a.before)
	if err != nil || a.String() != text {
		return nil, fmt.Errorf("%w: as_of must be that of a dry run", api.ErrInvalid)
	}
	return a, nil
}

// unixNano returns a filter's time in Unix nanoseconds, for storing in a token. It returns zero if the time need not be
// stored: for the zero time, and for a time in the far future.
func unixNano(t time.Time) int64 {
	// A year after 2261 does not fit in Unix nanoseconds. It cannot come from a relative time such as "1h ago", so it
	// need not be stored.
	if t.IsZero() || t.Year() > 2261 {
		return 0
	}
	return t.UnixNano()
}

// pin fixes the filter's start and end at the times that an earlier request used, given in Unix nanoseconds. A filter
// such as "1h ago" would otherwise mean a later time in each request.
func (s *selector) pin(since, before int64) {
	if since != 0 && !s.Since.IsZero() {
		s.Since = time.Unix(0, since)
	}
	if before != 0 && !s.Before.IsZero() {
		s.Before = time.Unix(0, before)
	}
}

const pinnedFormat = "%x,%x"

// next returns the token with which a client asks for the next page of a search. The token names the first record of
// that page, and has the filter's times.
func (s *selector) next(r ref) string {
	if s.Since.IsZero() && s.Before.IsZero() {
		return r.String()
	}
	return r.String() + "," + fmt.Sprintf(pinnedFormat, unixNano(s.Since), unixNano(s.Before))
}

func (s *selector) resume(next string) (ref, bool) {
	text, times, pinned := strings.Cut(next, ",")
	var since, before int64
	_, err := fmt.Sscanf(times, pinnedFormat, &since, &before)
	if pinned && err != nil {
		return ref{}, false
	}
	s.pin(since, before)
	return parseRef(text)
}
