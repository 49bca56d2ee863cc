package transport

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/base/wire"
)

// openByHand opens a stream without a Sender, and returns its socket, so that a test can write its own frames.
func (p *path) openByHand() *socket {
	peer := peerOver(p.dial)
	sock, err := peer.dial(p.t.Context(), dialOptions{timeout: timeout, connected: func() {}}, &dialing{})
	require.NoError(p.t, err)
	return sock
}

// reply returns the next frame from the receiver, and skips each frameProgress. It returns nil once the stream has
// ended.
func (s *socket) reply() []byte {
	for {
		kind, rest, err := s.next()
		if err != nil {
			return nil
		}
		body, _ := io.ReadAll(rest)
		if kind != frameProgress {
			return append([]byte{kind}, body[:len(body)-4]...)
		}
	}
}

func requireFatal(t *testing.T, s *socket, status uint64, cause string) {
	t.Helper()
	frame := s.reply()
	require.True(t, bytes.HasPrefix(frame, wire.Uints([]byte{frameFatal}, status)), "got %q", frame)
	require.Contains(t, string(frame), cause)
	require.Nil(t, s.reply())
}

func streamFrame(size int) []byte { return bytes.Join(batchFrame(batchOf(size), 0, new(history)), nil) }

func TestABadFrameEndsItsStreamWithACauseAndStoresNothing(t *testing.T) {
	framed := func(frame []byte) func(*socket) error { return func(s *socket) error { return s.write(frame) } }
	raw := func(message []byte) func(*socket) error {
		return func(s *socket) error { return s.ws.Write(context.Background(), websocket.MessageBinary, message) }
	}
	large := streamFrame(100_000)
	flipped := seal(streamFrame(100_000))
	flipped[50_000] ^= 1
	mebibyte := make([]byte, 1<<20)
	afterALoss := func(s *socket) error {
		s.sumOut++
		return s.write(streamFrame(1))
	}

	for name, c := range map[string]struct {
		write  func(*socket) error
		status uint64
		cause  string
	}{
		"of an unknown kind":    {framed([]byte{77}), 400, "its kind is 77"},
		"a receiver's":          {framed([]byte{frameTaken}), 400, "its kind is 4"},
		"empty":                 {raw(nil), 400, "malformed"},
		"with no checksum":      {raw([]byte{frameSmallBatch}), 400, "malformed"},
		"with a flipped bit":    {raw(flipped), 400, "checksum"},
		"after one that's lost": {afterALoss, 400, "checksum"},
		"cut short":             {framed(slices.Clone(large[:len(large)/2])), 400, "malformed"},
		"not deflated":          {framed([]byte{frameSmallBatch, 0xff, 0xff}), 400, "malformed"},
		"inflating to a MiB":    {framed(new(history).deflate([]byte{frameSmallBatch}, mebibyte)), 400, "malformed"},
		"announcing too much":   {framed(wire.Uints([]byte{frameBatch}, 1<<60)), 413, "a link request may be at most"},
		"longer than announced": {framed(append(wire.Uints([]byte{frameBatch}, 10), mebibyte...)), 400, "longer than"},
		"small, and too large": {
			framed(append([]byte{frameSmallBatch}, mebibyte...)), 413, "a small batch may be at most",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := &fakeNode{}
				h := NewHandler(n, Options{})
				s := newPath(t, h).openByHand()
				require.NoError(t, c.write(s))
				requireFatal(t, s, c.status, c.cause)
				assert.Empty(t, n.batches)
				assert.Zero(t, h.(*handler).budget.used)
			})
		})
	}
}

// answering returns a receiver that reads one frame, and then writes the given frames.
func answering(frames ...[]byte) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s, err := acceptStream(w, r, timeout, nil)
		if err != nil {
			return
		}
		defer s.close()
		s.reply()
		for _, frame := range frames {
			_ = s.write(slices.Clone(frame))
		}
		for s.reply() != nil {
			continue
		}
	})
}

