package transport

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
)

// A path is a fake network between one sender and one server. It delays the bytes in each direction.
type path struct {
	t       *testing.T
	server  DialFunc
	delay   time.Duration
	carried atomic.Int64
	down    atomic.Bool // if set, new connections carry no bytes

	mu    sync.Mutex
	flows []*flow
}

// A flow is one connection on the fake network (see path). Its writes never block.
type flow struct {
	near, far          net.Conn
	mutedUp, mutedDown atomic.Bool
}

func newPath(t *testing.T, h http.Handler) *path {
	p := &path{t: t, server: servePipes(t, NewServer(h, nil)), delay: 50 * time.Millisecond}
	t.Cleanup(func() {
		p.cut()
		time.Sleep(time.Minute) // let the timers that close connections fire before the test ends
	})
	return p
}

func (p *path) dial(ctx context.Context, network, address string) (net.Conn, error) {
	far, err := p.server(ctx, network, address)
	conn, near := net.Pipe()
	f := &flow{near: near, far: far}
	f.mutedUp.Store(p.down.Load())
	go p.pass(near, far, &f.mutedUp)
	go p.pass(far, near, &f.mutedDown)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flows = append(p.flows, f)
	return conn, err
}

func (p *path) pass(from, to net.Conn, muted *atomic.Bool) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1<<10)
	defer close(packets)
	go func() {
		for k := range packets {
			time.Sleep(time.Until(k.due))
			_, _ = to.Write(k.data)
		}
		if !muted.Load() {
			_ = to.Close()
		}
	}()
	buf := make([]byte, 16<<10)
	for n, err := from.Read(buf); err == nil; n, err = from.Read(buf) {
		p.carried.Add(int64(n))
		if !muted.Load() {
			packets <- packet{append([]byte(nil), buf[:n]...), time.Now().Add(p.delay)}
		}
	}
}

// each calls change for every connection that has been opened on the fake network, and returns their number.
func (p *path) each(change func(*flow)) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, f := range p.flows {
		change(f)
	}
	return len(p.flows)
}

func (p *path) connections() int { return p.each(func(*flow) {}) }
func (p *path) cut() {
	p.each(func(f *flow) {
		_ = f.near.Close()
		_ = f.far.Close()
	})
}
func (p *path) forget() { p.each(func(f *flow) { f.mutedUp.Store(true); f.mutedDown.Store(true) }) }

// news is a Listener for tests, which records the receipts and the broken streams that it is told of.
type news struct {
	receipts chan envelope.Receipt
	cuts     atomic.Int32
}

func (n *news) Pushed(_ string, r envelope.Receipt) { n.receipts <- r }
func (n *news) Cut()                                { n.cuts.Add(1) }

func (p *path) sender() (*Sender, *news) {
	s := NewSender(SenderOptions{Peers: []Peer{peerOver(p.dial)}, Timeout: timeout})
	n := &news{receipts: make(chan envelope.Receipt, 16)}
	s.Listen(n)
	p.t.Cleanup(s.Close)
	return s, n
}

func mustSend(t *testing.T, s *Sender, b *envelope.Batch) {
	t.Helper()
	ack, err := s.Send(t.Context(), b)
	require.NoError(t, err)
	require.True(t, ack.Taken)
}

// pipeline returns batches of the given sizes. Each batch names the mark of the batch before it.
func pipeline(sizes ...int) (batches []*envelope.Batch) {
	for i, size := range sizes {
		b := batchOf(size)
		b.From += uint64(i)
		b.To.Position = b.From + 1
		b.Positions = envelope.Runs{{First: b.From, End: b.From + 1}}
		if i > 0 {
			b.After = batches[i-1].To
		}
		batches = append(batches, b)
	}
	return batches
}

// sendAll starts some batches together, and returns their errors in the order of the answers.
func sendAll(t *testing.T, s *Sender, batches []*envelope.Batch) (errs []error) {
	answers := make(chan error, len(batches))
	for _, b := range batches {
		s.Start(t.Context(), b, func(_ envelope.Ack, err error) { answers <- err })
	}
	for range batches {
		errs = append(errs, <-answers)
	}
	return errs
}

func TestAStreamCarriesManyBatchesInOneRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &fakeNode{}
		p := newPath(t, NewHandler(n, Options{}))
		s, _ := p.sender()
		sent := pipeline(10, 20, smallBatchBytes, 0, 1<<20, 30)
		began := time.Now()
		assert.Equal(t, make([]error, len(sent)), sendAll(t, s, sent))
		assert.Equal(t, 4*p.delay, time.Since(began), "one round trip opens it")
		assert.True(t, s.Streams())

		require.Len(t, n.batches, len(sent))
		for i, b := range n.batches {
			require.Equal(t, sent[i].Blocks[0].Plain(), b.Blocks[0].Plain())
			b.Blocks = sent[i].Blocks
			b.Skew = 0
			assert.Equal(t, sent[i], b)
		}
	})
}

