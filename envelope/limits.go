package envelope

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/relay/relay/internal/base/duration"
	"golang.org/x/net/http/httpguts"
)

// The fixed limits of a message, which no setting can raise. They are in bytes, unless a comment gives another unit.
const (
	MaxData        = 32 << 20
	MaxName        = 255 // the longest topic, origin, id, key or content type
	MaxPath        = 2048
	MaxQuery       = 8 << 10
	MaxHeaders     = 64 // the most headers that a message may have
	MaxHeaderBytes = 16 << 10
	MaxDuration    = 10 * 365 * 24 * time.Hour // the longest delay or expiry
)

// Methods are the HTTP methods that a message may ask for.
var Methods = []string{"POST", "PUT", "PATCH", "DELETE", "GET"}

// Validate returns an error that names the first field of e that breaks a rule. The fields of a valid envelope are safe
// in an HTTP header and in a log line. Its Path cannot use ".." to reach outside the path of the webhook's URL. But a
// valid topic may contain "../", quotes and any other sign, so escape it for a URL, a file name, a page or a command.
func (e *Envelope) Validate() error {
	if err := CheckTopic(e.Topic); err != nil {
		return err
	}
	// An origin may contain a slash. When an invited node forwards another node's message, the origin has the form
	// INVITED/ORIGIN.
	if err := checkName("origin", e.Origin, "._-:@/"); err != nil {
		return err
	}
	if e.To != "" {
		if err := checkName("site", e.To, "._-:@"); err != nil {
			return err
		}
	}
	if e.ID == "" {
		return errors.New("id is empty")
	}
	for _, f := range [...]struct{ name, value string }{{"id", e.ID}, {"key", e.Key}, {"content type", e.ContentType}} {
		if err := checkText(f.name, f.value, MaxName); err != nil {
			return err
		}
	}
	switch {
	case len(e.Data) > MaxData:
		return fmt.Errorf("payload is %d bytes, over the limit of %d", len(e.Data), MaxData)
	case e.Delay < 0 || e.Delay > MaxDuration:
		return errors.New("delay must be between zero and ten years")
	case e.ExpiresIn < 0 || e.ExpiresIn > MaxDuration:
		return errors.New("expiry must be between zero and ten years")
	case e.Method != "" && !slices.Contains(Methods, e.Method):
		return fmt.Errorf("method %.40q is not one of POST, PUT, PATCH, DELETE and GET", e.Method)
	}
	if err := checkPath(e.Path); err != nil {
		return err
	}
	if err := checkText("query", e.Query, MaxQuery); err != nil {
		return err
	}
	return CheckHeaders(e.Headers)
}

// CheckTopic returns nil if s is a valid topic, or an error that says why not. A topic is any printable text that has
// no space at either end, and no *, which is the wildcard of patterns.
func CheckTopic(s string) error {
	if s == "" || len(s) > MaxName {
		return fmt.Errorf("topic must be 1 to %d bytes long, not %d", MaxName, len(s))
	}
	if !utf8.ValidString(s) {
		return fmt.Errorf("topic %q is not UTF-8", s)
	}
	for _, c := range s {
		if c == '*' || !unicode.IsGraphic(c) {
			return fmt.Errorf("topic %q has the character %q: use any printable text but *", s, c)
		}
	}
	if len(strings.TrimSpace(s)) != len(s) {
		return fmt.Errorf("topic %q begins or ends with a space", s)
	}
	return nil
}

// CheckOrigin returns nil if s is a valid origin (the name of a node), or an error that says why not.
func CheckOrigin(s string) error { return checkName("origin", s, "._-:@") }

// checkName checks that s has only letters, digits and the given punctuation. Letters
// of any script are allowed, with the combining marks that many scripts need.
func checkName(field, s, punctuation string) error {
	if s == "" || len(s) > MaxName {
		return fmt.Errorf("%s must be 1 to %d bytes long, not %d", field, MaxName, len(s))
	}
	for _, c := range s {
		if !unicode.IsLetter(c) && !unicode.IsDigit(c) && !strings.ContainsRune(punctuation, c) && !unicode.IsMark(c) {
			return fmt.Errorf("%s %q has the character %q: use letters, digits and %s",
				field, s, c, strings.Join(strings.Split(punctuation, ""), " "))
		}
	}
	return nil
}

