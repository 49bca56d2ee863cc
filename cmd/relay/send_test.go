package main

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/transport"
)

func TestSendTakesAnArgumentAFileOrStdin(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	assert.Equal(t, "o-1\n", d.ok("send", "orders", `{"n":1}`, "--id", "o-1", "--key", "k"))
	id := strings.TrimSpace(d.ok("send", "files", "--file", writeFile(t, "\xff\x00")))
	d.piping("two\nlines\n").ok("send", "notes", "--id", "n-1", "--content-type", "text/markdown")

	assert.Equal(t, []delivery{
		{ID: "o-1", Topic: "orders", Key: "k", Data: []byte(`{"n":1}`)},
		{ID: id, Topic: "files", ContentType: "application/octet-stream", DataBase64: []byte("\xff\x00")},
		{ID: "n-1", Topic: "notes", ContentType: "text/markdown", Data: []byte(`"two\nlines\n"`)},
	}, d.delivered())
}

func TestLinesReadAlikeHoweverTheyWereSaved(t *testing.T) {
	t.Parallel()
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("{\"a\":1}\r\n café\r\n")
	require.NoError(t, err)
	d := startOutbox(t, "")
	var want []string
	for _, text := range []string{
		"{\"a\":1}\n café\n",
		"{\"a\":1}\n café",
		"\ufeff{\"a\":1}\r\n\r\n \t\r\n\ufeff café\r\n\r\n",
		utf16,
	} {
		d.stdin = iotest.OneByteReader(strings.NewReader(text))
		assert.Equal(t, "Sent 2 messages.\n", d.ok("send", "t", "--lines"))
		want = append(want, `{"a":1}`, `" café"`)
	}
	assert.Contains(t, d.piping("a\rb\r").fails(1, "send", "t", "--lines"), "CR alone")
	assert.Equal(t, want, d.payloads())
}

func TestBrokenJSONLinesAreNotSentInSilence(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	const mixed = "{\"a\":1}\n{\"a\":2},\n"
	spreadOverLines := []string{
		"[\n  {\"a\": 1}\n]\n", "\n{\n\"a\": 1}", "[{\"a\":1},\n{\"a\":2}]", "[{\n\"a\":1}]", "{\"a\": [\n1]}",
	}
	for _, spread := range spreadOverLines {
		assert.Contains(t, d.piping(spread).fails(1, "send", "t", "--lines"), "jq -c", spread)
	}
	stderr := d.piping(mixed).fails(1, "send", "t", "--lines", "--content-type", jsonType)
	assert.Contains(t, stderr, "line 2: it is not valid JSON")
	send := d.piping(mixed).start("send", "t", "--lines")
	require.Zero(t, send.wait())
	assert.Contains(t, send.stderr.String(), "1 line went as text, from line 2 on")
	d.piping("[INFO] begun {\n").ok("send", "t", "--lines")
	assert.EqualValues(t, 4, d.status().Accepted)
}

func TestABatchMayBeAJSONArray(t *testing.T) {
	t.Parallel()
	const a, b = `{"topic":"t","data":{"s":"]"}}`, `{"topic":"t","data":"café"}`
	pretty := "\r\n[\r\n  " + a + ",\r\n  " + strings.ReplaceAll(b, ",", ",\r\n") + "\r\n]\r\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(pretty)
	require.NoError(t, err)
	d := startOutbox(t, "destinations: [{name: default, topics: [t]}]")
	var want []string
	for _, text := range []string{"[" + a + "," + b + "]", "\ufeff" + pretty, utf16} {
		d.stdin = iotest.OneByteReader(strings.NewReader(text))
		assert.Equal(t, "Sent 2 messages.\n", d.ok("send", "--batch"))
		want = append(want, `{"s":"]"}`, `"café"`)
	}
	assert.Equal(t, "Sent 0 messages.\n", d.piping(" [ ]").ok("send", "--batch"))

	for rest, cause := range map[string]string{
		`,{"topic":"other","data":1}]`: "element 2: 422",
		`,{"topic":"t"}]`:              "element 2: exactly one",
		`,[]]`:                         "element 2: not a JSON object",
		`,]`:                           "element 2: invalid character ']'",
		b + "]":                        "element 2: expected comma",
		`,{"topic":`:                   "element 2: unexpected EOF",
		"":                             "the array is not closed",
		"]\n" + b:                      "text follows the array",
	} {
		said := d.piping("["+a+rest).fails(1, "send", "--batch")
		assert.Contains(t, said, cause)
		assert.Contains(t, said, "sent 1 message, up to element 1; go on from element 2")
		want = append(want, `{"s":"]"}`)
	}
	assert.Contains(t, d.piping("\n\r\n{oops").fails(1, "send", "--batch"), "line 3: invalid JSON")
	assert.Equal(t, want, d.payloads())
}