func TestSmallBatchesShareTheirCompression(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPath(t, NewHandler(&fakeNode{}, Options{}))
		s, _ := p.sender()
		b := batchOf(2000)
		mustSend(t, s, b)
		before := p.carried.Load()
		mustSend(t, s, b)
		assert.Less(t, p.carried.Load()-before, int64(100))
	})
}

func TestAnIdleStreamIsSilentAndStillBringsReceipts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &fakeNode{}
		p := newPath(t, NewHandler(n, Options{}))
		s, heard := p.sender()
		mustSend(t, s, batchOf(1))
		before := p.carried.Load()
		time.Sleep(streamIdle - time.Minute)
		assert.Equal(t, before, p.carried.Load())

		// Push two receipts, because the second is encoded differently: it leaves out the lane of the first.
		for range 2 {
			receipt := envelope.Receipt{Lane: 1, From: 10, Spans: []envelope.Span{{End: 11, State: envelope.Delivered}}}
			n.push(receipt)
			assert.Equal(t, receipt, <-heard.receipts)
		}
		mustSend(t, s, batchOf(1))
		assert.Equal(t, 1, p.connections())

		time.Sleep(streamIdle + time.Second)
		mustSend(t, s, batchOf(1))
		assert.Equal(t, 2, p.connections())
		assert.Zero(t, heard.cuts.Load())
	})
}

func TestAStreamThatWasDroppedWhileIdleIsReplacedWithNoFailure(t *testing.T) {
	drops := map[string]func(*path){"silently, as by a NAT": (*path).forget, "with a reset": (*path).cut}
	for name, drop := range drops {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := &fakeNode{}
				p := newPath(t, NewHandler(n, Options{}))
				s, heard := p.sender()
				mustSend(t, s, batchOf(1))
				time.Sleep(time.Minute)
				drop(p)

				began := time.Now()
				assert.Equal(t, make([]error, 3), sendAll(t, s, pipeline(1, 1<<20, 1)))
				assert.Less(t, time.Since(began), time.Second)
				assert.Len(t, n.batches, 4)
				synctest.Wait()
				assert.EqualValues(t, 1, heard.cuts.Load())
			})
		})
	}
}

func TestABrokenStreamIsNoticedWithinTheTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(*path)
		cause string
	}{
		"cut":     {(*path).cut, "the connection closed before the answer"},
		"stalled": {(*path).forget, "timeout: no progress for 10s"},
		"open only one way": {
			func(p *path) { p.each(func(f *flow) { f.mutedDown.Store(true) }) },
			"timeout: no progress for 10s",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newPath(t, NewHandler(&fakeNode{}, Options{}))
				s, _ := p.sender()
				// Break the connection at a moment when the batches have been sent, but not answered.
				broken := time.Now().Add(2*p.delay + p.delay/2)
				time.AfterFunc(time.Until(broken), func() { c.fault(p) })
				for _, err := range sendAll(t, s, pipeline(1, 100_000, 1)) {
					require.ErrorContains(t, err, c.cause)
					assert.False(t, err.(*SendError).NotSent) //nolint:errorlint // Start promises this type
				}
				assert.LessOrEqual(t, time.Since(broken), timeout)
				mustSend(t, s, batchOf(1))
				assert.True(t, s.Streams())
			})
		})
	}
}

func TestNewBatchesDoNotPutOffTheTimeoutOfADeadStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPath(t, NewHandler(&fakeNode{}, Options{}))
		s, _ := p.sender()
		mustSend(t, s, batchOf(1))
		p.forget()
		var failed atomic.Bool
		for began := time.Now(); !failed.Load(); time.Sleep(time.Second) {
			require.LessOrEqual(t, time.Since(began), timeout+time.Second)
			done := func(_ envelope.Ack, err error) { failed.CompareAndSwap(false, err != nil) }
			s.Start(t.Context(), batchOf(1), done)
		}
	})
}

func TestASlowStreamThatMakesProgressDoesNotTimeOut(t *testing.T) {
	for name, slow := range map[string]func(*testing.T, DialFunc) DialFunc{
		"behind buffers": slowBehindBuffers,
		"under a bandwidth": func(_ *testing.T, dial DialFunc) DialFunc {
			meter := NewMeter(dial)
			meter.SetBandwidth(500)
			return meter.Dial
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newPath(t, NewHandler(&fakeNode{}, Options{}))
				s := NewSender(SenderOptions{Peers: []Peer{peerOver(slow(t, p.dial))}, Timeout: timeout})
				defer s.Close()
				began := time.Now()
				assert.Equal(t, make([]error, 3), sendAll(t, s, pipeline(200_000, 15_000, 200_000)))
				assert.Greater(t, time.Since(began), 4*timeout)
			})
		})
	}
}

func TestARefusedBatchDoesNotEndItsStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := &fakeNode{err: ErrUnavailable}
		p := newPath(t, NewHandler(n, Options{LinkMessageBytes: 1}))
		s, _ := p.sender()
		for size, want := range map[int]SendError{
			1:       {Status: 503, RetryAfter: time.Second},
			100_000: {Status: 413, TooLarge: true, Shrink: true},
		} {
			got := failedSend(t, s, batchOf(size))
			want.Err = got.Err
			assert.Equal(t, want, *got)
		}
		n.err = nil
		mustSend(t, s, batchOf(1))
		assert.Equal(t, 1, p.connections())
	})
}

func TestARevokeClosesAStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var revoked atomic.Bool
		n := &fakeNode{}
		p := newPath(t, NewHandler(n, Options{Admits: func(*http.Request) bool { return !revoked.Load() }}))
		busy, _ := p.sender()
		idle, heard := p.sender()
		mustSend(t, busy, batchOf(1))
		mustSend(t, idle, batchOf(1))

		revoked.Store(true)
		assert.Equal(t, http.StatusUnauthorized, failedSend(t, busy, batchOf(1)).Status)
		assert.Len(t, n.batches, 2)
		time.Sleep(recheckEvery + time.Second)
		assert.EqualValues(t, 1, heard.cuts.Load())
	})
}

func TestAnIdleStreamIsCheckedWhenTheRulesChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var revoked atomic.Bool
		var checks atomic.Int32
		admits := func(*http.Request) bool {
			checks.Add(1)
			return !revoked.Load()
		}
		p := newPath(t, NewHandler(&fakeNode{}, Options{Admits: admits, Rules: func() any { return revoked.Load() }}))
		idle, heard := p.sender()
		mustSend(t, idle, batchOf(1))
		time.Sleep(2 * recheckEvery)

		checks.Store(0)
		time.Sleep(recheckAnyway)
		assert.EqualValues(t, 1, checks.Load())
		revoked.Store(true)
		time.Sleep(2 * recheckEvery)
		assert.EqualValues(t, 1, heard.cuts.Load())
	})
}

func TestPOSTCarriesTheBatchesWhereNoStreamOpens(t *testing.T) {
	answer := func(status int) func(http.ResponseWriter, *http.Request) bool {
		return func(w http.ResponseWriter, _ *http.Request) bool {
			w.WriteHeader(status)
			return true
		}
	}
	dropUpgrade := func(_ http.ResponseWriter, r *http.Request) bool {
		r.Header.Del("Upgrade")
		return false
	}
	reset := func(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) }
	hang := func(_ http.ResponseWriter, r *http.Request) bool {
		<-r.Context().Done()
		return true
	}

	for name, c := range map[string]struct {
		proxy    func(http.ResponseWriter, *http.Request) (answered bool)
		failures int
		stays    time.Duration
	}{
		"the upgrade is dropped": {dropUpgrade, 0, postAfterRefusal},
		"it is forbidden":        {answer(403), 0, postAfterRefusal},
		"it gets a page":         {answer(200), 0, postAfterRefusal},
		"it gets a 502":          {answer(502), 0, postAfterFailure},
		"it is reset":            {reset, 2, postAfterRefusal},
		"it hangs":               {hang, 2, postAfterRefusal},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var repaired atomic.Bool
				h := NewHandler(&fakeNode{}, Options{})
				s, _ := newPath(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Path != streamPath || repaired.Load() || !c.proxy(w, r) {
						h.ServeHTTP(w, r)
					}
				})).sender()
				for range c.failures {
					assert.True(t, failedSend(t, s, batchOf(1)).NotSent)
					require.NoError(t, s.Check(t.Context()))
				}
				mustSend(t, s, batchOf(1))
				repaired.Store(true)
				time.Sleep(c.stays - time.Second)
				assert.False(t, s.Streams())
				time.Sleep(time.Second)
				mustSend(t, s, batchOf(1))
				assert.True(t, s.Streams())
			})
		})
	}
}

func TestAnOutageDoesNotMakePOSTTheCarrier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPath(t, NewHandler(&fakeNode{}, Options{}))
		s, _ := p.sender()
		p.down.Store(true)
		for range 3 {
			assert.True(t, failedSend(t, s, batchOf(1)).NotSent)
			require.Error(t, s.Check(t.Context()))
		}
		p.down.Store(false)
		mustSend(t, s, batchOf(1))
		assert.True(t, s.Streams())
	})
}
