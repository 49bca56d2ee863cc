package envelope

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// The media types of CloudEvents in JSON: one event as the whole body ("structured mode"), and an array of events
// ("batched mode").
const (
	eventType      = "application/cloudevents+json"
	eventBatchType = "application/cloudevents-batch+json"
)

// DefaultID returns the id for a message whose producer gave none. The id of a
// CloudEvent is made from the event's source and id, so that dedupe drops a repeat.
// Any other message gets a new id.
//
// Dedupe compares these ids across nodes and versions, so their form must never change.
func (e *Envelope) DefaultID() string {
	if id := e.idFromBody(); id != "" {
		return id
	}
	if id := eventID(e.header("ce-source"), e.header("ce-id")); id != "" {
		return id
	}
	return NewID()
}

// idFromBody returns the message id for a payload that is one CloudEvent in JSON, or a batch of such events. The id of
// a batch is a hash of all its events' ids. It returns "" for any other payload.
func (e *Envelope) idFromBody() string {
	media := mediaType(e.ContentType)
	if (media != eventType && media != eventBatchType) || !validJSON(view(e.Data)) {
		return ""
	}
	idOf := func(event gjson.Result) string { return eventID(event.Get("source").Str, event.Get("id").Str) }
	root := gjson.Parse(view(e.Data))
	if media == eventType {
		return idOf(root)
	}
	all := sha256.New()
	named := false
	for _, event := range root.ForEach {
		id := idOf(event)
		named = id != "" && root.IsArray()
		if !named {
			break
		}
		all.Write([]byte(id + "\n"))
	}
	if !named {
		return ""
	}
	return "ce-batch-" + hex.EncodeToString(all.Sum(nil)[:16])
}

// eventID returns SOURCE#ID, or a hash of that text if it is too long, or "" if either
// part is empty. A source may contain a #, so any # in the id is percent-encoded.
func eventID(source, id string) string {
	if source == "" || id == "" {
		return ""
	}
	name := EncodeAttribute(source) + "#" + strings.ReplaceAll(EncodeAttribute(id), "#", "%23")
	if len(name) <= MaxName {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return "ce-" + hex.EncodeToString(sum[:16])
}

func (e *Envelope) header(name string) string {
	for _, h := range e.Headers {
		if h.Name == name {
			return h.Value
		}
	}
	return ""
}

// IsAttribute reports whether a header of this lower-case name is a CloudEvents
// attribute. An envelope stores attributes without their percent-encoding.
func IsAttribute(name string) bool { return strings.HasPrefix(name, cePrefix) }

// EncodeAttribute returns a CloudEvents attribute as the HTTP binding puts it in a header. It
// percent-encodes the space, the double quote, the percent sign and all that is not printable ASCII.
func EncodeAttribute(value string) string {
	const digits = "0123456789ABCDEF"
	needsCoding := func(c rune) bool { return c <= ' ' || c > '~' || c == '"' || c == '%' }
	if !strings.ContainsFunc(value, needsCoding) {
		return value
	}
	coded := make([]byte, 0, 3*len(value))
	for _, c := range []byte(value) {
		if needsCoding(rune(c)) {
			coded = append(coded, '%', digits[c>>4], digits[c&0xf])
		} else {
			coded = append(coded, c)
		}
	}
	return view(coded)
}

// DecodeAttribute returns the CloudEvents attribute in a header's value. As the CloudEvents HTTP binding requires, it
// unquotes a quoted string, and then percent-decodes once. Several SDKs do not encode at all, so a percent sign that is
// not followed by two hex digits is kept unchanged.
func DecodeAttribute(header string) (string, error) {
	value := unquoteHeader(header)
	if strings.Contains(value, "%") {
		decoded := make([]byte, 0, len(value))
		for i := 0; i < len(value); i++ {
			if value[i] == '%' && i+3 <= len(value) {
				if more, err := hex.AppendDecode(decoded, unview(value[i+1:i+3])); err == nil {
					decoded = more
					i += 2
					continue
				}
			}
			decoded = append(decoded, value[i])
		}
		value = view(decoded)
	}
	if !utf8.ValidString(value) {
		return "", fmt.Errorf("%.80q is not percent-encoded UTF-8", header)
	}
	return value, nil
}

// unquoteHeader returns the text inside a quoted string (RFC 9110, section 5.6.4). A value that is not a quoted string
// is returned unchanged.
func unquoteHeader(value string) string {
	if !strings.HasPrefix(value, `"`) {
		return value
	}
	var text []byte
	for i := 1; i < len(value); i++ {
		switch last := i == len(value)-1; {
		case value[i] == '"' && last:
			return view(text)
		case value[i] == '"':
			return value
		case value[i] == '\\' && !last:
			i++
		}
		text = append(text, value[i])
	}
	return value
}