func TestATopicStaysTextAndACloudEventGoesOnce(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	const topic, event = "café/../b/", `{"source":"/till/1","id":"e1"}`
	for range 2 {
		assert.Equal(t, "/till/1#e1\n", d.ok("send", topic, event, "--content-type", "application/cloudevents+json"))
	}
	d.piping(`{"topic":"`+topic+`","ce":`+event+`,"data":1}`).ok("send", "--batch", "--new-ids")
	got := d.delivered()
	require.Len(t, got, 2)
	assert.Equal(t, []string{topic, topic}, []string{got[0].Topic, got[1].Topic})
	assert.Contains(t, d.ok("messages", "/till/1#e1", "--topic", topic), topic)
}

func TestAnExportedLineKeepsItsDestinationUnderANewID(t *testing.T) {
	t.Parallel()
	const line = `{"id":"m","topic":"t","data":1,"node":"n1","destination":"erp","reason":"conflict","replay":true}`
	for _, newIDs := range []bool{false, true} {
		var read, sent envelope.Envelope
		require.NoError(t, batchParser(newIDs)(&read, []byte(line), 1))
		require.NoError(t, new(envelope.Parser).Parse(&sent, read.AppendBatchLine(nil)))
		assert.Equal(t, &envelope.Address{Node: "n1", Destination: "erp"}, sent.ReturnTo)
		assert.Equal(t, []bool{!newIDs, !newIDs, !newIDs}, []bool{sent.ID == "m", sent.Replay, sent.Conflict})
	}
}

// numbered returns n numbered lines of JSON. Each line has about the given width, in bytes.
func numbered(n, width int) []string {
	lines := make([]string, n)
	for i := range lines {
		lines[i] = fmt.Sprintf(`"%0*d"`, width, i)
	}
	return lines
}

func TestLinesKeepTheirOrderAcrossBatchesAndFitTheRelaysLimit(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "limits: {batch_bytes: 512KiB}")
	lines := numbered(2500, 600)
	lines[1000] = numbered(1, readBytes+1)[0]
	file := writeFile(t, strings.Join(lines, "\n"))
	assert.JSONEq(t, `{"accepted": 2500}`, d.ok("send", "t", "--lines", "--json", "--file", file))
	assert.Equal(t, lines, d.payloads())
}

