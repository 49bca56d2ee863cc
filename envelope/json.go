package envelope

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"
)

const (
	jsonType   = "application/json"
	metaPrefix = "relay-meta-"
	cePrefix   = "ce-"

	// maxDepth is the deepest nesting of a payload that is written as a JSON value in a message's JSON line. A deeper
	// payload is written as a string.
	maxDepth = 1000
)

// AppendJSON appends e in the form that a sink writes: one JSON object whose first field is the id, with no newline. A
// Parser reads that object back to the same content type and payload. The exception is a JSON payload: it loses its
// leading and trailing white space, and is compacted if it has line breaks.
func (e *Envelope) AppendJSON(dst []byte) []byte {
	return append(e.appendPayload(e.appendFields(dst)), '}')
}

// AppendExactJSON works like AppendJSON, but writes the payload in base64, which keeps every byte.
func (e *Envelope) AppendExactJSON(dst []byte) []byte {
	return append(e.appendBase64(e.appendFields(dst)), '}')
}

func (e *Envelope) appendFields(dst []byte) []byte {
	dst = appendQuoted(append(dst, `{"id":`...), e.ID)
	dst = appendQuoted(append(dst, `,"topic":`...), e.Topic)
	dst = appendQuoted(append(dst, `,"origin":`...), e.Origin)
	dst = appendTime(append(dst, `,"time":`...), e.Time)
	return e.appendOptions(dst)
}

// AppendBatchLine appends e as one JSON line of a producer's batch, with the newline. The payload is always in base64.
// That keeps every byte, and is cheaper than checking whether the payload is valid JSON.
func (e *Envelope) AppendBatchLine(dst []byte) []byte {
	dst = appendQuoted(append(dst, `{"id":`...), e.ID)
	dst = appendQuoted(append(dst, `,"topic":`...), e.Topic)
	if e.Replay {
		dst = append(dst, `,"replay":true`...)
	}
	if e.Conflict {
		dst = append(dst, `,"conflict":true`...)
	}
	if to := e.ReturnTo; to != nil {
		if !e.Replay {
			dst = append(dst, `,"return":true`...)
		}
		dst = appendOptional(appendOptional(dst, `,"node":`, to.Node), `,"destination":`, to.Destination)
	}
	return append(e.appendBase64(e.appendOptions(dst)), "}\n"...)
}

func (e *Envelope) appendOptions(dst []byte) []byte {
	return e.appendRareOptions(appendOptional(dst, `,"key":`, e.Key))
}

func (e *Envelope) appendRareOptions(dst []byte) []byte {
	dst = appendOptional(dst, `,"to":`, e.To)
	if e.Delay > 0 {
		dst = appendOptional(dst, `,"delay":`, e.Delay.String())
	}
	if e.ExpiresIn > 0 {
		dst = appendOptional(dst, `,"expires_in":`, e.ExpiresIn.String())
	}
	dst = appendOptional(dst, `,"method":`, e.Method)
	dst = appendOptional(dst, `,"path":`, e.Path)
	dst = appendOptional(dst, `,"query":`, e.Query)
	if len(e.Headers) == 0 {
		return dst
	}
	for _, h := range e.Headers {
		if h.Name == "traceparent" || h.Name == "tracestate" {
			dst = appendMember(append(dst, ','), h.Name, h.Value)
		}
	}
	dst = e.appendGroup(e.appendGroup(dst, `,"meta":{`, metaPrefix), `,"ce":{`, cePrefix)
	return e.appendGroup(dst, `,"headers":{`, InboundPrefix)
}

// AppendOptions appends e's optional fields, such as delay, method and headers, as one JSON object. The key and the
// content type are not included. It appends nothing if e has no such fields.
func (e *Envelope) AppendOptions(dst []byte) []byte {
	start := len(dst)
	dst = e.appendRareOptions(dst)
	if len(dst) == start {
		return dst
	}
	dst[start] = '{'
	return append(dst, '}')
}

// appendGroup appends the headers that begin with prefix as one object, if there are any.
func (e *Envelope) appendGroup(dst []byte, opening, prefix string) []byte {
	start := len(dst)
	for _, h := range e.Headers {
		if name, ok := strings.CutPrefix(h.Name, prefix); ok {
			dst = appendMember(append(dst, opening...), name, h.Value)
			opening = ","
		}
	}
	if len(dst) == start {
		return dst
	}
	return append(dst, '}')
}

