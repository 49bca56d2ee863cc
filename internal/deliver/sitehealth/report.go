// Package sitehealth lets head office see which of its sites are in trouble.
//
// At a site, [Of] makes a report from the node's status, and a [Schedule] says when to send it. At head office, a
// [Board] keeps the last report of each site.
package sitehealth

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/relay/relay/internal/api"
)

// maxStuck is the most stuck destinations that a report names.
const maxStuck = 8

// Of returns the report of a site that has this status. remote is the site's setting admin.remote.
func Of(s api.Status, remote string) api.Health {
	h := api.Health{
		Version:      s.Version,
		Full:         s.Storage.Full || s.Storage.Error != "",
		Dead:         s.Dead,
		Stuck:        []api.Stuck{},
		StorageBytes: uint64(max(s.Storage.Bytes, 0)),
		MaxBytes:     uint64(max(s.Storage.MaxBytes, 0)),
		FreeBytes:    uint64(max(s.Storage.FreeBytes, 0)),
		Remote:       remote,
	}
	for _, d := range s.Destinations {
		h.Full = h.Full || d.Full != ""
		if d.Stuck && len(h.Stuck) < maxStuck {
			h.Stuck = append(h.Stuck, api.Stuck{Destination: d.Name, Cause: causeOf(d)})
		}
	}
	return h
}

// causeOf says why a destination is stuck, using only the words in this file.
//
// The cause in the status is not copied, for two reasons. It can quote a sink's answer, which may hold a payload or a
// secret. It also has counts and times, which would make the report change every second.
func causeOf(d api.Destination) string {
	cause := situationOf(d)
	if fault := faultIn(d.LastError); fault != "" {
		cause += ": " + fault
	}
	return cause + "."
}

func situationOf(d api.Destination) string {
	switch {
	case d.RefusesEverything:
		return "The sink refuses every message"
	case d.Budget != nil && strings.HasPrefix(d.Condition.Detail, "the budget "):
		return "Its budget is spent"
	case strings.HasPrefix(d.Condition.Detail, "dedupe: "):
		return "Dedupe cannot check for repeats"
	case d.State == "held":
		return "A send has failed, and retry is off"
	case d.Failures > 0:
		return "Sends fail"
	case d.Sites != nil && d.Sites.Awaited > 0:
		return "Messages wait for sites that are not connected"
	case d.Retrying > 0 && d.LastError != "":
		return "Some messages fail"
	case d.Retrying > 0 && d.Dead > 0:
		return "Messages wait behind a dead letter"
	case d.RemoteDead > 0 && d.Pending == 0:
		return "The far end has made dead letters"
	case d.Forwarded > 0 && d.Pending == 0:
		return "Receipts are missing"
	case d.Inbox != nil:
		return "Messages wait for a worker"
	}
	return "Messages are not moving"
}

// faults are the phrases that a report may repeat from an error. The first phrase that the error contains is used.
var faults = []string{
	"no space left on device", "read-only file system", "input/output error", "permission denied",
	"no such file or directory", "not a directory", "is a directory", "storage is full", "connection refused",
	"connection reset", "no such host", "no route to host", "network is unreachable", "timed out", "timeout",
}

var failureStatus = regexp.MustCompile(`\b[345]\d\d\b`)

// faultIn returns a well-known fault that an error's text names, such as "503 Service Unavailable" or "connection
// refused". It returns "" if the text names none.
func faultIn(text string) string {
	for _, digits := range failureStatus.FindAllString(text, -1) {
		code, _ := strconv.Atoi(digits)
		title := http.StatusText(code)
		if status := digits + " " + title; title != "" && strings.Contains(text, status) {
			return status
		}
	}
	for _, fault := range faults {
		if strings.Contains(text, fault) {
			return fault
		}
	}
	return ""
}

// differs reports whether the report now has news for a head office that has the report before.
//
// The sizes change with every message, so they are news only once the room has changed by a tenth of
// storage.max_bytes.
func differs(before, now api.Health) bool {
	roomChange := max(room(before), room(now)) - min(room(before), room(now))
	return before.Version != now.Version || before.Full != now.Full || before.Dead != now.Dead ||
		before.Remote != now.Remote || before.MaxBytes != now.MaxBytes || !slices.Equal(before.Stuck, now.Stuck) ||
		roomChange > now.MaxBytes/10
}

// room returns by how many bytes a site's data directory can still grow.
func room(h api.Health) uint64 { return min(h.MaxBytes-min(h.StorageBytes, h.MaxBytes), h.FreeBytes) }

func inTrouble(h api.Health) bool { return h.Full || h.Dead > 0 || len(h.Stuck) > 0 }
