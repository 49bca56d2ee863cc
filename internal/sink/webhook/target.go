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

// target returns the URL to call for e, or why e may not have the method and path that it asks for.
func (w *Sink) target(e *envelope.Envelope) (*url.URL, error) {
	method := cmp.Or(e.Method, http.MethodPost)
	if method == http.MethodPost && e.Path == "" {
		return w.url, nil
	}
	if err := e.Validate(); err != nil { // a valid path cannot climb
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
		target.Path, _ = url.PathUnescape(target.RawPath) // both parts were escaped just now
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

// mergeQuery adds to the operator's query those of a message's parameters that it does not set.
func mergeQuery(own, asked string) string {
	split := func(query string) []string { return strings.FieldsFunc(query, func(r rune) bool { return r == '&' }) }
	merged := split(own)
	taken := map[string]bool{}
	for _, parameter := range merged {
		taken[parameterName(parameter)] = true
	}
	for _, parameter := range split(strings.ReplaceAll(asked, ";", "%3B")) { // some servers split there too
		if name := parameterName(parameter); name != "" && !taken[name] {
			merged = append(merged, parameter)
		}
	}
	return strings.Join(merged, "&")
}

// parameterName folds together the spellings that some server takes for one name. It is empty
// for a name that cannot be decoded.
func parameterName(parameter string) string {
	name, _, _ := strings.Cut(parameter, "=")
	name, _ = url.QueryUnescape(name)
	if end := strings.IndexAny(name, "[\x00"); end >= 0 {
		name = name[:end]
	}
	name = strings.ToLower(strings.TrimSpace(name))
	return strings.ReplaceAll(strings.ReplaceAll(name, ".", "_"), " ", "_")
}