func ackFrame() []byte {
	ack := envelope.Ack{Receiver: "hq", Previous: envelope.Mark{Lane: 1, Position: 10}, Taken: true}
	return appendAck([]byte{frameAck}, &ack)
}

func receiptFrame(lane, end uint64) []byte {
	spans := []envelope.Span{{End: end, State: envelope.Delivered}}
	return appendLinkReceipt([]byte{frameReceipt}, &envelope.Receipt{Lane: lane, From: 10, Spans: spans})
}

func TestABatchThatIsAnsweredBeforeItIsWrittenStaysInUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hasty := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if s, err := acceptStream(w, r, timeout, nil); err == nil {
				defer s.close()
				_, _, _ = s.next()
				_ = s.write(ackFrame())
				time.Sleep(time.Second)
			}
		})
		s := NewSender(SenderOptions{Peers: []Peer{peerOver(servePipes(t, NewServer(hasty, nil)))}, Timeout: timeout})
		defer s.Close()
		early := batchOf(1 << 20)
		usual := batchOf(1 << 20)
		mustSend(t, s, early)
		assert.True(t, early.InUse)

		s, _ = newPath(t, NewHandler(&fakeNode{}, Options{})).sender()
		mustSend(t, s, usual)
		assert.False(t, usual.InUse)
	})
}

func TestOnlyAQueryThatFollowsASmallBatchIsDeflated(t *testing.T) {
	var sent history
	var kinds []byte
	for _, b := range []*envelope.Batch{{}, {}, batchOf(1 << 20), {}, batchOf(1 << 20), batchOf(10), {}} {
		kinds = append(kinds, batchFrame(b, 0, &sent)[0][0])
	}
	const large, small = frameBatch, frameSmallBatch
	assert.Equal(t, []byte{large, small, large, large, large, small, small}, kinds)
}

func TestABadAnswerAcknowledgesAndFreesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		acknowledges bool // the receiver acknowledges the first batch before it sends the bad frame
		frame        []byte
		cause        string
	}{
		"of an unknown kind": {false, []byte{77}, "malformed"},
		"cut short":          {false, ackFrame()[:4], "malformed"},
		"too large": {
			false, append([]byte{frameAck}, make([]byte, 1<<20)...), "a frame is over 65536 bytes",
		},
		"the same as no earlier one":      {false, []byte{frameTaken}, "malformed"},
		"a receipt before any answer":     {false, receiptFrame(1, 11), "not asked for"},
		"a receipt of another lane":       {true, receiptFrame(2, 11), "not asked for"},
		"a receipt for an unanswered one": {true, receiptFrame(1, 12), "not asked for"},
		"a receipt with a tail":           {true, append(receiptFrame(1, 11), 0), "malformed"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				frames := [][]byte{c.frame}
				if c.acknowledges {
					frames = [][]byte{ackFrame(), c.frame}
				}
				s, heard := newPath(t, answering(frames...)).sender()
				began := time.Now()
				errs := sendAll(t, s, pipeline(1, 1))
				assert.Less(t, time.Since(began), time.Second)
				assert.Equal(t, c.acknowledges, errs[0] == nil)
				require.ErrorContains(t, errs[1], "bad answer on the stream")
				assert.ErrorContains(t, errs[1], c.cause)
				assert.Empty(t, heard.receipts)
			})
		})
	}
}

// begin writes the first part bytes of a frame that announces a batch of size bytes. It returns a writer for the rest
// of the frame.
func (s *socket) begin(t *testing.T, size, part int) io.Writer {
	w, err := s.ws.Writer(context.Background(), websocket.MessageBinary)
	require.NoError(t, err)
	_, err = w.Write(append(wire.Uints([]byte{frameBatch}, uint64(size)), make([]byte, part)...))
	require.NoError(t, err)
	return w
}

