package transport

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/relay/relay/envelope"
)

const (
	first  = `{"topic":"a","id":"1","data":{"s":"}\"]"}}`
	second = `{"topic":"b","id":"2","data_base64":"AQI="}`
)

func payloads(envelopes []envelope.Envelope) (data []string) {
	for _, e := range envelopes {
		data = append(data, string(e.Data))
	}
	return data
}

func TestABatchReadsTheSameHoweverItWasSaved(t *testing.T) {
	for _, body := range []string{
		first + "\n" + second,
		"\ufeff" + first + "\r\n\r\n \t\r\n" + second + "\r\n\r\n",
		"\ufeff" + first + "\n\ufeff" + second + "\n",
		"[" + first + "," + second + "]",
		"\ufeff\r\n[\r\n  " + first + " ,\r\n  " + strings.ReplaceAll(second, ",", ",\r\n") + "\r\n]\r\n",
	} {
		n := &fakeNode{}
		resp := post(NewHandler(n, Options{}), batchPath, body, "Content-Type", "text/plain")
		assert.JSONEq(t, `{"accepted": 2}`, bodyOf(t, resp), body)
		assert.Equal(t, []string{`{"s":"}\"]"}`, "\x01\x02"}, payloads(n.stored))
	}
	for _, body := range []string{"", "\n", "[ ]"} {
		assert.JSONEq(t, `{"accepted": 0}`, bodyOf(t, post(NewHandler(&fakeNode{}, Options{}), batchPath, body)))
	}
}

func TestOneBadLineRefusesAllAndIsNamed(t *testing.T) {
	n := &fakeNode{}
	h := NewHandler(n, Options{MessageBytes: 20})
	many := strings.Repeat(first+"\n", 8000)
	for _, c := range []struct {
		body   string
		status int
		detail string
	}{
		{first + "\n\n{oops\n" + second, 400, "line 3: invalid JSON"},
		{many + `{"topic":"a*b","data":1}`, 400, "line 8001: topic"},
		{first + "\n" + `{"topic":"nowhere","data":1}`, 422, "line 2: no destination"},
		{first + "\n" + `{"topic":"a","data":"a payload of 21 bytes"}`, 413, "line 2: a payload"},
		{"[" + first + ",\n" + `{"topic":"a"}]`, 400, "line 2, element 2: exactly one"},
		{"[" + first + ",]", 400, "element 2: not a JSON object"},
		{"[" + first + second + "]", 400, "element 1: a comma"},
		{"[" + first, 400, "not closed"},
		{"[" + first[:20], 400, "element 1: invalid JSON"},
		{"[" + first + "]\n" + second, 400, "line 2: text follows"},
		{first + "\r" + second + "\r", 400, "line 1: the lines end in CR alone"},
		{"\xff\xfe{\x00", 400, "UTF-16"},
	} {
		requireProblem(t, post(h, batchPath, c.body), c.status, c.detail)
	}
	assert.Empty(t, n.stored)
}

func TestMessagesSurviveChunkBoundaries(t *testing.T) {
	var want, lines []string
	empty := slices.Repeat([]int{0}, 3*envelope.BlockCount)
	for i, size := range slices.Concat(empty, []int{3 * chunkBytes}, slices.Repeat([]int{999}, 600)) {
		e := envelope.Envelope{ID: "1", Topic: "a", Data: []byte(fmt.Sprint(i, strings.Repeat("x", size)))}
		want = append(want, string(e.Data))
		lines = append(lines, string([][]byte{e.AppendJSON(nil), e.AppendBatchLine(nil)}[i%2]))
	}
	for _, body := range []string{strings.Join(lines, "\n"), "[" + strings.Join(lines, ",") + "]"} {
		n := &fakeNode{}
		require.Equal(t, http.StatusAccepted, post(NewHandler(n, Options{}), batchPath, body).StatusCode)
		require.True(t, slices.Equal(want, payloads(n.stored)))
	}
}

