// Package duration reads lengths of time as people write them in configs, flags and headers.
package duration

import (
	"strings"
	"time"
)

const longest = 100 * 365 * 24 * time.Hour

// Parse parses a duration in the syntax of time.ParseDuration, which may be preceded by a number of days, as in 1d12h.
// It returns false if the text is invalid, or if the duration is negative or over 100 years.
func Parse(text string) (time.Duration, bool) {
	days, rest, hasDays := strings.Cut(text, "d")
	if !hasDays {
		days = "0"
		rest = text
	} else if rest == "" {
		rest = "0"
	}
	hours, daysErr := time.ParseDuration(days + "h")
	d, err := time.ParseDuration(rest)
	if daysErr != nil || err != nil || !IsNumber(days) || d < 0 || hours > longest/24 || d > longest-24*hours {
		return 0, false
	}
	return 24*hours + d, true
}

// IsNumber reports whether text is not empty, and contains only digits and "." characters.
func IsNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789.") == "" }
