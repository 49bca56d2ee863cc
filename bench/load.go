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

// A load describes a sequence of messages. Each message is generated from its number alone. So every system gets
// the same messages, and a load can be verified without keeping the messages in memory.
type load struct {
	first, n   int
	topic      string
	payload    payload
	kind       string // the content type, if it is not JSON
	keys       int    // how many ordering keys the messages share, if any
	fields     string // more fields for each batch line, each followed by a comma
	stuckEvery int    // if set, a batch has one uncounted message for stuckTopic per this many
	idPrefix   string // if set, each id is this prefix and a number from 1, instead of a UUID
}

func orders(n int) load { return load{n: n, topic: "orders", payload: order} }

// texts, noises and documents are loads whose payloads relay is not tuned for.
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

// messages yields the load in order. A message's data is valid until the next one.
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
			binary.BigEndian.PutUint64(id[:], r.Uint64()&^0xf000|0x4000) // version 4
			binary.BigEndian.PutUint64(id[8:], r.Uint64()>>2|1<<63)      // the RFC's variant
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

// parts returns the number of parts when the load is split into parts of size messages.
func (l load) parts(size int) int { return (l.n + size - 1) / size }

// part returns the i-th part when the load is split into parts of size messages.
func (l load) part(i, size int) load {
	l.first += i * size
	l.n = min(size, l.n-i*size)
	return l
}

// ndjson returns the load as the body of one batch.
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
