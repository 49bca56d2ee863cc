package main

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart has no background, and its colours are mid-tones that show on light and dark pages.
const (
	relayColour = "#2f81f7"
	peerColour  = "#8b949e"
	textColour  = "#737d8c"

	chartWidth = 800
	barsLeft   = 230
	barsWidth  = 430
	barsTop    = 64
	barHeight  = 17
	rowHeight  = 50
)

// chart returns an SVG bar chart that compares relay with NATS. It has two bars for each row that has a label.
func chart(rows []row) string {
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !r.charted() })
	longest := 0.0
	for _, r := range rows {
		longest = max(longest, median(r.subject.values(r.figure)), median(r.base.values(r.figure)))
	}

	const title = "Messages a second, from producer to the far site"
	var svg strings.Builder
	const header = `<svg xmlns="http://www.w3.org/2000/svg" role="img" width="%d" height="%d"` +
		` viewBox="0 0 %[1]d %[2]d" font-family="system-ui, sans-serif" font-size="14" fill="%s">` + "\n" +
		"<title>%s</title>\n" +
		`<text x="%d" y="18" font-size="16" font-weight="600">%[4]s</text>` + "\n"
	height := barsTop + rowHeight*len(rows)
	fmt.Fprintf(&svg, header, chartWidth, height, textColour, title, barsLeft)
	bar(&svg, barsLeft, 29, barHeight, relayColour, "relay, syncing before it answers")
	bar(&svg, barsLeft+265, 29, barHeight, peerColour, "NATS JetStream, syncing every 2 min")

	for i, r := range rows {
		y := barsTop + i*rowHeight
		ours := median(r.subject.values(r.figure))
		theirs := median(r.base.values(r.figure))
		const label = `<text x="%d" y="%d" text-anchor="end">%s</text>` + "\n"
		fmt.Fprintf(&svg, label, barsLeft-12, y+barHeight+6, html.EscapeString(r.label))
		const withRatio = `%s<tspan dx="8" fill="%s" font-weight="700">%.1f×</tspan>`
		caption := fmt.Sprintf(withRatio, number(ours), relayColour, ours/theirs)
		bar(&svg, barsLeft, y, barsWidth*ours/longest, relayColour, caption)
		bar(&svg, barsLeft, y+barHeight+2, barsWidth*theirs/longest, peerColour, number(theirs))
	}
	return svg.String() + "</svg>\n"
}

// bar draws one bar, with its caption to the right. The caption is SVG markup, and is not escaped.
func bar(svg *strings.Builder, x, y int, width float64, colour, caption string) {
	fmt.Fprintf(svg, `<rect x="%d" y="%d" width="%.1f" height="%d" rx="2" fill="%s"/>`, x, y, width, barHeight, colour)
	fmt.Fprintf(svg, `<text x="%.1f" y="%d">%s</text>`+"\n", float64(x)+width+6, y+barHeight-4, caption)
}
