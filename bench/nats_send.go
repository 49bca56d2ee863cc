package main

import (
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

func (p *natsPair) prepare(l load, s style) (send func()) {
	t := p.t
	messages := l.collect()
	if s.batch == 1 && !s.library {
		dial := func() *rawConn { return t.dialRawNATS(p.leafAddr) }
		request := func(i int) []byte { return natsRequest(l.topic, messages[i]) }
		return t.prepareRaw(s, l.n, dial, request, (*rawConn).publish)
	}

	producers := make([]natsProducer, s.producers)
	for i := range producers {
		producers[i] = natsProducer{
			t:   t,
			js:  producers[0].js,
			msg: &nats.Msg{Subject: l.topic, Header: nats.Header{jetstream.MsgIDHeader: {""}}},
		}
		if i == 0 || !s.library {
			producers[i].js = p.connect(p.leafAddr)
		}
	}
	publish := natsProducer.fastBatch
	if s.library {
		publish = natsProducer.oneByOne
	} else if p.syncing {
		publish = natsProducer.atomicBatch
	}
	return func() {
		t.deal(s.producers, l.parts(s.batch), func(producer, i int) {
			publish(producers[producer], messages[i*s.batch:min(l.n, (i+1)*s.batch)])
		})
	}
}

// A natsProducer publishes messages through NATS's Go client. Its methods oneByOne, fastBatch and atomicBatch are three
// ways to do that.
type natsProducer struct {
	t   *trial
	js  jetstream.JetStream
	msg *nats.Msg // reused for every message, to avoid allocations
}

func (p natsProducer) fill(m message) *nats.Msg {
	p.msg.Header[jetstream.MsgIDHeader][0] = m.id
	p.msg.Data = m.data
	return p.msg
}

func (p natsProducer) oneByOne(messages []message) {
	for _, m := range messages {
		_, err := p.js.PublishMsg(p.t.ctx, p.fill(m))
		p.t.check(err)
	}
}

// fastBatch publishes messages as one batch, with NATS's fast batch API. It sets the flow control limit to the size of
// the batch, so the producer never waits for an acknowledgement in the middle of the batch.
func (p natsProducer) fastBatch(messages []message) {
	batch, err := jetstreamext.NewFastPublisher(p.js, jetstreamext.FastPublishFlowControl{Flow: uint16(len(messages))})
	p.t.check(err)
	last := len(messages) - 1
	for _, m := range messages[:last] {
		_, err := batch.AddMsg(p.fill(m))
		p.t.check(err)
	}
	_, err = batch.CommitMsg(p.t.ctx, p.fill(messages[last]))
	p.t.check(err)
}

// atomicBatch publishes messages as one NATS atomic batch. A server that syncs every write then needs only one sync
// for all the messages.
func (p natsProducer) atomicBatch(messages []message) {
	batch, err := jetstreamext.NewBatchPublisher(p.js)
	p.t.check(err)
	last := len(messages) - 1
	for _, m := range messages[:last] {
		p.t.check(batch.AddMsg(p.fill(m)))
	}
	_, err = batch.CommitMsg(p.t.ctx, p.fill(messages[last]))
	p.t.check(err)
}
