package mqttconn

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxText      = 65535 // the most bytes in any text of MQTT
	maxFilter    = 1024
	sharedPrefix = "$share/"
)

// isText reports whether a broker takes s as a text. A broker may close the connection of a client that sends a control
// character, or one of Unicode's noncharacters.
func isText(s string) bool {
	forbidden := func(c rune) bool { return unicode.IsControl(c) || unicode.Is(unicode.Noncharacter_Code_Point, c) }
	return len(s) <= maxText && utf8.ValidString(s) && !strings.ContainsFunc(s, forbidden)
}

// checkPublishable returns an error if no client may publish under a topic.
func checkPublishable(topic string) error {
	first, _, _ := strings.Cut(topic, "/")
	switch {
	case strings.ContainsAny(topic, "+#"):
		return fmt.Errorf("MQTT allows no + or # in a topic, and this one is %q", topic)
	case first == "$SYS" || first == "$share":
		// Under MQTT 3.1.1, Mosquitto acknowledges such a message and drops it.
		return fmt.Errorf("topics under %s belong to the broker, and this one is %q", first, topic)
	}
	return nil
}

// CheckFilter returns nil if s is a topic filter of MQTT, such as tele/+/temp or tele/#, or an error that says why not.
func CheckFilter(s string) error {
	if len(s) > maxFilter || !isText(s) || withoutGroup(s) == "" {
		return errors.New("want a topic filter of 1 to 1,024 bytes of printable text, such as tele/#")
	}
	levels := strings.Split(s, "/")
	for i, level := range levels {
		switch {
		case strings.Contains(level, "*"):
			return fmt.Errorf("%q has a *: MQTT's wildcards are + for one level, and # for all the rest", s)
		case len(level) > 1 && strings.ContainsAny(level, "+#"), level == "#" && i < len(levels)-1:
			return fmt.Errorf("in %q, a + or # must be a whole level, and # must be the last one", s)
		}
	}
	return nil
}

// withoutGroup returns the filter within a shared subscription, $share/GROUP/FILTER. It returns any other filter as is.
func withoutGroup(filter string) string {
	if rest, shared := strings.CutPrefix(filter, sharedPrefix); shared {
		_, filter, _ = strings.Cut(rest, "/")
	}
	return filter
}

// Covers reports whether the filter wide matches every topic that the filter narrow matches. A topic is a filter too.
func Covers(wide, narrow string) bool {
	if skipsReserved(wide) && strings.HasPrefix(narrow, "$") {
		return false
	}
	wides := strings.Split(wide, "/")
	narrows := strings.Split(narrow, "/")
	for i, level := range wides {
		switch {
		case level == "#":
			return true
		case i == len(narrows), narrows[i] == "#", level != "+" && level != narrows[i]:
			return false
		}
	}
	return len(wides) == len(narrows)
}

// skipsReserved reports whether a filter begins with a wildcard. Such a filter matches no topic that begins with $.
func skipsReserved(filter string) bool {
	return strings.HasPrefix(filter, "#") || strings.HasPrefix(filter, "+")
}

// Overlaps reports whether some topic matches both an MQTT filter and a pattern of relay, in which * stands for any run
// of characters.
func Overlaps(filter, pattern string) bool {
	filter = withoutGroup(filter)
	if skipsReserved(filter) && strings.HasPrefix(pattern, "$") {
		return false
	}
	parent, hasParent := strings.CutSuffix(filter, "/#") // a/# matches a, too
	return meet(filter, pattern) || hasParent && meet(parent, pattern)
}

// meet reports whether some text matches both a filter and a pattern.
func meet(filter, pattern string) bool {
	// reached[i][j] is set if some text takes the filter to its byte i and the pattern to its byte j. A wildcard can be
	// passed, or can stay while it takes a byte that the other side names.
	reached := make([][]bool, len(filter)+2)
	for i := range reached {
		reached[i] = make([]bool, len(pattern)+2)
	}
	reached[0][0] = true
	for i := range len(filter) + 1 {
		for j := range len(pattern) + 1 {
			if !reached[i][j] {
				continue
			}
			f := filter[i:min(i+1, len(filter))]
			p := pattern[j:min(j+1, len(pattern))]
			wild := slices.Contains([]string{"+", "#"}, f)
			if wild || p == "*" {
				reached[i+1][j] = true
			}
			if p == "*" || f == "#" || f == "+" && p != "/" {
				reached[i][j+1] = true
			}
			if !wild && f == p {
				reached[i+1][j+1] = true
			}
		}
	}
	return reached[len(filter)][len(pattern)]
}
