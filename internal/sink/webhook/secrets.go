package webhook

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// secrets are the texts of a webhook's settings that a server might echo, and that we must not keep.
type secrets []string

// Shorter texts than these would blank ordinary words, and guard nothing.
const (
	minSecret     = 4
	minPathSecret = 8 // one segment of a path
)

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
			found = append(found, value, value[strings.LastIndex(value, " ")+1:]) // a token without its scheme
		}
	}
	for _, secret := range signing {
		found = append(found, strings.TrimPrefix(secret, secretPrefix))
	}
	return secrets{}.with(found...)
}

// with returns ss and more secrets, in each form that they may take.
func (ss secrets) with(more ...string) secrets {
	found := slices.DeleteFunc(slices.Clone(more), func(s string) bool { return len(s) < minSecret })
	for _, s := range found {
		found = append(
			found,
			url.QueryEscape(s),
			strings.ReplaceAll(s, "/", `\/`),
		) // as a URL, and some JSON, would have it
	}
	found = append(found, ss...)
	slices.Sort(found)
	return slices.Compact(found)
}

// blank returns up to limit bytes of text, with stars for each secret, even one that the limit cuts.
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

// blankError is for errors that quote what a server sent.
func (ss secrets) blankError(err error) error {
	if text := ss.blank(err.Error(), replyBytes); text != err.Error() {
		return errors.New(text)
	}
	return err
}
