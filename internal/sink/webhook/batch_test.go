package webhook

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/sink"
)

// batchOf returns a batch with one message for each character. A character is its message's payload and position.
func batchOf(text string) *envelope.Batch {
	b := &envelope.Batch{}
	for _, c := range text {
		e := envelope.Envelope{ID: string(c), Topic: "t", Data: []byte{byte(c)}}
		b.Records = append(b.Records, envelope.Record{Envelope: e, Mark: envelope.Mark{Position: uint64(c)}})
	}
	return b
}

// A batchLog is the calls that a Batcher has made, with the payloads of each joined.
type batchLog struct{ bodies, keys []string }

func batcherTo(t *testing.T, batching Batching, answer func(body string) int) (*Batcher, *batchLog) {
	log := &batchLog{}
	hook := webhookTo(t, Options{DeadOn: []int{400, 413}}, func(w http.ResponseWriter, r *http.Request) {
		data, _ := io.ReadAll(r.Body)
		body := strings.ReplaceAll(string(data), "\n", "")
		log.bodies = append(log.bodies, body)
		log.keys = append(log.keys, r.Header.Get("Idempotency-Key"))
		w.WriteHeader(answer(body))
	})
	batching.Format = Payloads
	return NewBatcher(hook, batching), log
}

func TestHalvingFindsTheMessageAtFaultAndRepeatsNoOther(t *testing.T) {
	b, log := batcherTo(t, Batching{Max: 8, Bytes: 100}, func(body string) int {
		return map[bool]int{true: 400, false: 200}[strings.Contains(body, "6")]
	})
	_, err := b.Send(t.Context(), batchOf("12345678"))
	var rejection *sink.Rejection
	require.ErrorAs(t, err, &rejection)
	assert.Equal(t, 5, rejection.Index)

	ack, err := b.Send(t.Context(), batchOf("1234578abcde"))
	require.NoError(t, err)
	assert.True(t, ack.Taken)
	assert.Equal(t, []string{"12345678", "1234", "5678", "56", "5", "6", "7", "8a", "bcde"}, log.bodies)
}

func TestAFailedCallIsRepeatedUnderItsKeyThoughMoreMessagesWait(t *testing.T) {
	status := 500
	b, log := batcherTo(t, Batching{Max: 8, Bytes: 100}, func(string) int { return status })
	_, err := b.Send(t.Context(), batchOf("12"))
	require.ErrorContains(t, err, "500")
	status = 200
	_, err = b.Send(t.Context(), batchOf("1234"))
	require.NoError(t, err)
	assert.Equal(t, []string{"12", "12", "34"}, log.bodies)
	assert.Equal(t, log.keys[0], log.keys[1])
	assert.NotEqual(t, log.keys[0], log.keys[2])
}

func TestCallsKeepToTheConfiguredSizeAndToTheWebhooks(t *testing.T) {
	b, log := batcherTo(t, Batching{Max: 100, Bytes: 8}, func(body string) int {
		return map[bool]int{true: 413, false: 200}[len(body) > 3]
	})
	_, err := b.Send(t.Context(), batchOf("123456789"))
	require.NoError(t, err)
	assert.Equal(t, []string{"1234", "12", "34", "56", "78", "9"}, log.bodies)
}

func TestCallsShrinkIfTheWebhookIsTooSlowForThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hook := webhookTo(t, Options{}, func(_ http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Duration(r.ContentLength) * 5 * time.Second)
		})
		b := NewBatcher(hook, Batching{Max: 4, Bytes: 100, Format: Payloads})
		for _, fails := range []bool{true, true, false} {
			_, err := b.Send(t.Context(), batchOf("1234"))
			assert.Equal(t, fails, err != nil)
		}
		time.Sleep(time.Minute)
	})
}

func TestEachFormatIsSigned(t *testing.T) {
	const secret = "whsec_b3Vycw=="
	batch := batchOf("123")
	batch.Records[0].Data = []byte("a\nb\n")
	batch.Records[1].Data = nil
	line := func(i int) string { return string(batch.Records[i].AppendJSON(nil)) }
	for format, want := range map[string][2]string{
		Payloads: {"text/plain", "a\nb\n\n3\n"},
		Lines:    {"application/x-ndjson", fmt.Sprintf("%s\n%s\n%s\n", line(0), line(1), line(2))},
		Array:    {"application/json", fmt.Sprintf("[%s,%s,%s]", line(0), line(1), line(2))},
	} {
		var got [2]string
		hook := webhookTo(t, Options{SigningSecrets: []string{secret}}, func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			got = [2]string{r.Header.Get("Content-Type"), string(body)}
			verifier, _ := standardwebhooks.NewWebhook(secret)
			assert.NoError(t, verifier.Verify(body, r.Header))
			assert.True(t, format != Array || json.Valid(body))
		})
		_, err := NewBatcher(hook, Batching{Max: 10, Bytes: 1000, Format: format}).Send(t.Context(), batch)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}
