package transport

import (
	"bytes"
	"compress/zlib"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/uuid"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
)

func TestHeadersBecomeFields(t *testing.T) {
	n := &fakeNode{}
	resp := post(NewHandler(n, Options{}), "/v1/topics/sales", "\xff\x00",
		"Idempotency-Key", `"a \"b\""`,
		"Content-Type", "image/png",
		"Relay-Key", "k",
		"Relay-Delay", "90",
		"Relay-Expires-In", "1d",
		"Relay-Method", "PUT",
		"Relay-Path", "/a",
		"Traceparent", "00-ab",
		"Relay-Meta-Till", "3",
		"Relay-Meta-Till", "4",
		"Ce-Type", "sale",
		"Cookie", "not carried",
	)
	require.Equal(t, http.StatusAccepted, resp.StatusCode)
	assert.JSONEq(t, `{"id": "a \"b\""}`, bodyOf(t, resp))
	got := n.stored[0]
	assert.False(t, got.Time.IsZero())
	assert.Equal(t, envelope.Envelope{
		ID:          `a "b"`,
		Topic:       "sales",
		Origin:      "shop",
		Time:        got.Time,
		Key:         "k",
		Delay:       90 * time.Second,
		ExpiresIn:   24 * time.Hour,
		ContentType: "image/png",
		Method:      "PUT",
		Path:        "/a",
		Data:        []byte("\xff\x00"),
		Headers: []envelope.Header{
			{Name: "ce-type", Value: "sale"},
			{Name: "relay-meta-till", Value: "3, 4"},
			{Name: "traceparent", Value: "00-ab"},
		},
	}, got)
}

func TestAMessageWithoutAnIDGetsAUUIDv7(t *testing.T) {
	n := &fakeNode{}
	resp := post(NewHandler(n, Options{}), "/v1/topics/sales", "")
	assert.JSONEq(t, fmt.Sprintf(`{"id": %q}`, n.stored[0].ID), bodyOf(t, resp))
	assert.EqualValues(t, 7, uuid.MustParse(n.stored[0].ID).Version())
}

func TestAnInviteSetsTheOrigin(t *testing.T) {
	n := &fakeNode{}
	h := NewHandler(n, Options{Origin: func(context.Context) string { return "store-12" }})
	post(h, "/v1/topics/sales", "")
	post(h, batchPath, `{"topic":"sales","origin":"forged","data":1}`)
	post(h, linkPath, frameOf(&envelope.Batch{}))
	origins := []string{n.stored[0].Origin, n.stored[1].Origin, n.origin}
	assert.Equal(t, []string{"store-12", "store-12", "store-12"}, origins)
}

func TestBadRequestsAreProblemsAndStoreNothing(t *testing.T) {
	n := &fakeNode{}
	h := NewHandler(n, Options{})
	const sales = "/v1/topics/sales"
	requireProblem(t, post(h, "/v2", ""), 404, "no such path")
	requireProblem(t, call(h, http.MethodGet, sales, nil), 405, "only POST")
	requireProblem(t, post(h, healthPath, ""), 405, "only GET")
	requireProblem(t, post(h, "/v1/topics/", ""), 400, "topic must be")
	requireProblem(t, post(h, "/v1/topics/a*b", ""), 400, "the character '*'")
	requireProblem(t, post(h, "/v1/topics/nowhere", ""), 422, `takes the topic "nowhere"`)
	requireProblem(t, post(h, sales, "", "Relay-Delay", "soon"), 400, "Relay-Delay")
	badlyEncoded := post(h, sales, "", "Ce-Subject", "%C0%A0")
	requireProblem(t, badlyEncoded, 400, `Ce-Subject: "%C0%A0" is not percent-encoded UTF-8`)
	requireProblem(t, post(h, sales+"?"+strings.Repeat("x", 9000), ""), 400, "query is 9000 bytes")
	requireProblem(t, post(h, sales, "", "Relay-Path", "/../x"), 400, "could leave")
	requireProblem(t, post(h, sales, "", "Idempotency-Key", `"a`), 400, "quoted")
	requireProblem(t, post(h, sales, "", "Idempotency-Key", "a", "Idempotency-Key", "b"), 400, "twice")
	requireProblem(t, post(h, sales, "", "Content-Encoding", "br"), 415, "not gzip, deflate or zstd")
	for _, coding := range []string{"gzip", "deflate", "zstd"} {
		packed := compress(coding, "hello")
		withMore := post(h, sales, packed+"and some more text", "Content-Encoding", coding)
		requireProblem(t, withMore, 400, "not valid "+coding)
		requireProblem(t, post(h, sales, "plain text", "Content-Encoding", coding), 400, "not valid "+coding)
		requireProblem(t, post(h, sales, packed[:len(packed)-2], "Content-Encoding", coding), 400, "not valid "+coding)
	}
	for _, path := range []string{sales, batchPath} {
		cut := io.MultiReader(strings.NewReader(`{"topic":"a","data":1}`+"\n"), iotest.ErrReader(io.ErrUnexpectedEOF))
		requireProblem(t, call(h, http.MethodPost, path, cut), 400, "broke off")
	}
	assert.Empty(t, n.stored)
	assert.Zero(t, h.(*handler).budget.used)
}

