package api

import (
	"cmp"
	"strings"
)

// Naturally compares two names for sorting, and treats each sequence of digits as a number. So store-2 comes before
// store-10.
func Naturally(a, b string) int {
	x := a
	y := b
	for x != "" && y != "" {
		i := digits(x)
		j := digits(y)
		order := 0
		if i > 0 && j > 0 {
			m := strings.TrimLeft(x[:i], "0")
			n := strings.TrimLeft(y[:j], "0")
			order = cmp.Or(len(m)-len(n), strings.Compare(m, n))
		} else {
			i = 1
			j = 1
			order = cmp.Compare(x[0], y[0])
		}
		x = x[i:]
		y = y[j:]
		if order != 0 || (x == "") != (y == "") {
			return cmp.Or(order, len(x)-len(y))
		}
	}
	return strings.Compare(a, b)
}

// digits returns the number of digits at the start of text.
func digits(text string) int { return len(text) - len(strings.TrimLeft(text, "0123456789")) }