func TestSlowStreamsAreCutAndGiveTheirMemoryBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := NewHandler(&fakeNode{}, Options{InFlightBytes: 4 << 20})
		p := newPath(t, h)
		memory := h.(*handler).budget
		used := func() int64 {
			time.Sleep(time.Second)
			memory.mu.Lock()
			defer memory.mu.Unlock()
			return memory.used
		}
		p.openByHand()
		assert.Zero(t, used(), "an idle stream holds none")

		hog := p.openByHand()
		hog.begin(t, 3<<20, 5<<19)
		held := used()
		assert.Greater(t, held, int64(5<<19))
		other := p.openByHand()
		other.begin(t, 3<<20, 5<<19)
		requireFatal(t, other, 503, "in flight")
		s, _ := p.sender()
		mustSend(t, s, batchOf(100))
		assert.Equal(t, held, used())

		began := time.Now()
		assert.Nil(t, hog.reply())
		assert.Less(t, time.Since(began), stallTimeout)
		assert.Zero(t, used())
		mustSend(t, s, batchOf(3<<20))
	})
}

func TestAtTheCapTheStreamThatWasLongestUnusedGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := NewHandler(&fakeNode{}, Options{})
		h.(*handler).streams.limit = 2
		p := newPath(t, h)
		first, firstHeard := p.sender()
		second, secondHeard := p.sender()
		third, _ := p.sender()
		for _, s := range []*Sender{first, second, first, third} {
			mustSend(t, s, batchOf(1))
		}
		time.Sleep(time.Second)
		assert.Equal(t, []int32{0, 1}, []int32{firstHeard.cuts.Load(), secondHeard.cuts.Load()})
		mustSend(t, second, batchOf(1))
	})
}

// This fuzzer and the next add a correct checksum to each random frame. Otherwise nearly all frames would be refused
// before they are parsed.

func FuzzStreamFromASender(f *testing.F) {
	body := bytes.Join(batchParts(nil, batchOf(1), batchOf(1).Blocks), nil)
	plain := wire.Bytes([]byte{frameBatch}, string(body))
	f.Add(streamFrame(10), plain, false)
	f.Add([]byte{frameProgress}, bytes.Join(batchParts(nil, batchOf(1), batchOf(1).Blocks), nil), true)
	f.Fuzz(func(t *testing.T, first, second []byte, deflates bool) {
		synctest.Test(t, func(t *testing.T) {
			if deflates {
				second = new(history).deflate([]byte{frameSmallBatch}, second)
			}
			n := &fakeNode{}
			h := NewHandler(n, Options{})
			p := newPath(t, h)
			answers := 0
			s := p.openByHand()
			require.NoError(t, s.write(slices.Clone(first)))
			require.NoError(t, s.write(slices.Clone(second)))
			time.AfterFunc(time.Second, p.cut)
			for frame := s.reply(); frame != nil; frame = s.reply() {
				if frame[0] == frameAck || frame[0] == frameTaken {
					answers++
				}
			}
			h.Close(t.Context())
			require.Len(t, n.batches, answers, "each batch that is stored is acknowledged")
			require.Zero(t, h.(*handler).budget.used)
		})
	})
}

func FuzzStreamFromAReceiver(f *testing.F) {
	f.Add(ackFrame(), receiptFrame(1, 11), []byte{frameTaken})
	f.Add([]byte{framePing}, problemFrame(frameProblem, ErrUnavailable), problemFrame(frameFatal, errRevoked))
	f.Fuzz(func(t *testing.T, first, second, third []byte) {
		synctest.Test(t, func(t *testing.T) {
			s, heard := newPath(t, answering(first, second, third)).sender()
			began := time.Now()
			batches := pipeline(1, 1)
			acknowledged := make(chan uint64, len(batches))
			for _, b := range batches {
				s.Start(t.Context(), b, func(ack envelope.Ack, _ error) {
					acknowledged <- afterBatch(ack, b).Previous.Position
				})
			}
			reached := max(<-acknowledged, <-acknowledged)
			require.Less(t, time.Since(began), 2*timeout)
			for synctest.Wait(); len(heard.receipts) > 0; {
				receipt := <-heard.receipts
				require.EqualValues(t, 1, receipt.Lane)
				require.LessOrEqual(t, receipt.End(), reached, "it frees what was never acknowledged")
			}
		})
	})
}
