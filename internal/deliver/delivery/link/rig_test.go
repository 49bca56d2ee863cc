package link_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/sink/relay"
	"github.com/relay/relay/internal/testkit/enginetest"
	"github.com/relay/relay/transport"
)

// A rig is a delivery engine for tests, whose only destination is a link.
type rig struct {
	*enginetest.Rig
	far *farEnd
}

// withLink runs a test on a delivery engine with one link to a fake relay. edit may change the link's settings.
func withLink(t *testing.T, edit func(*driver.Spec), test func(*rig)) {
	withOptions(t, enginetest.Options{}, edit, test)
}

// withOptions runs a test on a delivery engine that has the given options, and one link to a fake relay.
func withOptions(t *testing.T, options enginetest.Options, edit func(*driver.Spec), test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		far := &farEnd{
			Forwarder: relay.Link{},
			born:      time.Now(),
			marks:     map[uint64]envelope.Mark{},
			state:     envelope.Pending,
		}
		spec := enginetest.Spec("hq", far)
		spec.WireBytes = func() uint64 { return far.look().wireBytes }
		spec.MeteredBytes = spec.WireBytes
		if edit != nil {
			edit(spec)
		}
		options.Specs = []*driver.Spec{spec}
		test(&rig{Rig: enginetest.Start(t, options), far: far})
	})
}

const (
	farAddress = "http://hq"
	roundTrip  = 600 * time.Millisecond
)

// A farEnd is a fake for a link's stream and for the relay at its other end. It implements sink.Forwarder.
type farEnd struct {
	sink.Forwarder // a relay.Link, embedded only for its method Traits
	born           time.Time

	mu       sync.Mutex
	listener transport.Listener
	marks    map[uint64]envelope.Mark
	answered chan struct{}  // closed once the latest batch has been answered
	state    envelope.State // the state that its receipts give for every message
	down     bool
	refuses  string // a message id; the first batch with that message is refused
	seen
}

// seen records what a farEnd, the fake relay, has received.
type seen struct {
	ids       []string
	lane      uint64
	asked     []time.Time
	wireBytes uint64
}

func (f *farEnd) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
}

func (f *farEnd) look() (s seen) {
	f.change(func() { s = f.seen })
	return s
}

func (f *farEnd) Listen(l transport.Listener) { f.listener = l }
func (f *farEnd) Streams() bool               { return true }
func (f *farEnd) Metered() bool               { return true }
func (f *farEnd) HasUnmetered() bool          { return false }
func (f *farEnd) Addresses() []string         { return []string{farAddress} }
func (f *farEnd) Check(context.Context) error { return nil }

func (f *farEnd) Start(_ context.Context, b *envelope.Batch, done func(envelope.Ack, error)) {
	ack, err := f.receive(b)
	before := f.answered
	own := make(chan struct{})
	f.answered = own
	time.AfterFunc(roundTrip, func() {
		if before != nil {
			<-before
		}
		done(ack, err)
		close(own)
	})
}

func (f *farEnd) Ask(_ context.Context, _ string, _ bool, b *envelope.Batch) (envelope.Ack, error) {
	f.change(func() { f.asked = append(f.asked, time.Now()) })
	return f.receive(b)
}

func (f *farEnd) receive(b *envelope.Batch) (envelope.Ack, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var ids []string
	for _, block := range b.Blocks {
		envelopes, _ := new(envelope.Unpacker).Unpack(block)
		for _, e := range envelopes {
			ids = append(ids, e.ID)
		}
		f.wireBytes += uint64(len(block))
	}
	if len(ids) > 0 && ids[0] == f.refuses {
		f.refuses = ""
		return envelope.Ack{}, &transport.SendError{Err: errors.New("it is busy"), Status: 503}
	} else if f.down {
		return envelope.Ack{}, &transport.SendError{Err: errors.New("it is down"), NotSent: true}
	}
	ack := envelope.Ack{Receiver: "hq", Address: farAddress, Previous: f.marks[b.To.Lane], Age: time.Since(f.born)}
	ack.Taken = b.Follows(ack.Receiver, ack.Previous)
	if ack.Taken && !b.Empty() {
		f.marks[b.To.Lane] = b.To
		f.lane = b.To.Lane
		f.ids = append(f.ids, ids...)
	}
	for _, q := range b.Queries {
		ack.Receipts = append(
			ack.Receipts,
			envelope.Receipt{Lane: q.Lane, From: q.First, Spans: []envelope.Span{{End: q.End, State: f.state}}},
		)
	}
	return ack, nil
}
