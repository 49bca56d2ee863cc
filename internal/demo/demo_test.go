package demo

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/client"
)

func pipeLink() *Link {
	return NewLink(func(context.Context, string, string) (net.Conn, error) {
		near, _ := net.Pipe()
		return near, nil
	})
}

func TestACutClosesConnectionsAndRefusesNewOnesUntilItHeals(t *testing.T) {
	link := pipeLink()
	conn, err := link.Dial(t.Context(), "tcp", "hq")
	require.NoError(t, err)

	restore := link.cutUntil()
	_, err = conn.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.ErrClosedPipe)
	_, err = link.Dial(t.Context(), "tcp", "hq")
	assert.ErrorIs(t, err, errCut)

	restore()
	_, err = link.Dial(t.Context(), "tcp", "hq")
	assert.NoError(t, err)
}

func TestTradeGoesOnThroughOutagesInWhichQuotesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rounds, round = 3, upFor + downFor
		ctx, cancel := context.WithTimeout(t.Context(), rounds*round)
		defer cancel()
		link := pipeLink()
		start := time.Now()
		sentWhileUp := map[bool]int{}
		expired := 0
		send := func(ctx context.Context, m client.Message) (string, error) {
			assert.True(t, json.Valid(m.Data), "%s", m.Data)
			_, err := link.Dial(ctx, "tcp", "hq")
			sentWhileUp[err == nil]++
			if m.ExpiresIn > 0 && err != nil && time.Since(start)%round+m.ExpiresIn < round {
				expired++
			}
			return "", nil
		}
		require.NoError(t, play(ctx, send, link, slog.New(slog.DiscardHandler)))
		assert.Greater(t, sentWhileUp[true], 20)
		assert.Greater(t, sentWhileUp[false], 20)
		assert.Equal(t, rounds*quotes, expired)
	})
}

func TestARefusalEndsTheDemo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refusal := errors.New("no")
		send := func(context.Context, client.Message) (string, error) { return "", refusal }
		assert.ErrorIs(t, play(t.Context(), send, pipeLink(), slog.New(slog.DiscardHandler)), refusal)
	})
}