func TestTheNodesErrorChoosesTheStatus(t *testing.T) {
	for err, status := range map[error]int{
		ErrUnavailable:    503,
		errors.New("EIO"): 503,
		ErrUnrouted:       422,
		ErrTooLarge:       413,
		ErrInvalid:        400,
	} {
		h := NewHandler(&fakeNode{err: fmt.Errorf("%w: the reason", err)}, Options{})
		for path, body := range map[string]string{
			"/v1/topics/a": "",
			batchPath:      `{"topic":"a","data":1}`,
			linkPath:       frameOf(&envelope.Batch{}),
		} {
			resp := post(h, path, body)
			requireProblem(t, resp, status, "the reason")
			assert.Equal(t, status == 503, resp.Header.Get("Retry-After") != "")
		}
	}
}

func TestAFullNodeIsLiveButNotHealthy(t *testing.T) {
	h := NewHandler(&fakeNode{err: errors.New("the disk is full")}, Options{})
	requireProblem(t, call(h, http.MethodGet, healthPath, nil), 503, "the disk is full")
	assert.Equal(t, http.StatusOK, call(h, http.MethodGet, livePath, nil).StatusCode)
}

func compress(coding, text string) string {
	var packed bytes.Buffer
	var w io.WriteCloser
	switch coding {
	case "gzip":
		w = gzip.NewWriter(&packed)
	case "deflate":
		w = zlib.NewWriter(&packed)
	case "zstd":
		fastest := zstd.WithEncoderLevel(zstd.SpeedFastest)
		w, _ = zstd.NewWriter(&packed, zstd.WithWindowSize(1<<20), zstd.WithEncoderConcurrency(1), fastest)
	default:
		return text
	}
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return packed.String()
}

func TestLimitsAreExactHoweverTheBodyComes(t *testing.T) {
	const line = `{"topic":"a","data":1}`
	for _, size := range []int{100, firstBuffer, chunkBytes, 600_000} {
		for _, coding := range []string{"", "gzip", "deflate", "zstd"} {
			n := &fakeNode{}
			h := NewHandler(n, Options{MessageBytes: int64(size), BatchBytes: int64(size)})
			fits := line + strings.Repeat(" ", size-len(line))
			good := compress(coding, fits)
			bad := compress(coding, fits+" ")
			for _, path := range []string{"/v1/topics/a", batchPath} {
				unsized := func(s string) io.Reader { return iotest.HalfReader(strings.NewReader(s)) }
				require.Equal(t, 202, post(h, path, good, "Content-Encoding", coding).StatusCode)
				accepted := call(h, http.MethodPost, path, unsized(good), "Content-Encoding", coding)
				require.Equal(t, 202, accepted.StatusCode)
				requireProblem(t, post(h, path, bad, "Content-Encoding", coding), 413, fmt.Sprint(size, " bytes"))
				refused := call(h, http.MethodPost, path, unsized(bad), "Content-Encoding", coding)
				requireProblem(t, refused, 413, fmt.Sprint(size, " bytes"))
			}
			require.Len(t, n.stored, 4)
			require.True(t, fits == string(n.stored[1].Data))
		}
	}
}

func TestADecompressionBombIsRefusedAtTheLimit(t *testing.T) {
	h := NewHandler(&fakeNode{}, Options{MessageBytes: 1 << 20, BatchBytes: 1 << 20})
	for _, coding := range []string{"gzip", "zstd"} {
		bomb := strings.Repeat(compress(coding, strings.Repeat("x", 4<<20)), 256)
		// Cut the compressed body to the size limit, so that only its decompressed size is too large.
		bomb = bomb[:min(len(bomb), 1<<20)]
		for _, path := range []string{"/v1/topics/a", batchPath} {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			requireProblem(t, post(h, path, bomb, "Content-Encoding", coding), 413, "at most 1048576 bytes")
			runtime.ReadMemStats(&after)
			assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(32<<20))
		}
	}
}

func TestAHugeZstdWindowIsRefused(t *testing.T) {
	const frame = "\x28\xb5\x2f\xfd\x00\x90" + "\x09\x00\x00x" // a 256 MiB window, and one byte
	trusting, err := zstd.NewReader(strings.NewReader(frame), zstd.WithDecoderConcurrency(1))
	require.NoError(t, err)
	defer trusting.Close()
	_, err = io.ReadAll(trusting)
	require.NoError(t, err, "by default zstd grants the window")
	resp := post(NewHandler(&fakeNode{}, Options{}), "/v1/topics/a", frame, "Content-Encoding", "zstd")
	requireProblem(t, resp, 413, "zstd window")
}

func TestRetryAfter(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	at := func(d time.Duration) string { return now.Add(d).Format(http.TimeFormat) }
	for value, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-5": 0, "7": 7 * time.Second, "99999999999999999999": time.Hour,
		at(time.Minute): time.Minute, at(-time.Minute): 0, at(48 * time.Hour): time.Hour,
	} {
		assert.Equal(t, want, RetryAfter(http.Header{"Retry-After": {value}}, now), value)
	}
	dated := http.Header{"Retry-After": {at(time.Minute)}, "Date": {at(0)}}
	assert.Equal(t, time.Minute, RetryAfter(dated, time.Unix(0, 0)), "our clock is wrong")
}