func checkText(field, s string, limit int) error {
	if len(s) > limit {
		return fmt.Errorf("%s is %d bytes long, over the limit of %d", field, len(s), limit)
	}
	if s == "" {
		return nil
	}
	if s[0] == ' ' || s[len(s)-1] == ' ' { // HTTP would trim the space, and so change the value
		return fmt.Errorf("%s %.80q begins or ends with a space", field, s)
	}
	for i := range len(s) {
		if s[i] >= ' ' && s[i] <= '~' {
			continue
		}
		if !utf8.ValidString(s) || strings.ContainsFunc(s, unicode.IsControl) {
			return fmt.Errorf("%s %.80q has a control character or is not UTF-8", field, s)
		}
		break
	}
	return nil
}

// checkPath refuses any path that a server might read as "..", however many times the
// server decodes it.
func checkPath(target string) error {
	if err := checkText("path", target, MaxPath); err != nil || target == "" {
		return err
	}
	raw, _, _ := strings.Cut(target, "?")
	path, err := url.PathUnescape(raw)
	if err != nil || !strings.HasPrefix(raw, "/") || strings.ContainsAny(target, " #") {
		return fmt.Errorf("path %.80q must begin with / and be URL-encoded", target)
	}
	decoded := strings.NewReplacer("%2e", ".", "%2f", "/", "%5c", `\`, "%25", `\`).Replace(strings.ToLower(path))
	climbs := strings.Contains(decoded, `\`) || strings.Contains(decoded, "//") ||
		strings.ContainsFunc(decoded, unicode.IsControl)
	for segment := range strings.SplitSeq(decoded, "/") {
		segment, _, _ = strings.Cut(segment, ";")
		climbs = climbs || segment == "." || segment == ".."
	}
	if climbs {
		return fmt.Errorf("path %.80q could leave the webhook's path", target)
	}
	return nil
}

// Carried reports whether a header of this lower-case name travels with a message.
func Carried(name string) bool {
	return name == "traceparent" || name == "tracestate" || strings.HasPrefix(name, metaPrefix) || IsAttribute(name)
}

// CheckHeaders returns nil if a message may have these headers, or an error that says why not.
func CheckHeaders(headers []Header) error {
	size := 0
	for _, h := range headers {
		if !Carried(h.Name) && !isInbound(h.Name) || !httpguts.ValidHeaderFieldName(h.Name) ||
			h.Name != strings.ToLower(h.Name) {
			return fmt.Errorf("%.80q cannot be the name of metadata", h.Name)
		}
		value := h.Value
		if IsAttribute(h.Name) {
			// Outer spaces are allowed in a CloudEvents attribute, because they are percent-encoded when sent.
			value = strings.Trim(value, " ")
		} else if isInbound(h.Name) {
			value = strings.ReplaceAll(value, "\t", "-") // HTTP allows a tab in a header, so hide tabs from checkText.
		}
		if err := checkText(h.Name, value, MaxHeaderBytes); err != nil {
			return err
		}
		size += len(h.Name) + len(h.Value)
	}
	if len(headers) > MaxHeaders || size > MaxHeaderBytes {
		return fmt.Errorf("metadata is %d fields and %d bytes, over the limit of %d fields and %d bytes",
			len(headers), size, MaxHeaders, MaxHeaderBytes)
	}
	return nil
}

// ParseDuration parses a delay or an expiry. It accepts Go's duration syntax, such as 1h30m, optionally with days in
// front, such as 1d12h. It also accepts a plain number of seconds.
func ParseDuration(s string) (time.Duration, error) {
	text := s
	if duration.IsNumber(s) {
		text += "s"
	}
	if d, ok := duration.Parse(text); ok && d <= MaxDuration {
		return d, nil
	}
	const expected = "a duration from zero to ten years, such as 90s, 1h30m, 7d or a number of seconds"
	return 0, fmt.Errorf("%.40q is not %s", s, expected)
}