// split feeds text to a splitter in chunks of step bytes. It returns the messages that the splitter finds, and the text
// of its error.
func split(text []byte, step int) (objects []string, failure string) {
	var s splitter
	var rest []byte
	for last := false; !last; {
		n := min(step, len(text))
		rest = append(rest, text[:n]...)
		last = n == len(text)
		text = text[n:]
		for {
			object, after, err := s.next(rest, last)
			if err != nil {
				return objects, s.position() + ": " + err.Error()
			}
			rest = after
			if object == nil {
				break
			}
			objects = append(objects, s.position()+": "+string(object))
		}
	}
	return objects, ""
}

func requireSplitsAlike(t require.TestingT, text []byte, step int) {
	objects, failure := split(text, len(text)+1)
	steppedObjects, steppedFailure := split(text, step)
	require.Equal(t, objects, steppedObjects)
	require.Equal(t, failure, steppedFailure)
}

func TestSplittingDoesNotDependOnChunks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tokens := []string{first, first + ",", "[", "]", ",", "\n", " ", "\ufeff", `"`, `\`, "{", "}"}
		pieces := rapid.SliceOf(rapid.SampledFrom(tokens))
		text := rapid.SampledFrom([]string{"", "["}).Draw(t, "start") + strings.Join(pieces.Draw(t, "pieces"), "")
		requireSplitsAlike(t, []byte(text), rapid.IntRange(1, 9).Draw(t, "step"))
	})
}

func FuzzBatch(f *testing.F) {
	f.Add([]byte(first + "\r\n" + second))
	f.Add([]byte("\ufeff[" + first + ", " + second + "]"))
	f.Add([]byte(`{"topic":"a","data":"\ud83d\ude00","delay":"1d","meta":{"a":"b"},` +
		`"content_type":"a/b+json","data_is_text":true}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		requireSplitsAlike(t, body, 1+len(body)/7)
		n := &fakeNode{}
		again := &fakeNode{}
		if resp := post(NewHandler(n, Options{}), batchPath, string(body)); resp.StatusCode != http.StatusAccepted {
			require.Contains(t, []int{400, 422}, resp.StatusCode)
			require.Empty(t, n.stored)
			return
		}
		for i, e := range n.stored { // each accepted message, exported as a line, is accepted again unchanged
			line := e.AppendJSON(nil)
			require.True(t, json.Valid(line))
			resp := post(NewHandler(again, Options{}), batchPath, string(line))
			require.Equal(t, http.StatusAccepted, resp.StatusCode)
			again.stored[i].Time = e.Time
			require.Equal(t, string(line), string(again.stored[i].AppendJSON(nil)))
		}
	})
}

// A nullNode drops everything, so that benchmarks time the handler alone.
type nullNode struct{ fakeNode }

func (n *nullNode) Begin() Staging                { return n }
func (*nullNode) Add([]envelope.Envelope)         {}
func (*nullNode) Commit() error                   { return nil }
func (*nullNode) Accept(*envelope.Envelope) error { return nil }

// BenchmarkBatch parses and validates batches of 500 JSON payloads of about 256 bytes.
func BenchmarkBatch(b *testing.B) {
	const count = 500
	var body []byte
	for range count {
		body = fmt.Appendf(body, `{"topic":"sales","id":%q,"data":{"order":%q,`, uuid.NewString(), uuid.NewString())
		body = fmt.Appendf(body, `"at":"2027-01-01T10:00:%02d.%03dZ",`, rand.N(60), rand.N(1000))
		body = fmt.Appendf(body, `"store":"store-%d","currency":"EUR","items":[`, rand.N(99))
		body = fmt.Appendf(body, `{"sku":"%x","count":2,"price":%.2f},`, rand.Uint32(), 99*rand.Float64())
		body = fmt.Appendf(body, `{"sku":"%x","count":1,"price":%.2f}`, rand.Uint32(), 99*rand.Float64())
		body = append(body, `],"payment":"card","paid":true}}`+"\n"...)
	}
	h := NewHandler(&nullNode{}, Options{})
	b.SetBytes(int64(len(body)))
	b.ReportAllocs()
	for b.Loop() {
		require.Equal(b, http.StatusAccepted, call(h, http.MethodPost, batchPath, bytes.NewReader(body)).StatusCode)
	}
	b.ReportMetric(float64(b.N*count)/b.Elapsed().Seconds(), "msg/s")
}
