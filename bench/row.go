package main

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// A row compares one figure of a measurement with the same figure of another measurement.
type row struct {
	name    string // the name that the flag -only matches
	title   string
	figure  figure
	subject *measurement
	base    *measurement // what subject is compared with, if anything; in the wide set, the smaller size
	target  target
	label   string // the row's label in the chart; empty if the chart leaves the row out
}

func (r row) charted() bool { return r.label != "" }

// ratio returns the subject's median over the base's, if both were measured and the base's is not zero.
func (r row) ratio() (float64, bool) {
	subject := r.subject.values(r.figure)
	base := r.base.values(r.figure)
	if len(subject) == 0 || len(base) == 0 || median(base) == 0 {
		return 0, false
	}
	return median(subject) / median(base), true
}

// A target sets bounds on a figure, or on the figure's ratio to the peer's figure. Zero means no bound.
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

// verdict says whether the median of each judged measurement meets the target. It returns "" if there is no target,
// or no figure to compare with the target.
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

// number rounds to three significant digits.
func number(v float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	if math.Abs(rounded) < 1000 {
		return strconv.FormatFloat(rounded, 'f', -1, 64)
	}
	return humanize.Commaf(rounded)
}