func TestABadLineIsNamedAndAllBeforeItIsSent(t *testing.T) {
	t.Parallel()
	good := strings.Repeat(`{"topic":"orders","data":1}`+"\n\n", 50)
	for name, c := range map[string]struct{ line, want string }{
		"malformed": {`{"topic":`, "invalid JSON"},
		"invalid":   {`{"topic":"a*b","data":1}`, "has the character"},
		"unrouted":  {`{"topic":"other","data":1}`, "422"},
		"too large": {`{"topic":"orders","data":"` + strings.Repeat("x", 2000) + `"}`, "413"},
	} {
		t.Run(name, func(t *testing.T) {
			d := startOutbox(t, "limits: {message_bytes: 1KiB}\ndestinations: [{name: default, topics: [orders]}]")
			said := d.piping(good+c.line+"\n"+good).fails(1, "send", "--batch")
			assert.Regexp(t, "line 101: .*"+c.want, said)
			assert.NotContains(t, said, "line 1:")
			assert.Contains(t, said, "sent 50 messages, up to line 99")
			assert.EqualValues(t, 50, d.status().Accepted)
		})
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestInputWithNoEndIsRefused(t *testing.T) {
	t.Parallel()
	s := shell{t: t, url: closedAddress(t), stdin: endless{}}
	assert.Contains(t, s.fails(1, "send", "t"), "over 32 MiB")
	assert.Contains(t, s.fails(1, "send", "t", "--lines"), "line 1: it is longer than")
}

func TestASlowPipeKeepsNoLineWaiting(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	var pipe *io.PipeWriter
	d.stdin, pipe = io.Pipe()
	defer pipe.Close()
	send := d.start("send", "t", "--lines")
	fmt.Fprint(pipe, "1\n")
	d.stdout.await(t, `"data":1`)
	fmt.Fprint(pipe, "2\nhalf a li")
	d.stdout.await(t, `"data":2`)

	assert.Equal(t, 1, send.stop(), "an interrupt ends it, though its read is stuck")
	assert.Contains(t, send.stderr.String(), "interrupted")
	d.stdin = nil
	assert.Equal(t, []string{"1", "2"}, d.payloads())
}

func TestLinesWithNumberedIDsAreToBeSentAgainWhole(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	args := []string{"send", "t", "--lines", "--id", "monday", "--content-type", "application/json"}
	assert.Contains(t, d.piping("1\n{\n3\n").fails(1, args...), "up to line 1; send the whole input again")
	d.piping("1\n2\n3\n").ok(args...)
	assert.Equal(t, []string{"1", "2", "3"}, d.payloads())
}

func TestSendingAFileAgainRepeatsItOnlyUnderNewIDs(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	for range 2 {
		d.piping("1\n2\n").ok("send", "t", "--lines", "--id", "monday")
		d.piping(`{"topic":"t","id":"x","data":3}`).ok("send", "--batch")
	}
	d.piping(`{"topic":"t","id":"x","data":3}`).ok("send", "--batch", "--new-ids")
	assert.Equal(t, []string{"1", "2", "3", "3"}, d.payloads())
}

func proxyTo(d daemon) http.Handler {
	return httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: d.url})
}

func TestRetriesObeyRetryAfterAndMakeNoDuplicates(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	var requests atomic.Int32
	var refusedAt atomic.Pointer[time.Time]
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch requests.Add(1) {
		case 1: // the relay stores the first request, but the answer is lost
			proxyTo(d).ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		case 2:
			refusedAt.Store(new(time.Now()))
			transport.WriteProblem(w, http.StatusServiceUnavailable, "full")
		default:
			assert.GreaterOrEqual(t, time.Since(*refusedAt.Load()), time.Second)
			proxyTo(d).ServeHTTP(w, r)
		}
	}))
	defer proxy.Close()

	d.piping("1\n2\n3\n").ok("send", "t", "--lines", "--url", proxy.URL)
	assert.Equal(t, []string{"1", "2", "3"}, d.payloads())
	assert.EqualValues(t, 3, d.status().Duplicates)
}

func TestGivingUpSaysWhatIsInDoubt(t *testing.T) {
	t.Parallel()
	silent := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		panic(http.ErrAbortHandler)
	}))
	defer silent.Close()
	s := shell{t: t, url: silent.URL}
	one := s.fails(1, "send", "t", "x", "--timeout", "3s")
	assert.Regexp(t, `took nothing for 3s(?s:.*)add --id \S{36}\n`, one)
	several := s.piping("a\nb\n").fails(1, "send", "t", "--lines", "--timeout", "3s")
	assert.Contains(t, several, "lines up to 2 went unacknowledged")
}

func TestSomeoneElses200IsNoReceipt(t *testing.T) {
	t.Parallel()
	portal := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") }))
	defer portal.Close()
	assert.Contains(t, shell{t: t, url: portal.URL}.fails(1, "send", "t", "x"), "not a relay's receipt")
}

func TestTLSNeedsTheAuthorityOrTheRightPin(t *testing.T) {
	t.Parallel()
	d := startOutbox(t, "")
	front := httptest.NewUnstartedServer(proxyTo(d))
	front.Config.ErrorLog = log.New(io.Discard, "", 0)
	front.StartTLS()
	defer front.Close()
	ca := writeFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})))

	assert.Contains(t, d.fails(1, "send", "t", "1", "--url", front.URL), "--ca")
	mispinned := d.fails(1, "send", "t", "2", "--url", front.URL+"#sha256="+strings.Repeat("0", 64))
	assert.Contains(t, mispinned, "does not match the pin")
	d.ok("send", "t", "3", "--url", front.URL, "--ca", ca)
	assert.Equal(t, []string{"3"}, d.payloads())
}
