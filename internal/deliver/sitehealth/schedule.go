package sitehealth

import (
	"errors"
	"net/http"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/transport"
)

const (
	// reportEvery is the shortest time between two reports that one head office takes from a link.
	reportEvery = 10 * time.Second

	// The wait after a failed report starts at firstRetry, and doubles up to lastRetry.
	firstRetry = 2 * time.Second
	lastRetry  = 5 * time.Minute

	// refusedFor is how long a site sends no report to a relay that takes none, unless the site connects to it anew.
	refusedFor = 24 * time.Hour
)

// A Schedule says when one link of a site must send a report, and to which of its addresses. It does no I/O, and is
// not safe for concurrent use.
//
// A report is due when the site has connected to an address, and when the report has changed. A site that only sends
// does not connect until it has a message. Until then, it reports only what has changed since it last ran.
type Schedule struct {
	notes   Notes
	offices map[string]*office // by address
}

// An office is what a Schedule knows about the relay at one address.
type office struct {
	connection string      // identifies the site's latest connection to the address
	connected  bool        // set from a new connection until the relay has taken a report
	has        *api.Health // the last report that the relay took; nil if it is not known to have one
	tookAt     time.Time

	retryWait time.Duration // the wait after the last failure; zero if the last report did not fail
	retryAt   time.Time
}

// NewSchedule returns the schedule of a link that has not connected yet.
func NewSchedule(notes Notes) *Schedule {
	return &Schedule{notes: notes, offices: map[string]*office{}}
}

func (s *Schedule) at(address string) *office {
	if s.offices[address] == nil {
		s.offices[address] = &office{has: decode(s.notes.Note(notekey.Reported))}
	}
	return s.offices[address]
}

// Connected records the site's present connection to an address. connection is any text that changes when the site
// connects anew.
func (s *Schedule) Connected(address, connection string) {
	if o := s.at(address); o.connection != connection {
		o.connection = connection
		o.connected = true
		o.retryAt = time.Time{}
	}
}

// Due reports whether to send the report h to an address now.
func (s *Schedule) Due(address string, h api.Health, now time.Time) bool {
	switch o := s.at(address); {
	case now.Before(o.retryAt) || now.Sub(o.tookAt) < reportEvery:
		return false
	case o.connected:
		return true
	case o.has == nil:
		return inTrouble(h)
	default:
		return differs(*o.has, h)
	}
}

// Sent records the result of sending the report h to an address.
func (s *Schedule) Sent(address string, h api.Health, now time.Time, err error) {
	o := s.at(address)
	switch {
	case err == nil:
		*o = office{connection: o.connection, has: &h, tookAt: now}
		s.notes.SetNote(notekey.Reported, encode(h))
	case takesNoReports(err):
		o.tookAt = now
		o.retryAt = now.Add(refusedFor)
	default:
		o.retryWait = min(max(2*o.retryWait, firstRetry), lastRetry)
		o.retryAt = now.Add(o.retryWait)
	}
}

// takesNoReports reports whether err comes from a relay that is too old for reports, or that has not invited this node.
func takesNoReports(err error) bool {
	problem, ok := errors.AsType[*transport.Problem](err)
	return ok && (problem.Status == http.StatusNotFound || problem.Status == http.StatusForbidden)
}
