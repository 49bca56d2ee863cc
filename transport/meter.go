package transport

import (
	"cmp"
	"context"
	"math"
	"net"
	"sync/atomic"

	"golang.org/x/time/rate"
)

// A DialFunc opens a connection. Wherever this package takes a DialFunc, nil means the system's network.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

func orSystem(dial DialFunc) DialFunc {
	if dial == nil {
		return new(net.Dialer).DialContext
	}
	return dial
}

// A Meter counts the bytes of the connections that it dials, and limits their bandwidth. Both directions count
// together. A Meter works beneath TLS and HTTP, so their overhead counts too.
type Meter struct {
	dial    DialFunc
	limiter *rate.Limiter
	burst   atomic.Int64 // the limiter's burst size, or zero if there is no limit
	bytes   atomic.Uint64
	quiet   bool // if set, new connections send no TCP keep-alive packets
}

// NewMeter returns a meter with no limit on bandwidth.
func NewMeter(dial DialFunc) *Meter {
	return &Meter{dial: orSystem(dial), limiter: rate.NewLimiter(rate.Inf, math.MaxInt32)}
}

// SetBandwidth sets the limit, also for connections that are already open. Zero removes the limit.
func (m *Meter) SetBandwidth(bytesPerSecond int64) {
	limit := rate.Inf
	burst := int64(0)
	if bytesPerSecond > 0 {
		limit = rate.Limit(bytesPerSecond)
		burst = min(max(bytesPerSecond/20, 16), math.MaxInt32)
		m.limiter.SetBurst(int(burst))
	}
	m.limiter.SetLimit(limit)
	m.burst.Store(burst)
}

// SkipKeepAlive turns off TCP keep-alive packets, which a metered network bills like any other packets. Call it before
// the first Dial.
func (m *Meter) SkipKeepAlive() { m.quiet = true }

// Bytes returns how many bytes have been sent and received.
func (m *Meter) Bytes() uint64 { return m.bytes.Load() }

// Dial opens a connection whose bytes the meter counts, and whose bandwidth the meter limits.
func (m *Meter) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := m.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	if tcp, ok := conn.(*net.TCPConn); ok && m.quiet {
		_ = tcp.SetKeepAlive(false)
	}
	open, cancel := context.WithCancel(context.Background())
	return &meteredConn{conn, m, open, cancel}, nil
}

type meteredConn struct {
	net.Conn
	meter  *Meter
	open   context.Context
	cancel context.CancelFunc
}

func (c *meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:c.step(len(p))])
	c.meter.bytes.Add(uint64(n))
	c.awaitBandwidth(n)
	return n, err
}

func (c *meteredConn) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		n := c.step(len(p) - written)
		c.awaitBandwidth(n)
		n, err = c.Conn.Write(p[written : written+n])
		c.meter.bytes.Add(uint64(n))
		written += n
	}
	return written, err
}

func (c *meteredConn) Close() error {
	defer c.cancel()
	return c.Conn.Close()
}

// step returns how many of n bytes one read or write may move. That is at most the rate limiter's burst size.
func (c *meteredConn) step(n int) int { return min(n, cmp.Or(int(c.meter.burst.Load()), n)) }

// awaitBandwidth waits until the bandwidth limit allows n more bytes, or until the connection is closed.
func (c *meteredConn) awaitBandwidth(n int) {
	for n > 0 && c.meter.burst.Load() > 0 && c.open.Err() == nil {
		// The rate limiter refuses a wait if the bandwidth limit has just been lowered. The loop then tries again with
		// fewer bytes.
		step := c.step(n)
		if err := c.meter.limiter.WaitN(c.open, step); err == nil {
			n -= step
		}
	}
}
