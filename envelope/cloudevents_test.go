package envelope

import (
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestAttributesUseTheHTTPBindingsCoding(t *testing.T) {
	assert.Equal(t, "Euro%20%E2%82%AC%20%F0%9F%98%80", EncodeAttribute("Euro € 😀"))
	assert.Equal(t, `%22100%25%22/a?b=c+d\`, EncodeAttribute(`"100%"/a?b=c+d\`))
	for header, want := range map[string]string{
		"Euro%20%E2%82%AC%20%F0%9F%98%80": "Euro € 😀",
		"%e2%82%ac%41+":                   "€A+",
		"%2541":                           "%41",
		`"a \"b\" \\ %41"`:                `a "b" \ A`,
		`""`:                              "",
		`"a" or "b"`:                      `"a" or "b"`,
		`"open\"`:                         `"open\"`,
		"50% off, 100%":                   "50% off, 100%",
		"Köln":                            "Köln",
	} {
		got, err := DecodeAttribute(header)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, header := range []string{"%C0%A0", "K\xf6ln"} {
		_, err := DecodeAttribute(header)
		assert.ErrorContains(t, err, "not percent-encoded UTF-8")
	}
}

func TestAnEncodedAttributeDecodesToItself(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := joined("a", "é", " ", `"`, `\`, "%", "41", "😀").Draw(t, "value")
		e := sale()
		e.Headers = []Header{{"ce-subject", value}}
		require.NoError(t, e.Validate())
		header := EncodeAttribute(value)
		require.Regexp(t, `^[!#-~]*$`, header)
		got, err := DecodeAttribute(header)
		require.NoError(t, err)
		require.Equal(t, value, got)
	})
}

func TestSourceAndIDNameAnEventInEveryMode(t *testing.T) {
	binary := func(source, id string) *Envelope {
		return &Envelope{Headers: []Header{{"ce-id", id}, {"ce-source", source}}}
	}
	body := func(contentType, data string) *Envelope {
		return &Envelope{ContentType: contentType, Data: []byte(data)}
	}
	const event = `{"data": {"id": "inner"}, "source": "\/till/1", "id": "e1"}`

	both := body(eventType, event)
	both.Headers = binary("/other", "e2").Headers
	structured := body("Application/CloudEvents+JSON; charset=UTF-8", event)
	for _, e := range []*Envelope{binary("/till/1", "e1"), structured, both} {
		assert.Equal(t, "/till/1#e1", e.DefaultID())
	}
	assert.Equal(t, "/a#b#c", binary("/a#b", "c").DefaultID())
	assert.Equal(t, "/a#b%23c", binary("/a", "b#c").DefaultID())
	assert.Equal(t, "/K%C3%B6ln#%201", binary("/Köln", " 1").DefaultID())
	assert.Equal(t, "ce-fb859b54f5a1099a018ea6a0a33f89b3", binary("/a", strings.Repeat("x", MaxName)).DefaultID())
	batch := body(eventBatchType, "[\n"+event+`, {"source": "/b", "id": "2"}]`)
	assert.Equal(t, "ce-batch-50f355fbae2da7487034e3a0b7660229", batch.DefaultID())

	for _, e := range []*Envelope{
		binary("", "e1"), binary("/till/1", ""), body(jsonType, event), body(eventType, event[:len(event)-1]),
		body(eventType, `{"source": "/a", "id": 1}`), body(eventType, strings.Repeat("[", MaxData)),
		body(eventBatchType, "[]"), body(eventBatchType, "["+event+", {}]"), body(eventBatchType, `{"a": `+event+"}"),
	} {
		assert.NoError(t, uuid.Validate(e.DefaultID()), "%.80s", e.Data)
	}
}
