package stream

import (
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/tidwall/gjson"

	"github.com/relay/relay/envelope"
)

// streamArgs returns the arguments for streamScript: the strings in head, and then the records. Each argument costs
// time in Redis. So consecutive records that differ only in id and payload form a group, and their other fields are
// sent only once. The arguments of a group are:
//
//	the number of records, the number of optional arguments, topic, origin, time,
//	the optional fields' names and values, then each record's id and payload
func streamArgs(head []string, records []envelope.Record) []any {
	texts := slices.Grow(head, 2*len(records)+16)
	for len(records) > 0 {
		first := &records[0].Envelope
		n := 1
		for n < len(records) && shareFields(first, &records[n].Envelope) {
			n++
		}

		start := len(texts)
		acceptedAt := first.Time.UTC().Format("2006-01-02T15:04:05.000Z")
		texts = append(texts, strconv.Itoa(n), "", first.Topic, first.Origin, acceptedAt)
		optional := len(texts)
		texts = appendOptionalFields(texts, first)
		texts[start+1] = strconv.Itoa(len(texts) - optional)
		for i := range n {
			data := records[i].Data
			texts = append(texts, records[i].ID, unsafe.String(unsafe.SliceData(data), len(data)))
		}
		records = records[n:]
	}

	args := make([]any, len(texts))
	for i := range texts {
		args[i] = &texts[i] // a pointer, because storing a string in an interface would allocate memory
	}
	return args
}

func shareFields(a, b *envelope.Envelope) bool {
	return a.Time.Equal(b.Time) && a.Key == b.Key && a.To == b.To && a.Topic == b.Topic && a.Origin == b.Origin &&
		a.ContentType == b.ContentType && a.Method == b.Method && a.Path == b.Path && a.Query == b.Query &&
		a.Delay == b.Delay && a.ExpiresIn == b.ExpiresIn && slices.Equal(a.Headers, b.Headers)
}

// appendOptionalFields appends the name and value of each optional field that the message has. The names are the same
// as in the message's JSON form.
func appendOptionalFields(dst []string, e *envelope.Envelope) []string {
	add := func(name, value string) {
		if value != "" {
			dst = append(dst, name, value)
		}
	}
	add("content_type", e.ContentType)
	add("key", e.Key)
	add("to", e.To)
	add("delay", durationField(e.Delay))
	add("expires_in", durationField(e.ExpiresIn))
	add("method", e.Method)
	add("path", e.Path)
	add("query", e.Query)
	for _, h := range e.Headers {
		if h.Name == "traceparent" || h.Name == "tracestate" {
			add(h.Name, h.Value)
		}
	}
	add("meta", headersField(e.Headers, "relay-meta-"))
	add("ce", headersField(e.Headers, "ce-"))
	add("headers", headersField(e.Headers, envelope.InboundPrefix))
	return dst
}

func durationField(d time.Duration) string {
	if d == 0 {
		return ""
	}
	return d.String()
}

// headersField returns the headers that begin with prefix as a JSON object, or "" if there are none.
func headersField(headers []envelope.Header, prefix string) string {
	var object []byte
	for _, h := range headers {
		if name, ok := strings.CutPrefix(h.Name, prefix); ok {
			object = gjson.AppendJSONString(append(object, ','), name)
			object = gjson.AppendJSONString(append(object, ':'), h.Value)
		}
	}
	if object == nil {
		return ""
	}
	return "{" + string(object[1:]) + "}"
}