func (e *Envelope) appendPayload(dst []byte) []byte {
	if !utf8.Valid(e.Data) {
		return e.appendBase64(dst)
	}
	data := view(e.Data)
	claimsJSON := IsJSON(e.ContentType)
	if claimsJSON && validJSON(data) {
		value := bytes.TrimSpace(e.Data)
		if e.ContentType != jsonType || value[0] == '"' {
			dst = appendOptional(dst, `,"content_type":`, e.ContentType)
		}
		return appendOnOneLine(append(dst, `,"data":`...), value)
	}
	dst = appendOptional(dst, `,"content_type":`, e.ContentType)
	if claimsJSON {
		dst = append(dst, `,"data_is_text":true`...)
	}
	return appendQuoted(append(dst, `,"data":`...), data)
}

// LineData returns the payload that results if e is written with AppendJSON and then read by a Parser. The result
// differs from e.Data only if the payload is JSON that has line breaks, or leading or trailing white space.
func (e *Envelope) LineData() []byte {
	if !IsJSON(e.ContentType) {
		return e.Data
	}
	value := bytes.TrimSpace(e.Data)
	spread := hasLineBreak(value)
	switch {
	case !spread && len(value) == len(e.Data), !utf8.Valid(e.Data), !validJSON(view(e.Data)):
		return e.Data
	case spread:
		return appendOnOneLine(make([]byte, 0, len(value)), value)
	}
	return value
}

func hasLineBreak(b []byte) bool {
	return bytes.IndexByte(b, '\n') >= 0 || bytes.IndexByte(b, '\r') >= 0
}

func (e *Envelope) appendBase64(dst []byte) []byte {
	dst = append(appendOptional(dst, `,"content_type":`, e.ContentType), `,"data_base64":"`...)
	return append(base64.StdEncoding.AppendEncode(dst, e.Data), '"')
}

func appendOnOneLine(dst, value []byte) []byte {
	if !hasLineBreak(value) {
		return append(dst, value...)
	}
	buf := bytes.NewBuffer(dst)
	// Compacting cannot fail, because the caller has checked that the payload is valid JSON.
	_ = json.Compact(buf, value)
	return buf.Bytes()
}

func appendOptional(dst []byte, opening, value string) []byte {
	if value == "" {
		return dst
	}
	return appendQuoted(append(dst, opening...), value)
}

func appendMember(dst []byte, name, value string) []byte {
	return appendQuoted(append(appendQuoted(dst, name), ':'), value)
}

// appendQuoted appends s, which is UTF-8, as a JSON string.
func appendQuoted(dst []byte, s string) []byte {
	const digits = "0123456789abcdef"
	dst = append(dst, '"')
	start := 0
	for i := skipPlain(s, 0); i < len(s); i = skipPlain(s, i+1) {
		c := s[i]
		dst = append(dst, s[start:i]...)
		start = i + 1
		if short := strings.IndexByte("\"\\\n\r\t", c); short >= 0 {
			dst = append(dst, '\\', `"\nrt`[short])
		} else {
			dst = append(dst, '\\', 'u', '0', '0', digits[c>>4], digits[c&0xf])
		}
	}
	return append(append(dst, s[start:]...), '"')
}

// appendTime appends t as a JSON string in RFC 3339 form, with milliseconds. It writes
// the milliseconds by hand, because a custom layout is several times slower.
func appendTime(dst []byte, t time.Time) []byte {
	dst = t.UTC().AppendFormat(append(dst, '"'), time.RFC3339)
	ms := t.Nanosecond() / 1e6
	return append(dst[:len(dst)-1], '.', byte('0'+ms/100), byte('0'+ms/10%10), byte('0'+ms%10), 'Z', '"')
}

// IsJSON reports whether a content type is application/json or has the suffix +json.
func IsJSON(contentType string) bool {
	media := mediaType(contentType)
	return media == jsonType || strings.HasSuffix(media, "+json")
}

// mediaType returns a content type in lower case, and without its parameters.
func mediaType(contentType string) string {
	if contentType == jsonType {
		return jsonType
	}
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}

// view returns b as a string without copying it.
func view(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// unview returns s as a byte slice, without copying. The caller must not change the bytes.
func unview(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }
