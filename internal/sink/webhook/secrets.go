package webhook

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/relay/relay/internal/connect/provider"
)

// secrets are the texts in a webhook's settings that a server might echo in its answer. Relay must not store them.
type secrets []string

// A text counts as a secret only if it has at least these lengths, in bytes. Hiding a shorter text would also hide
// ordinary words, and protect nothing.
const (
	minSecret     = 4
	minPathSecret = 8 // the minimum length for one segment of a URL's path to count as a secret
)

// findSecrets returns the secrets in a webhook's URL, headers and signing secrets.
func findSecrets(u *url.URL, headers http.Header, signing []string) secrets {
	password, _ := u.User.Password()
	found := secrets{u.User.Username(), password, u.Path, u.EscapedPath(), u.RawQuery}
	for segment := range strings.SplitSeq(u.Path, "/") {
		if len(segment) >= minPathSecret {
			found = append(found, segment)
		}
	}
	for parameter := range strings.SplitSeq(u.RawQuery, "&") {
		value := parameter[strings.Index(parameter, "=")+1:]
		plain, _ := url.QueryUnescape(value)
		found = append(found, value, plain)
	}
	for name := range headers {
		if !slices.Contains([]string{"Accept", "Content-Type", "Host", "User-Agent"}, name) {
			value := strings.TrimSpace(headers.Get(name))
			// hide both the whole value ("Bearer abc") and its last word ("abc")
			found = append(found, value, value[strings.LastIndex(value, " ")+1:])
		}
	}
	for _, secret := range signing {
		found = append(found, strings.TrimPrefix(secret, provider.StandardSecretPrefix))
	}
	return secrets{}.with(found...)
}

// with returns a new list that has the existing secrets and the given secrets. Each given secret is also added in the
// escaped forms in which a server may echo it.
func (ss secrets) with(more ...string) secrets {
	found := slices.DeleteFunc(slices.Clone(more), func(s string) bool { return len(s) < minSecret })
	for _, s := range found {
		inJSON := strings.ReplaceAll(s, "/", `\/`) // some JSON encoders escape slashes
		found = append(found, url.QueryEscape(s), inJSON)
	}
	found = append(found, ss...)
	slices.Sort(found)
	return slices.Compact(found)
}

// blank returns the start of a text, cut to the given number of bytes, with stars in place of each secret. A secret is
// hidden even if the cut falls in its middle.
func (ss secrets) blank(text string, limit int) string {
	out := []byte(text[:min(len(text), limit)])
	for _, s := range ss {
		for at := 0; at < len(out); at++ {
			i := strings.Index(text[at:min(len(text), len(out)+len(s)-1)], s)
			if i < 0 {
				break
			}
			at += i
			copy(out[at:], strings.Repeat("*", len(s)))
		}
	}
	return string(out)
}

// blankError hides the secrets in an error, which may quote what a server sent.
func (ss secrets) blankError(err error) error {
	if text := ss.blank(err.Error(), replyBytes); text != err.Error() {
		return errors.New(text)
	}
	return err
}
