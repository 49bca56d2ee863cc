package transport

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
)

func postBinary(n *fakeNode, body []byte) *http.Response {
	h := NewHandler(n, Options{MessageBytes: 1 << 20})
	return post(h, batchPath, string(body), "Content-Type", envelope.BinaryType)
}

func binaryOf(envelopes ...envelope.Envelope) (body []byte) {
	for _, e := range envelopes {
		body = e.AppendBinary(body)
	}
	return body
}

func TestABinaryBatchStoresWhatTheSameLinesDo(t *testing.T) {
	sent := []envelope.Envelope{
		{
			ID:          "one",
			Topic:       "a",
			Key:         "k",
			Delay:       time.Minute,
			ExpiresIn:   time.Hour,
			ContentType: "text/csv",
			Method:      "PUT",
			Path:        "/p",
			Headers: []envelope.Header{
				{Name: "traceparent", Value: "00-ab"},
				{Name: "ce-type", Value: "sale"},
			},
			Data: []byte("a,b"),
		},
	}
	// Send more messages than are parsed at once, and enough bytes that some messages cross a chunk's boundary.
	for i := range 2*envelope.BlockCount + 1 {
		data := bytes.Repeat([]byte{byte(i)}, i%200)
		sent = append(sent, envelope.Envelope{ID: envelope.NewID(), Topic: fmt.Sprint("t", i%2), Data: data})
	}
	sent[9].Data = make([]byte, 2*chunkBytes)
	var lines []byte
	for _, e := range sent {
		lines = e.AppendBatchLine(lines)
	}
	want := &fakeNode{}
	got := &fakeNode{}
	post(NewHandler(want, Options{}), batchPath, string(lines))
	assert.JSONEq(t, fmt.Sprintf(`{"accepted": %d}`, len(sent)), bodyOf(t, postBinary(got, binaryOf(sent...))))
	require.Len(t, got.stored, len(sent))
	for i, e := range got.stored {
		assert.WithinDuration(t, want.stored[i].Time, e.Time, time.Hour)
		e.Time = want.stored[i].Time
		require.Equal(t, want.stored[i], e)
	}
}

// withHead encodes e as a message of a binary batch. Unlike AppendBinary, it keeps the fields that a producer may not
// set.
func withHead(e envelope.Envelope) []byte {
	block, _ := envelope.Pack([]envelope.Envelope{e})
	r := wire.Reader{Rest: block[1:]}
	_ = r.Uint()
	head := r.Uint()
	_ = r.Uint()
	message := append(wire.Uints(nil, head), r.Rest...)
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(message))), message...)
}

func TestOneBadBinaryMessageRefusesAllAndIsNamed(t *testing.T) {
	good := envelope.Envelope{ID: "1", Topic: "a", Data: []byte("data")}
	whole := binaryOf(good)
	require.Equal(t, whole, withHead(good))
	edited := func(edit func(*envelope.Envelope)) []byte {
		e := good
		edit(&e)
		return withHead(e)
	}
	const malformed = "it is not a message in the form of"
	for _, c := range []struct {
		message []byte
		status  int
		detail  string
	}{
		{whole[:2], 400, "the batch ends before it does"},
		{whole[:len(whole)-1], 400, "the batch ends before it does"},
		{[]byte{0xff, 0xff, 0xff, 0xff, 0}, 400, "the batch ends before it does"},
		{[]byte{0, 0, 0, 0}, 400, malformed},
		{append(append([]byte{whole[0] + 1}, whole[1:]...), 'x'), 400, malformed},
		{edited(func(e *envelope.Envelope) { e.Origin = "another" }), 400, malformed},
		{edited(func(e *envelope.Envelope) { e.Time = time.Now() }), 400, malformed},
		{edited(func(e *envelope.Envelope) { e.Replay = true }), 400, malformed},
		{edited(func(e *envelope.Envelope) { e.Conflict = true }), 400, malformed},
		{edited(func(e *envelope.Envelope) { e.Trail.Lost = true }), 400, malformed},
		{edited(func(e *envelope.Envelope) { e.Topic = "a*b" }), 400, "topic"},
		{
			edited(func(e *envelope.Envelope) { e.Headers = []envelope.Header{{Name: "ce-a"}, {Name: "ce-a"}} }),
			400, "metadata",
		},
		{binaryOf(envelope.Envelope{Topic: "a", Data: make([]byte, 1<<20+1)}), 413, "a payload"},
	} {
		n := &fakeNode{}
		resp := postBinary(n, append(binaryOf(good), c.message...))
		problem, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, c.status, resp.StatusCode)
		assert.Contains(t, string(problem), "message 2: "+c.detail)
		assert.Empty(t, n.stored)
	}
}

func FuzzBinaryBatch(f *testing.F) {
	f.Add(binaryOf(
		envelope.Envelope{ID: envelope.NewID(), Topic: "a", Data: []byte("1")},
		envelope.Envelope{
			Topic:   "b",
			Key:     "k",
			Delay:   time.Second,
			Headers: []envelope.Header{{Name: "ce-a", Value: "b"}},
		},
	))
	f.Fuzz(func(t *testing.T, body []byte) {
		n := &fakeNode{}
		if resp := postBinary(n, body); resp.StatusCode != http.StatusAccepted {
			require.Contains(t, []int{400, 422}, resp.StatusCode)
			require.Empty(t, n.stored)
		}
		for _, e := range n.stored {
			require.NoError(t, e.Validate())
			require.Zero(t, e.Trail)
		}
	})
}
