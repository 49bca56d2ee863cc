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

// A load describes a run of messages. Each follows from its number alone, so every system gets the
// same ones, and a load can be checked without having been kept.
type load struct {
	first, n   int
	topic      string
	payload    payload
	kind       string // its content type, if it is not JSON
	keys       int    // how many ordering keys the messages share, if any
	fields     string // more fields for each batch line, each followed by a comma
	stuckEvery int    // if set, a message for stuckTopic follows every so many in a batch; these do not count
	idPrefix   string // if set, ids are this and a count from 1, and not UUIDs
}

func orders(n int) load { return load{n: n, topic: "orders", payload: order} }

// The payloads that relay is not tuned to.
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

// collect returns the messages, each with data of its own.
func (l load) collect() []message {
	all := make([]message, 0, l.n)
	for m := range l.messages() {
		m.data = append([]byte(nil), m.data...)
		all = append(all, m)
	}
	return all
}

// parts returns how many runs of size messages the load makes.
func (l load) parts(size int) int { return (l.n + size - 1) / size }

// part returns the i-th run of size messages.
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

// A tally stands for a set of messages in any order. A lost, repeated or altered one changes it.
type tally struct {
	count int
	sum   uint64
}

func (y *tally) add(id string, data []byte) {
	y.count++
	y.sum += xxhash.Sum64String(id) * (xxhash.Sum64(data) | 1)
}
