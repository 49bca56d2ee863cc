package envelope

import (
	"net/url"
	"path"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpguts"
	"pgregory.net/rapid"
)

func sale() Envelope {
	return Envelope{ID: "order-1", Topic: "sales", Origin: "shop", Time: time.UnixMilli(1800000000012).UTC()}
}

func orZero[T any](g *rapid.Generator[T]) *rapid.Generator[T] {
	var zero T
	return rapid.OneOf(rapid.Just(zero), g)
}

// envelopes generates valid envelopes that are not replays, with their headers in order.
func envelopes() *rapid.Generator[Envelope] {
	name := rapid.StringMatching(`[ab]|[a-zA-Z0-9._:@-]{1,12}`)
	text := rapid.StringMatching(`[!-~é😀]([ -~é]{0,10}[!-~])?`)
	topic := rapid.OneOf(name, text.Filter(func(s string) bool { return !strings.Contains(s, "*") }))
	id := rapid.OneOf(text, rapid.StringMatching(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{11}[0-9a-fA-G]`))
	duration := orZero(rapid.Map(rapid.Int64Range(1, MaxDuration.Milliseconds()), func(ms int64) time.Duration {
		return time.Duration(ms) * time.Millisecond
	}))
	header := rapid.Custom(func(t *rapid.T) Header {
		return Header{
			rapid.StringMatching(`traceparent|tracestate|(ce|relay-meta)-[a-z]{1,4}`).Draw(t, "name"),
			orZero(text).Draw(t, "value"),
		}
	})
	data := rapid.OneOf(
		rapid.SliceOf(rapid.Byte()),
		rapid.Map(rapid.OneOf(rapid.String(), jsonish()), func(s string) []byte { return []byte(s) }),
	)
	nameOf := func(h Header) string { return h.Name }
	contentTypes := []string{"", "text/plain", jsonType, "Application/JSON; charset=utf-8", "a/b+json"}
	return rapid.Custom(func(t *rapid.T) Envelope {
		e := Envelope{
			ID:          id.Draw(t, "id"),
			Topic:       topic.Draw(t, "topic"),
			Origin:      name.Draw(t, "origin"),
			Time:        time.UnixMilli(rapid.Int64Range(0, 1<<42).Draw(t, "time")).UTC(),
			Key:         orZero(text).Draw(t, "key"),
			Delay:       duration.Draw(t, "delay"),
			ExpiresIn:   duration.Draw(t, "expiry"),
			ContentType: rapid.SampledFrom(contentTypes).Draw(t, "type"),
			Method:      orZero(rapid.Just("PUT")).Draw(t, "method"),
			Path:        orZero(rapid.Just("/a?b=c")).Draw(t, "path"),
			Query:       orZero(text).Draw(t, "query"),
			Headers:     rapid.SliceOfNDistinct(header, 0, 4, nameOf).Draw(t, "headers"),
			Data:        data.Draw(t, "data"),
		}
		require.NoError(t, SortHeaders(e.Headers))
		require.NoError(t, e.Validate())
		return e.Clone()
	})
}

func joined(pieces ...string) *rapid.Generator[string] {
	join := func(s []string) string { return strings.Join(s, "") }
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 8), join)
}

// jsonish generates random text that is either valid JSON or nearly valid JSON.
func jsonish() *rapid.Generator[string] {
	return joined(`{"a": `, `}`, `[`, `]`, `,`, `"x\n"`, `"\ud800"`, `"`, `1.50`, `-`, `0`, `null`, `{"b":[1, 2]}`,
		" ", "\n", "\r", "\t")
}

func TestValidateNamesTheBrokenField(t *testing.T) {
	long := strings.Repeat("x", MaxName+1)
	hugeHeader := Header{"ce-a", strings.Repeat("x", MaxHeaderBytes)}
	for want, spoil := range map[string]func(*Envelope){
		"topic must be":           func(e *Envelope) { e.Topic = "" },
		"has the character '|'":   func(e *Envelope) { e.Origin = "a|b" },
		"has the character '*'":   func(e *Envelope) { e.Topic = "a/*" },
		`character '\u202e'`:      func(e *Envelope) { e.Topic = "a\u202eb" },
		"query is 8193 bytes":     func(e *Envelope) { e.Query = strings.Repeat("x", MaxQuery+1) },
		"origin must be":          func(e *Envelope) { e.Origin = long },
		"id is empty":             func(e *Envelope) { e.ID = "" },
		"id is 256 bytes":         func(e *Envelope) { e.ID = long },
		"ends with a space":       func(e *Envelope) { e.Key = "k " },
		"control character":       func(e *Envelope) { e.ContentType = "a\r\nb" },
		"payload is":              func(e *Envelope) { e.Data = make([]byte, MaxData+1) },
		"delay must":              func(e *Envelope) { e.Delay = -1 },
		"expiry must":             func(e *Envelope) { e.ExpiresIn = MaxDuration + 1 },
		"method":                  func(e *Envelope) { e.Method = "CONNECT" },
		"must begin with /":       func(e *Envelope) { e.Path = "a" },
		"could leave":             func(e *Envelope) { e.Path = "/a/%252e%252e/b" },
		"the name of metadata":    func(e *Envelope) { e.Headers = []Header{{"authorization", "x"}} },
		"over the limit of 64 fi": func(e *Envelope) { e.Headers = []Header{hugeHeader} },
	} {
		e := sale()
		spoil(&e)
		assert.ErrorContains(t, e.Validate(), want)
	}
}

func TestNamesMayBeInAnyScript(t *testing.T) {
	names := []string{
		"Köln", "Ko\u0308ln", "店舗ー１２",
		"दुकान", "ร้านค้า", "متجر٣",
	}
	for _, name := range names {
		assert.NoError(t, CheckOrigin(name))
		assert.Error(t, CheckOrigin(name+"/till"))
		assert.NoError(t, CheckTopic("/"+name+"/../temp"))
	}
	assert.Error(t, CheckTopic("K\xf6ln"))
}

func TestATopicIsAnyPrintableTextButAStar(t *testing.T) {
	for _, topic := range []string{"zigbee/Living room (1)/°C", "$SYS/a+b#", `"<b>'\%2F?&,;`, "🚢\u3000a", "\ufffd"} {
		assert.NoError(t, CheckTopic(topic))
		assert.NoError(t, CheckPattern(topic+" *"))
		assert.True(t, httpguts.ValidHeaderFieldValue(topic))
	}
	for _, topic := range []string{
		" a", "a ", "a\u00a0", "\u3000a", "a*", "a\tb", "a\nb", "a\x00", "a\x1b[2J", "a\u0085b", "a\u2028b", "\ufeffa",
	} {
		assert.Error(t, CheckTopic(topic), "%q", topic)
	}
}

func TestValidTextIsSafeInAHeader(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := sale()
		e.Key = joined("a", "é", " ", "\t", "\r", "\n", "\x00", "\x7f", "\u0085", "\xff").Draw(t, "key")
		if e.Validate() == nil {
			require.True(t, httpguts.ValidHeaderFieldValue(e.Key))
			require.Equal(t, strings.TrimSpace(e.Key), strings.ToValidUTF8(e.Key, "?"))
		}
	})
}

