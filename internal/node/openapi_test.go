package node_test

import (
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"github.com/relay/relay/internal/api"
)

// A description is the content of /openapi.yaml. It remembers which of its properties a test has met.
type description struct {
	gjson.Result
	t   *testing.T
	met map[string]bool
}

func (d description) resolve(node gjson.Result) gjson.Result {
	if ref := node.Get("$ref").Str; ref != "" {
		return d.Get(strings.ReplaceAll(strings.TrimPrefix(ref, "#/"), "/", "."))
	}
	return node
}

// check compares a JSON value with a schema. It allows no field that the schema does not have.
func (d description) check(value, schema gjson.Result, at string) {
	schema = d.resolve(schema)
	types := map[string]bool{
		"":        true,
		"string":  value.Type == gjson.String,
		"integer": value.Type == gjson.Number,
		"boolean": value.IsBool(),
		"array":   value.IsArray(),
		"object":  value.IsObject(),
	}
	require.True(d.t, types[schema.Get("type").Str], "%s is %s", at, value.Raw)
	if enum := schema.Get("enum"); enum.Exists() {
		assert.Contains(d.t, enum.Value(), value.Value(), at)
	}
	if items := schema.Get("items"); items.Exists() {
		for _, item := range value.Array() {
			d.check(item, items, at+"[]")
		}
	}
	if !schema.Get("properties").Exists() {
		return
	}
	properties := map[string]gjson.Result{}
	for _, part := range append(schema.Get("allOf").Array(), schema) {
		maps.Copy(properties, d.resolve(part).Get("properties").Map())
		for _, name := range d.resolve(part).Get("required").Array() {
			assert.Contains(d.t, value.Map(), name.Str, at)
		}
	}
	for name := range properties {
		d.met[at+"."+name] = d.met[at+"."+name] || value.Get(name).Exists()
	}
	for name, field := range value.Map() {
		require.Contains(d.t, properties, name, at)
		d.check(field, properties[name], at+"."+name)
	}
}

// example returns the request that an operation's examples describe.
func (d description) example(base, method, path string, operation gjson.Result, lease string) *http.Request {
	query := url.Values{}
	header := http.Header{}
	for _, p := range operation.Get("parameters").Array() {
		p = d.resolve(p)
		name := p.Get("name").Str
		example := p.Get("example").Str
		require.NotEmpty(d.t, example, name)
		switch p.Get("in").Str {
		case "path":
			path = strings.Replace(path, "{"+name+"}", example, 1)
		case "query":
			query.Set(name, example)
		default:
			header.Set(name, example)
		}
	}
	body := ""
	for _, content := range operation.Get("requestBody.content").Map() {
		if example := content.Get("example"); example.Exists() {
			d.check(example, content.Get("schema"), path+" request")
			body = strings.ReplaceAll(example.Raw, "LEASE", lease)
		}
	}
	target := base + path + "?" + query.Encode()
	r, err := http.NewRequestWithContext(d.t.Context(), strings.ToUpper(method), target, strings.NewReader(body))
	require.NoError(d.t, err)
	r.Header = header
	return r
}

func TestEveryExampleOfTheOpenAPIGetsTheAnswerThatItDescribes(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		r := reserveHeadOffice(t).startOn(`
auth: {token: producer}
inbound: [{name: github, provider: none, secrets: producer, topic: sales}]
destinations: [{name: jobs, sink: inbox, token: worker, on_dead: continue}, {name: shops, sites: "store-*"}]`)
		_, err := r.Invite(t.Context(), api.InviteRequest{Name: "store-12"})
		require.NoError(t, err)
		do := func(request *http.Request) (*http.Response, string) {
			response, err := newClient(t).Do(request)
			require.NoError(t, err)
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			return response, string(body)
		}

		request, _ := http.NewRequest(http.MethodGet, r.url()+"/openapi.yaml", nil)
		_, text := do(request)
		var tree any
		require.NoError(t, yaml.Unmarshal([]byte(text), &tree))
		encoded, err := json.Marshal(tree)
		require.NoError(t, err)
		d := description{gjson.ParseBytes(encoded), t, map[string]bool{}}

		// The order lets each request find what the one before it has made.
		order := []string{
			"/v1/topics/{topic}", "/v1/batch", "/v1/inbound/{name}", "/v1/receipts/{id}",
			"/v1/inbox/{destination}/fetch", "/v1/inbox/{destination}/extend", "/v1/inbox/{destination}/nack",
			"/v1/inbox/{destination}/ack", "/health", "/live",
		}
		paths := d.Get("paths").Map()
		require.ElementsMatch(t, order, slices.Collect(maps.Keys(paths)))
		lease := ""
		for _, path := range order {
			for method, operation := range paths[path].Map() {
				token := map[bool]string{true: "worker", false: "producer"}[strings.Contains(path, "inbox")]
				answer := func(request *http.Request, documentedAs func(status int) string) string {
					request.Header.Set("Authorization", "Bearer "+token)
					response, body := do(request)
					documented := d.resolve(operation.Get("responses").Map()[documentedAs(response.StatusCode)])
					schema := documented.Get("content").Map()[response.Header.Get("Content-Type")].Get("schema")
					require.True(t, schema.Exists(), "%s: %d %s", path, response.StatusCode, body)
					d.check(gjson.Parse(body), schema, path)
					return body
				}
				body := answer(d.example(r.url(), method, path, operation, lease), strconv.Itoa)
				lease = cmp.Or(lease, gjson.Get(body, "messages.0.lease").Str)
				answer(d.example(r.url(), "put", path, operation, lease), func(int) string { return "default" })
			}
		}
		for property, met := range d.met {
			assert.True(t, met || strings.Contains(property, "messages[]"), "no example has %s", property)
		}
	})
}
