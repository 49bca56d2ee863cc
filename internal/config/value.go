package config

import (
	"errors"
	"log/slog"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/relay/relay/internal/base/duration"
)

// parseValue parses the text of a config value, and stores the result in v. Its errors say what form the value must
// have. They never quote the text, which may be a secret that was put under the wrong key.
func parseValue(text string, v reflect.Value) error {
	var ok bool
	var want string
	switch trimmed := strings.TrimSpace(text); p := v.Addr().Interface().(type) {
	case *bool:
		*p, ok = parseBool(trimmed)
		want = "true or false"
	case *int:
		n, err := strconv.Atoi(trimmed)
		*p = n
		ok = err == nil && n >= 0
		want = "a whole number, 0 or more"
	case *float64:
		*p, ok = parseNumber(trimmed)
		want = "a number, 0 or more, such as 2 or 0.5"
	case *Rate:
		number, unit, hasUnit := strings.Cut(trimmed, "/")
		seconds := map[string]float64{"": 1, "s": 1, "m": 60, "h": 3600}[strings.TrimSpace(unit)]
		n, valid := parseNumber(strings.TrimSpace(number))
		*p = Rate(n / max(seconds, 1))
		ok = valid && seconds > 0 && (!hasUnit || unit != "")
		want = "a number of messages, 0 or more, such as 50, 0.5, 100/m or 20/h"
	case *Budget:
		*p = Budget(trimmed)
		_, _, ok = p.Parts()
		want = "a size for each day or month, such as 200MiB/day or 5GiB/month"
	case *time.Duration:
		*p, ok = duration.Parse(trimmed)
		want = "a duration with a unit, such as 500ms, 30s, 5m, 1h or 7d"
	case *Size:
		*p, ok = parseSize(trimmed)
		want = "a size such as 4096, 64KiB, 8MiB or 1.5GiB"
	case *slog.Level:
		ok = p.UnmarshalText([]byte(trimmed)) == nil
		want = "debug, info, warn or error"
	default:
		v.SetString(text)
		return nil
	}
	if !ok {
		return errors.New("want " + want)
	}
	return nil
}

func parseNumber(text string) (float64, bool) {
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil && n >= 0 && !math.IsInf(n, 0)
}

func parseBool(text string) (value, ok bool) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, true
	case "false", "no", "off", "0":
		return false, true
	}
	return false, false
}

// parseSize parses a size such as 4096 or 1.5GiB. It refuses a comma, because "1,5GiB" would be read as 15 GiB. It also
// refuses a decimal point with no unit, because "1.000" may mean a thousand.
func parseSize(text string) (Size, bool) {
	n, err := humanize.ParseBytes(text)
	hasUnit := strings.TrimLeft(text, "0123456789.") != ""
	ambiguous := strings.Contains(text, ",") || (!hasUnit && strings.Contains(text, "."))
	return Size(n), err == nil && !ambiguous && n <= 1<<60
}

// String formats the size with a unit that the config file accepts, such as "8.0 MiB".
func (s Size) String() string { return humanize.IBytes(uint64(s)) }
