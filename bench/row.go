package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// A row is one line of the table of results. It shows one measured quantity, such as a rate, and may compare it with
// the same quantity from another measurement.
type row struct {
	name    string // the name that the flag -only matches
	title   string
	figure  figure
	subject *measurement
	// base is the measurement that the row's own measurement (subject) is compared with, or nil. With the flag -wide,
	// base is the same workload at the smaller size.
	base   *measurement
	target target
	label  string // the row's label in the chart; empty if the chart leaves the row out
}

func (r row) charted() bool { return r.label != "" }

// ratio returns the median of r.subject divided by the median of r.base. It returns false if either has no result, or
// if the median of r.base is zero.
func (r row) ratio() (float64, bool) {
	subject := r.subject.values(r.figure)
	base := r.base.values(r.figure)
	if len(subject) == 0 || len(base) == 0 || median(base) == 0 {
		return 0, false
	}
	return median(subject) / median(base), true
}

// A target is the range in which a benchmark's result should be. If ofRatio is set, the range applies to relay's result
// divided by the result that it is compared with. A bound of zero means no bound.
type target struct {
	least, most float64
	ofRatio     bool
}

func times(ratio float64) target { return target{least: ratio, ofRatio: true} }
func atMost(v float64) target    { return target{most: v} }

func (g target) describe(f figure) string {
	switch {
	case g == target{}:
		return ""
	case g.ofRatio && g.least == 0:
		return fmt.Sprintf("≤ %g×", g.most)
	case g.ofRatio:
		return fmt.Sprintf("≥ %g×", g.least)
	case g.least == 0:
		return "≤ " + f.format(g.most)
	case g.most == 0:
		return "≥ " + f.format(g.least)
	}
	return fmt.Sprintf("%g–%g %s", g.least, g.most, f.unit)
}

// verdict returns "yes" if the median of each given measurement meets the row's target, and "**no**" otherwise. It
// returns "" if the row has no target, or a result is missing.
func (r row) verdict(judged ...*measurement) string {
	if r.target == (target{}) {
		return ""
	}
	for _, m := range judged {
		values := m.values(r.figure)
		ratio, compared := r.ratio()
		if len(values) == 0 || r.target.ofRatio && !compared {
			return ""
		}
		v := median(values)
		if r.target.ofRatio {
			v = ratio
		}
		if v < r.target.least || r.target.most > 0 && v > r.target.most {
			return "**no**"
		}
	}
	return "yes"
}

func (f figure) format(v float64) string { return strings.TrimSpace(number(v) + " " + f.unit) }

// number formats a value for the table of results, rounded to three significant digits.
func number(v float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	if math.Abs(rounded) < 1000 {
		return strconv.FormatFloat(rounded, 'f', -1, 64)
	}
	return humanize.Commaf(rounded)
}
