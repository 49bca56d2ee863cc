package transport

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBandwidthCoversAllConnectionsBothWaysAndChangesLive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var wire atomic.Int64
		pump := func(move func([]byte) (int, error), count *atomic.Int64) {
			for buf := make([]byte, 32<<10); ; {
				n, err := move(buf)
				count.Add(int64(n))
				if err != nil {
					return
				}
			}
		}
		meter := NewMeter(func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			go pump(far.Read, &wire)
			go pump(func(p []byte) (int, error) { return far.Write(p[:100]) }, &wire)
			return near, nil
		})
		meter.SetBandwidth(8000)
		for range 3 {
			conn, err := meter.Dial(t.Context(), "", "")
			require.NoError(t, err)
			defer conn.Close()
			go pump(conn.Write, new(atomic.Int64))
			go pump(conn.Read, new(atomic.Int64))
		}
		for _, bandwidth := range []int64{8000, 64 << 10, 20_000} {
			meter.SetBandwidth(bandwidth)
			before := wire.Load()
			time.Sleep(10 * time.Second)
			synctest.Wait()
			assert.InEpsilon(t, 10*bandwidth, wire.Load()-before, 0.1)
		}
		assert.InEpsilon(t, wire.Load(), meter.Bytes(), 0.001)
	})
}

func TestNoBandwidthMeansNoWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, far) }()
		meter := NewMeter(func(context.Context, string, string) (net.Conn, error) { return near, nil })
		conn, _ := meter.Dial(t.Context(), "", "")
		defer conn.Close()
		meter.SetBandwidth(100)
		time.AfterFunc(time.Second, func() { meter.SetBandwidth(0) })
		start := time.Now()
		_, err := conn.Write(make([]byte, 1<<20))
		require.NoError(t, err)
		assert.Less(t, time.Since(start), 2*time.Second)
		assert.EqualValues(t, 1<<20, meter.Bytes())
	})
}
