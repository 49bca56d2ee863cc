package admin

import (
	"encoding/json"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/transport"
)

// A spec is the parsed content of openapi.yaml, as the admin server serves it.
type spec struct{ gjson.Result }

func readSpec(t *testing.T) spec {
	_, text := serve(t, &fake{}).curl("GET /openapi.yaml", "")
	var tree any
	require.NoError(t, yaml.Unmarshal([]byte(text), &tree))
	encoded, err := json.Marshal(tree)
	require.NoError(t, err)
	return spec{gjson.ParseBytes(encoded)}
}

func (s spec) resolve(node gjson.Result) gjson.Result {
	if ref := node.Get("$ref").Str; ref != "" {
		return s.Get(strings.ReplaceAll(strings.TrimPrefix(ref, "#/"), "/", "."))
	}
	return node
}

func (s spec) properties(schema string) map[string]gjson.Result {
	return s.Get("components.schemas." + schema + ".properties").Map()
}

func keys(m map[string]gjson.Result) []string { return slices.Sorted(maps.Keys(m)) }

func TestOpenAPIHasEveryRouteAndQueryKey(t *testing.T) {
	want := map[string][]string{}
	got := map[string][]string{}
	for _, r := range routes(&fake{}, nil) {
		want[r.method+" "+strings.ReplaceAll(r.path, "...", "")] = slices.Sorted(slices.Values(r.query))
	}
	for _, method := range []string{"GET", "POST", "PUT", "DELETE"} {
		want[method+" "+strings.ReplaceAll(sitePath, "...", "")] = nil
	}
	s := readSpec(t)
	for path, operations := range s.Get("paths").Map() {
		for method, operation := range operations.Map() {
			var query []string
			for _, p := range operation.Get("parameters").Array() {
				p = s.resolve(p)
				if p.Get("in").Str == "query" {
					query = append(query, p.Get("name").Str)
				}
			}
			slices.Sort(query)
			got[strings.ToUpper(method)+" "+path] = query
		}
	}
	assert.Equal(t, want, got)
}

func TestOpenAPIHasEveryFieldWithItsType(t *testing.T) {
	s := readSpec(t)
	for _, v := range []any{
		api.Status{}, api.Retry{}, api.Storage{}, api.Dedupe{}, api.Destination{}, api.Condition{}, api.Inbox{},
		api.Health{}, api.Stuck{}, api.SiteHealth{}, api.Values{},
		api.Origin{}, api.Source{}, api.Inbound{},
		api.Page{}, api.Counts{}, api.Grouping{}, api.Group{}, api.Message{}, api.Attempt{}, api.Selection{},
		api.Result{}, api.Audit{}, api.AuditEntry{}, api.Change{},
		api.Invite{}, api.Invites{}, api.Token{}, api.Refusals{},
		api.Sites{}, api.Site{}, api.Fleet{}, api.Receive{}, done{}, api.InviteRequest{}, transport.Problem{},
	} {
		typ := reflect.TypeOf(v)
		name := strings.ToUpper(typ.Name()[:1]) + typ.Name()[1:]
		want := map[string]string{}
		got := map[string]string{}
		for _, field := range reflect.VisibleFields(typ) {
			if tag, _, _ := strings.Cut(field.Tag.Get("json"), ","); !field.Anonymous && tag != "-" {
				want[tag] = jsonType(field.Type)
			}
		}
		for field, schema := range s.properties(name) {
			// Use only the schema's first type. If a schema lists a second type, that type is always "null".
			got[field] = s.resolve(schema).Get("type").Array()[0].Str
		}
		assert.Equal(t, want, got, name)
	}
}

func jsonType(t reflect.Type) string {
	switch {
	case t.Kind() == reflect.Pointer:
		return jsonType(t.Elem())
	case t == reflect.TypeFor[time.Time]():
		return "string"
	}
	return map[reflect.Kind]string{
		reflect.String: "string", reflect.Bool: "boolean", reflect.Float64: "number", reflect.Slice: "array",
		reflect.Struct: "object", reflect.Int: "integer", reflect.Int64: "integer", reflect.Uint64: "integer",
		reflect.Map: "object",
	}[t.Kind()]
}

func TestOpenAPIHasEveryFieldOfAnExport(t *testing.T) {
	full := deadLetter("a", "application/json", "not JSON")
	e := full.Envelope
	e.Key = "k"
	e.Delay = time.Second
	e.ExpiresIn = time.Hour
	e.Method = "PUT"
	e.Path = "/a"
	e.Query = "a=b"
	e.Conflict = true
	for _, name := range []string{"ce-type", "relay-meta-a", "traceparent", "tracestate"} {
		e.Headers = append(e.Headers, envelope.Header{Name: name, Value: "v"})
	}
	_, lines := serve(t,
		&fake{messages: []api.Message{full, deadLetter("b", "", "\xff")}}).curl("GET /v1/dead/export", "")
	sent := map[string]gjson.Result{}
	for line := range strings.Lines(lines) {
		maps.Copy(sent, gjson.Parse(line).Map())
	}
	s := readSpec(t)
	assert.ElementsMatch(t, keys(sent), append(keys(s.properties("DeadLine")), keys(s.properties("Content"))...))
}

func TestOpenAPIHasEveryStateAndReason(t *testing.T) {
	s := readSpec(t)
	assert.Equal(t, `["`+strings.Join(api.States(), `","`)+`"]`, s.Get("components.schemas.State.enum").Raw)
	assert.Equal(t, `["`+strings.Join(append(api.DeadReasons(), api.BehindKey, api.OnClaim), `","`)+`"]`,
		s.Get("components.schemas.Reason.enum").Raw)
}

func TestOpenAPIReferencesResolve(t *testing.T) {
	s := readSpec(t)
	refs := s.Get("@dig:$ref").Array()
	require.NotEmpty(t, refs)
	for _, ref := range refs {
		assert.Contains(t, keys(s.Get("components."+path.Base(path.Dir(ref.Str))).Map()), path.Base(ref.Str))
	}
}

func TestFilterKeysAreTheFiltersFields(t *testing.T) {
	var tags []string
	for field := range reflect.TypeFor[api.Filter]().Fields() {
		tag, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		tags = append(tags, tag)
	}
	assert.ElementsMatch(t, tags, filterKeys())
}
