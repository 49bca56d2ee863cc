package admin

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/duration"
)

// ParseTime parses a time that an operator has typed. It accepts three forms: RFC 3339; a date with an optional time of
// day, in the time zone of the argument now; and a duration that counts back from now, such as 90m, 7d or 1d12h.
func ParseTime(s string, now time.Time) (time.Time, error) {
	t, ok := parseTime(s, now)
	// Very early years are refused, because a filter treats the zero time as "no limit" and would match everything.
	if !ok || t.Year() < 1900 {
		const advice = "write 2027-01-31T09:30:00Z, 2027-01-31 09:30, 2027-01-31, or how long ago, such as 1h or 7d"
		return time.Time{}, fmt.Errorf("%.40q is not a time: %s", s, advice)
	}
	return t, nil
}

func parseTime(s string, now time.Time) (time.Time, bool) {
	if date := len(time.DateOnly); len(s) > date && s[date] == ' ' {
		s = s[:date] + "T" + s[date+1:]
	}
	// In a URL's query that was not escaped, the + of a zone such as +01:00 arrives as a space.
	withZone := strings.Replace(s, " ", "+", 1)
	layouts := []string{
		time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly,
	}
	for _, layout := range layouts {
		if t, err := time.ParseInLocation(layout, withZone, now.Location()); err == nil {
			return t, true
		}
	}
	ago, ok := duration.Parse(s)
	return now.Add(-ago), ok
}

// textFields returns a pointer to each text field of f, keyed by the field's name in the API. The names are the same in
// a URL's query and in a JSON request body.
func textFields(f *api.Filter) map[string]*string {
	return map[string]*string{
		"ref":         &f.Ref,
		"id":          &f.ID,
		"key":         &f.Key,
		"topic":       &f.Topic,
		"origin":      &f.Origin,
		"destination": &f.Destination,
		"site":        &f.Site,
		"state":       &f.State,
		"reason":      &f.Reason,
		"error":       &f.Error,
		"reply":       &f.Reply,
	}
}

func timeFields(f *api.Filter) map[string]*time.Time {
	return map[string]*time.Time{"since": &f.Since, "before": &f.Before}
}

func filterKeys(except ...string) []string {
	var f api.Filter
	keys := append(slices.Sorted(maps.Keys(textFields(&f))), slices.Sorted(maps.Keys(timeFields(&f)))...)
	return slices.DeleteFunc(keys, func(key string) bool { return slices.Contains(except, key) })
}

// setFilter sets one field of the filter f to value. The argument key is the field's name, and must be a name that
// filterKeys returns. A relative time, such as 90m, counts back from the time now.
func setFilter(f *api.Filter, key, value string, now time.Time) error {
	if field, ok := textFields(f)[key]; ok {
		*field = value
		return nil
	}
	t, err := ParseTime(value, now)
	if err != nil {
		return invalid("%s: %v", key, err)
	}
	*timeFields(f)[key] = t
	return nil
}

func encodeFilter(f api.Filter) url.Values {
	values := url.Values{}
	for key, field := range textFields(&f) {
		if *field != "" {
			values.Set(key, *field)
		}
	}
	for key, field := range timeFields(&f) {
		if !field.IsZero() {
			values.Set(key, field.Format(time.RFC3339Nano))
		}
	}
	return values
}

func checkFilter(f api.Filter) error {
	switch reasons := append(api.DeadReasons(), api.BehindKey, api.OnClaim); {
	case f.State != "" && !slices.Contains(api.States(), f.State):
		return invalid("unknown state %.40q: use %s", f.State, strings.Join(api.States(), ", "))
	case f.Reason != "" && !slices.Contains(reasons, f.Reason):
		return invalid("unknown reason %.40q: use %s", f.Reason, strings.Join(reasons, ", "))
	case !f.Since.IsZero() && !f.Before.IsZero() && !f.Since.Before(f.Before):
		return invalid("since must be earlier than before")
	}
	return nil
}
