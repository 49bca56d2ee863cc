package secure

import (
	"errors"
	"net/url"
	"strings"
)

// Redact returns the part of a URL that is safe to show: its scheme, host and port.
func Redact(rawURL string) string {
	u, err := url.Parse(rawURL)
	if err != nil || u.Host == "" {
		return "(hidden URL)"
	}
	// Hide the host if it may really be a user name and part of a password. url.Parse makes that mistake when a
	// password contains an unescaped "/", "?" or "#".
	if u.User == nil && strings.Contains(rawURL, "@") && !strings.Contains(u.Hostname(), ".") {
		return u.Scheme + "://(hidden)"
	}
	return u.Scheme + "://" + u.Host
}

// Scrub returns err without the URL that net/http and net/url put in their errors.
// errors.Is and errors.As still find the cause.
func Scrub(err error) error {
	withURL, ok := errors.AsType[*url.Error](err)
	if !ok {
		return err
	}
	cause := Scrub(withURL.Err)
	if withURL.Op == "parse" {
		cause = errors.New("not a valid URL") // replace the parser's error, whose text can quote parts of the URL
	}
	text := strings.ReplaceAll(err.Error(), withURL.Error(), cause.Error())
	return &scrubbed{text, cause}
}

type scrubbed struct {
	text  string
	cause error
}

func (e *scrubbed) Error() string { return e.text }
func (e *scrubbed) Unwrap() error { return e.cause }
