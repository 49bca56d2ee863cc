package webhook

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/relay/relay/envelope"
)

// target returns the URL to call for a message. It returns an error if the message asks for a method and path that are
// not allowed.
func (w *Sink) target(e *envelope.Envelope) (*url.URL, error) {
	method := cmp.Or(e.Method, http.MethodPost)
	if method == http.MethodPost && e.Path == "" {
		return w.url, nil
	}
	// Validate the message first. A valid message's path has no "..", so the request stays beneath the webhook's URL.
	if err := e.Validate(); err != nil {
		return nil, err
	}
	path, query, _ := strings.Cut(e.Path, "?")
	if !w.allows(method, cmp.Or(path, "/")) {
		return nil, fmt.Errorf("the destination's allow list does not cover %s %s", method, cmp.Or(path, "/"))
	}
	asked, err := url.ParseRequestURI(cmp.Or(path, "/"))
	if err != nil {
		return nil, err
	}

	target := *w.url
	if path != "" {
		base := strings.TrimSuffix(w.url.EscapedPath(), "/")
		target.RawPath = base + asked.EscapedPath()
		target.Path, _ = url.PathUnescape(target.RawPath) // cannot fail: both parts of RawPath came from EscapedPath
	}
	target.RawQuery = mergeQuery(w.url.RawQuery, query)
	return &target, nil
}

func (w *Sink) allows(method, path string) bool {
	return slices.ContainsFunc(w.opts.Allow, func(rule string) bool {
		methods, paths, _ := strings.Cut(rule, " ")
		return envelope.Match(methods, method) && envelope.Match(paths, path)
	})
}

// mergeQuery joins two URL queries. The first is from the webhook's configured URL, and the second is from a message.
// If both have a parameter with the same name, the message's parameter is dropped.
func mergeQuery(own, asked string) string {
	split := func(query string) []string { return strings.FieldsFunc(query, func(r rune) bool { return r == '&' }) }
	merged := split(own)
	taken := map[string]bool{}
	for _, parameter := range merged {
		taken[parameterName(parameter)] = true
	}
	asked = strings.ReplaceAll(asked, ";", "%3B") // some servers also split a query at ";"
	for _, parameter := range split(asked) {
		if name := parameterName(parameter); name != "" && !taken[name] {
			merged = append(merged, parameter)
		}
	}
	return strings.Join(merged, "&")
}

// parameterName returns a parameter's name in a normal form, because some servers treat several spellings as one name.
// For example, "a_b", "A.b" and "a_b[]" all give "a_b". It returns "" for a name that cannot be decoded.
func parameterName(parameter string) string {
	name, _, _ := strings.Cut(parameter, "=")
	name, _ = url.QueryUnescape(name)
	if end := strings.IndexAny(name, "[\x00"); end >= 0 {
		name = name[:end]
	}
	name = strings.ToLower(strings.TrimSpace(name))
	return strings.ReplaceAll(strings.ReplaceAll(name, ".", "_"), " ", "_")
}
