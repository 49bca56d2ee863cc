package operate

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/relay/relay/internal/store/parked"
	"github.com/relay/relay/internal/store/routing"
)

// A ref names one record at one destination. As text it is HOME@DESTINATION, or HOME.SERIAL@DESTINATION. HOME stands
// for the journal position at which the record was first stored.
type ref struct {
	home routing.Location // the position at which the record was first stored
	// serial tells apart records from version 1 of the storage format, whose first position is not known exactly. It is
	// zero for all other records.
	serial      uint64
	destination string // the name of the record's queue
}

func parkedRef(m *parked.Message) ref {
	if m.Home == routing.Nowhere {
		return ref{serial: m.Ref, destination: m.Destination}
	}
	return ref{home: m.Home, destination: m.Destination}
}

func (r ref) compare(other ref) int {
	return cmp.Or(
		cmp.Compare(r.home, other.home),
		cmp.Compare(r.serial, other.serial),
		cmp.Compare(r.destination, other.destination),
	)
}

// cursor returns where a scan of the parked store must begin to reach this record.
func (r ref) cursor() parked.Cursor {
	if r.home == routing.Nowhere {
		return parked.Cursor{Ref: r.serial}
	}
	return parked.Cursor{Home: r.home}
}

func (r ref) String() string {
	text := strconv.FormatUint(uint64(r.home), 10)
	if r.serial != 0 {
		text += "." + strconv.FormatUint(r.serial, 10)
	}
	// The name of the unrouted queue is left out, because a shell would interpret its brackets.
	return text + "@" + strings.TrimPrefix(r.destination, routing.Unrouted)
}

func parseRef(text string) (r ref, ok bool) {
	numbers, destination, _ := strings.Cut(text, "@")
	home, serial, _ := strings.Cut(numbers, ".")
	number, _ := strconv.ParseUint(home, 10, 63)
	r.home = routing.Location(number)
	r.serial, _ = strconv.ParseUint(serial, 10, 63)
	r.destination = cmp.Or(destination, routing.Unrouted)
	return r, r.String() == text
}
