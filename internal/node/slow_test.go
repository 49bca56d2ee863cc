package node_test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/redistest"
)

func TestABandwidthMakesNoSendTimeOut(t *testing.T) {
	for name, sink := range map[string]string{"webhook": newApp(t, always(200)).URL, "stream": redistest.Start(t).URL() + "?stream=s"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := start(t, webhook, sink, "bandwidth: 32KiB, timeout: 2s, retry: {initial: 1h, max: 1h, max_attempts: 1}")
			_, lines := series("m", 40, "data", strings.Repeat("x", 3000))
			r.send(append(lines, line("large", "data", strings.Repeat("x", 100_000)))...)
			r.awaitCounts(0, 41, 0)
		})
	}
}

// slowly returns the address of a proxy that passes about 100 KB a second toward addr.
func slowly(t *testing.T, addr string) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	pass := func(near net.Conn) {
		defer near.Close()
		far, err := net.Dial("tcp", addr)
		if err != nil {
			return
		}
		defer far.Close()
		go func() { _, _ = io.Copy(near, far) }()
		for buf := make([]byte, 2000); err == nil && t.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			var n int
			if n, err = near.Read(buf); err == nil {
				_, err = far.Write(buf[:n])
			}
		}
	}
	go func() {
		for near, err := l.Accept(); err == nil; near, err = l.Accept() {
			go pass(near)
		}
	}()
	return l.Addr().String()
}

func TestAStreamBehindASlowLinkGetsEverythingOnce(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	r := start(t, webhook, fmt.Sprintf("redis://%s?stream=s", slowly(t, redis.Client.Options().Addr)), "timeout: 300ms")
	_, lines := series("m", 200, "data", strings.Repeat("x", 1000))
	r.send(append(lines, line("large", "data", strings.Repeat("x", 100_000)))...)
	r.awaitCounts(0, 201, 0)
	assert.EqualValues(t, 201, redis.Do("xlen", "s"))
}
