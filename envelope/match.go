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

// MatchAny reports whether s fits any of some patterns.
func MatchAny(patterns []string, s string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return Match(pattern, s) })
}

// CheckPattern returns why s cannot be a topic pattern for [Match], or nil.
func CheckPattern(s string) error { return CheckTopic(strings.ReplaceAll(s, "*", "x")) }