func TestAValidPathStaysPutHoweverOftenItIsDecoded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := sale()
		rest := joined("/", "a", ".", "..", "%2e", "%2E", "%2f", "%5c", "%25", "%", "2e", "%32", "%65", `\`)
		e.Path = "/" + rest.Draw(t, "path")
		if e.Validate() != nil {
			return
		}
		p := e.Path
		before := ""
		for p != before {
			require.True(t, strings.HasPrefix(path.Clean("/hook"+strings.ReplaceAll(p, `\`, "/"))+"/", "/hook/"), p)
			before = p
			if strings.Contains(p, "%") {
				p, _ = url.PathUnescape(p)
			}
		}
	})
}

func TestMatchAgreesWithARegularExpression(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pattern := joined("a", "b", ".", "*").Draw(t, "pattern")
		s := joined("a", "b", ".").Draw(t, "s")
		model := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
		require.Equal(t, model.MatchString(s), Match(pattern, s))
	})
}

func TestNamesDoNotRunTogether(t *testing.T) {
	a := Envelope{Origin: "ab", Topic: "c", ID: "d"}
	b := Envelope{Origin: "a", Topic: "bc", ID: "d"}
	assert.NotEqual(t, a.AppendName(nil), b.AppendName(nil))
}

func TestExpiryCountsFromAcceptance(t *testing.T) {
	e := sale()
	assert.False(t, e.Expired(e.Time.Add(MaxDuration)))
	e.ExpiresIn = time.Minute
	assert.False(t, e.Expired(e.Time.Add(time.Minute-1)))
	assert.True(t, e.Expired(e.Time.Add(time.Minute)))
}

func TestABatchFollowsOnlyAMarkBetweenTheLastAckAndItsStart(t *testing.T) {
	b := Batch{From: 20, Acked: map[string]uint64{"hq": 10}}
	for position, want := range map[uint64]bool{9: false, 10: true, 20: true, 21: false} {
		assert.Equal(t, want, b.Follows("hq", Mark{Position: position}), position)
	}
	assert.True(t, b.Follows("standby", Mark{}))
}
