package client_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"path"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/client"
	"github.com/relay/relay/envelope"
)

// A singleInbox gives one message to each fetch, and takes a second to store an ack.
type singleInbox struct{ acked atomic.Int32 }

func (in *singleInbox) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	body := []byte(`{"count":1}`)
	switch path.Base(r.URL.Path) {
	case "fetch":
		e := &envelope.Envelope{ID: "m", Topic: "orders", Origin: "shop", Time: time.Now()}
		body = envelope.AppendFetched(nil, 1, func(int) envelope.Fetched {
			return envelope.Fetched{Envelope: e, Lease: []byte("lease"), Attempt: 1}
		})
	case "ack":
		time.Sleep(time.Second)
		in.acked.Add(1)
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(body))}, nil
}

func TestAMessageThatCameAloneIsAcknowledgedBeforeTheNextIsHandled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := &singleInbox{}
		c, err := client.New("http://relay", client.WithHTTPClient(&http.Client{Transport: in}))
		require.NoError(t, err)
		defer c.Close()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var ackedBefore []int32
		err = c.Receive(ctx, "jobs", func(context.Context, *client.Delivery) error {
			ackedBefore = append(ackedBefore, in.acked.Load())
			if len(ackedBefore) == 3 {
				stop()
			}
			return nil
		})
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, []int32{0, 1, 2}, ackedBefore)
		time.Sleep(time.Minute) // let the client's timer for last acks end before the test does
	})
}
