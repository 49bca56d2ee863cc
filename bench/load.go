package main

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"iter"
	"math/rand/v2"
	"strconv"

	"github.com/cespare/xxhash/v2"
	"github.com/google/uuid"
)

// A load describes a sequence of messages to send. Each message is generated from its sequence number alone. So relay
// and NATS get the same messages, and the delivered messages can be verified without keeping the sent messages in
// memory.
type load struct {
	first, n int
	topic    string
	payload  payload
	kind     string // the content type, if it is not JSON
	keys     int    // how many different keys the messages use; zero means that they have no key
	fields   string // extra JSON fields for each message in a batch, each followed by a comma
	// stuckEvery, if set, adds one extra message with the topic stuckTopic for every stuckEvery messages. The extra
	// messages are not counted in n.
	stuckEvery int
	idPrefix   string // if set, each id is this prefix and a number from 1, instead of a UUID
}

func orders(n int) load { return load{n: n, topic: "orders", payload: order} }

// texts, noises and documents each return a load of n messages, with payloads that relay is not tuned for: short text,
// random bytes, and 4 KiB of JSON.
func texts(n int) load { return load{n: n, topic: "orders", payload: sentence, kind: "text/plain"} }
func noises(n int) load {
	return load{n: n, topic: "orders", payload: noise, kind: "application/octet-stream"}
}
func documents(n int) load { return load{n: n, topic: "orders", payload: orderList(4 << 10)} }

func (l load) contentType() string { return cmp.Or(l.kind, "application/json") }

type message struct {
	number int
	id     string
	data   []byte
}

// messages yields the load's messages in order. A message's data is valid only until the next message is yielded,
// because the buffer is reused.
func (l load) messages() iter.Seq[message] {
	return func(yield func(message) bool) {
		var (
			source rand.PCG
			id     uuid.UUID
			m      message
		)
		r := rand.New(&source)
		for i := range l.n {
			m.number = l.first + i
			seed := xxhash.Sum64String(strconv.Itoa(m.number))
			source.Seed(seed, ^seed)
			binary.BigEndian.PutUint64(id[:], r.Uint64()&^0xf000|0x4000) // set the UUID's version to 4
			binary.BigEndian.PutUint64(id[8:], r.Uint64()>>2|1<<63)      // the UUID variant bits of RFC 9562
			m.id = id.String()
			if l.idPrefix != "" {
				m.id = l.idPrefix + strconv.Itoa(i+1)
			}
			m.data = l.payload(m.data[:0], r, m.number)
			if !yield(m) {
				return
			}
		}
	}
}

// collect returns all the messages. Each has its own copy of its data.
func (l load) collect() []message {
	all := make([]message, 0, l.n)
	for m := range l.messages() {
		m.data = append([]byte(nil), m.data...)
		all = append(all, m)
	}
	return all
}

// parts returns how many parts the load has, when it is split into parts with the given number of messages.
func (l load) parts(size int) int { return (l.n + size - 1) / size }

// part splits the load into parts with the given number of messages, and returns the i-th part.
func (l load) part(i, size int) load {
	l.first += i * size
	l.n = min(size, l.n-i*size)
	return l
}

// ndjson returns the load's messages as the body of one batch request, with one JSON object on each line.
func (l load) ndjson() (b []byte) {
	for m := range l.messages() {
		b = fmt.Appendf(b, `{"topic":"%s","id":"%s",%s`, l.topic, m.id, l.fields)
		if l.keys > 0 {
			b = fmt.Appendf(b, `"key":"key-%d",`, m.number%l.keys)
		}
		if l.kind != "" {
			b = append(base64.StdEncoding.AppendEncode(append(b, `"data_base64":"`...), m.data), '"')
		} else {
			b = append(append(b, `"data":`...), m.data...)
		}
		b = append(b, "}\n"...)
		if l.stuckEvery > 0 && m.number%l.stuckEvery == 0 {
			b = fmt.Appendf(b, `{"topic":"%s","id":"%s","data":%s}`+"\n", stuckTopic, m.id, m.data)
		}
	}
	return b
}

// A tally is a checksum of a set of messages, whatever their order. A lost, repeated or altered message changes the
// tally.
type tally struct {
	count int
	sum   uint64
}

func (y *tally) add(id string, data []byte) {
	y.count++
	y.sum += xxhash.Sum64String(id) * (xxhash.Sum64(data) | 1)
}
