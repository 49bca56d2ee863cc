package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// printJSON prints v on one line.
func (a *app) printJSON(v any) error {
	encoder := json.NewEncoder(jsonEscaper{a.stdout})
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

// A jsonEscaper writes JSON that is safe for a terminal. It escapes the characters that are valid in JSON but are not
// printable, such as U+202E, which reverses text. Each write must be whole lines.
type jsonEscaper struct{ w io.Writer }

func (j jsonEscaper) Write(lines []byte) (int, error) {
	safe := make([]byte, 0, len(lines))
	for _, r := range string(lines) {
		// In valid JSON, these three control characters can only be white space between tokens, so they are not
		// escaped. A carriage return becomes a space, because it would let later text cover earlier text.
		if r == '\r' {
			r = ' '
		}
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			safe = utf8.AppendRune(safe, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
	if _, err := j.w.Write(safe); err != nil {
		return 0, err
	}
	return len(lines), nil
}

// report prints a command's result. If asJSON is true, it prints v as JSON. Otherwise it prints the given line of text.
func (a *app) report(asJSON bool, v any, line string) error {
	if asJSON {
		return a.printJSON(v)
	}
	_, err := fmt.Fprintln(a.stdout, escape(line))
	return err
}

// notef prints a line of advice or progress to stderr. Results go to stdout instead.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, escape(fmt.Sprintf(format, args...)))
}

// escape replaces each character that could move a terminal's cursor, or hide or reorder text, with an escape such as
// \x1b.
func escape(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if invalid := r == utf8.RuneError && size == 1; invalid || !unicode.IsGraphic(r) {
			b.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		} else {
			b.WriteRune(r)
		}
		s = s[size:]
	}
	return b.String()
}

// A page is text output for a person. It aligns the cells of consecutive rows in columns, and escapes every cell.
type page struct{ *tabwriter.Writer }

func newPage(w io.Writer) page { return page{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

// row prints one line, with a column for each cell. A row with fewer than two cells ends the current table, so later
// rows get new column widths.
func (p page) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = escape(cell)
	}
	fmt.Fprintln(p, strings.TrimRight(strings.Join(cells, "\t"), "\t"))
}

// field adds an indented row with a label and a value. It adds nothing if the value is empty.
func (p page) field(label, value string) {
	if value != "" {
		p.row("  "+label, value)
	}
}

func number[T int | uint64](n T) string { return humanize.Comma(int64(n)) }

// counted returns n followed by the noun, in the plural unless n is 1. Examples are "1 message" and "1,200 messages".
func counted[T int | uint64](n T, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return number(n) + " " + noun + "s"
}

func size[T int | int64 | uint64](bytes T) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// span formats a length of time in its two largest units, such as "2m05s" or "3d04h".
func span(seconds float64) string {
	switch s := int64(math.Round(max(seconds, 0))); {
	case s < 60:
		return fmt.Sprintf("%ds", s)
	case s < 3600:
		return fmt.Sprintf("%dm%02ds", s/60, s%60)
	case s < 86400:
		return fmt.Sprintf("%dh%02dm", s/3600, s/60%60)
	default:
		return fmt.Sprintf("%dd%02dh", s/86400, s/3600%24)
	}
}

// clock formats a time in the local zone, in a form that --since accepts.
func clock(t time.Time) string { return t.Local().Format(time.RFC3339) }

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// progressBar returns a progress bar that is shown only on a terminal. Pass -1 if the total is unknown.
func (a *app) progressBar(total int64, options ...progressbar.Option) *progressbar.ProgressBar {
	return progressbar.NewOptions64(total, append([]progressbar.Option{
		progressbar.OptionSetWriter(a.stderr),
		progressbar.OptionSetVisibility(isTerminal(a.stderr)),
		progressbar.OptionSetWidth(20),
		progressbar.OptionShowCount(),
		progressbar.OptionSetSpinnerChangeInterval(0),
		progressbar.OptionThrottle(100 * time.Millisecond),
		progressbar.OptionClearOnFinish(),
	}, options...)...)
}
