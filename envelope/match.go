package envelope

import (
	"slices"
	"strings"
)

// Match reports whether s fits pattern, in which * stands for any run of characters.
func Match(pattern, s string) bool {
	prefix, pattern, wild := strings.Cut(pattern, "*")
	s, ok := strings.CutPrefix(s, prefix)
	if !ok || !wild {
		return ok && s == ""
	}
	for {
		part, rest, more := strings.Cut(pattern, "*")
		if !more {
			return strings.HasSuffix(s, part)
		}
		_, s, ok = strings.Cut(s, part)
		if !ok {
			return false
		}
		pattern = rest
	}
}

// MatchAny reports whether s fits at least one of the patterns. See [Match].
func MatchAny(patterns []string, s string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return Match(pattern, s) })
}

// CheckPattern returns nil if s is a valid topic pattern for [Match], or an error that says why not.
func CheckPattern(s string) error { return CheckTopic(strings.ReplaceAll(s, "*", "x")) }
