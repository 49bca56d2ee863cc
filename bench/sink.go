package main

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"math"
	"os"

	"github.com/redis/go-redis/v9"
	"github.com/tidwall/gjson"
)

type sinkKind int

const (
	toFile   sinkKind = iota
	toStream          // a stream in the same Redis that dedupe uses
	toWebhook
	toBatchedWebhook
)

// A sink is the place to which a benchmark's secondary delivers: files, a Redis stream or a webhook. The methods
// arrived and contents are documented at the type "system".
type sink interface {
	urls() []string
	arrived() int
	contents() []tally
}

// A fileSink is several files that each get every message.
type fileSink struct {
	pair  *relayPair
	files int
}

func (s fileSink) path(i int) string { return s.pair.t.path(fmt.Sprintf("inbox-%d.ndjson", i)) }

func (s fileSink) urls() (urls []string) {
	for i := range s.files {
		urls = append(urls, "file://"+s.path(i))
	}
	return urls
}

func (s fileSink) arrived() int {
	least := math.MaxInt
	for _, d := range s.pair.secondary.status().Destinations {
		least = min(least, int(d.Delivered))
	}
	return least
}

func (s fileSink) contents() (all []tally) {
	for i := range s.files {
		all = append(all, s.pair.t.readLines(s.path(i)))
	}
	return all
}

func (t *trial) readLines(path string) (y tally) {
	f, err := os.Open(path)
	t.check(err)
	defer f.Close()
	lines := bufio.NewScanner(f)
	lines.Buffer(make([]byte, 1<<20), 64<<20)
	for lines.Scan() {
		line := lines.Text()
		value := gjson.Get(line, "data")
		data := []byte(value.Raw)
		if value.Type == gjson.String {
			data = []byte(value.Str)
		} else if !value.Exists() {
			data, err = base64.StdEncoding.DecodeString(gjson.Get(line, "data_base64").Str)
			t.check(err)
		}
		y.add(gjson.Get(line, "id").Str, data)
	}
	t.check(lines.Err())
	return y
}

const streamName = "inbox"

type streamSink struct {
	t      *trial
	server *redis.Client
}

func (s streamSink) urls() []string { return []string{redisURL(s.server) + "/0?stream=" + streamName} }

func (s streamSink) arrived() int {
	n, err := s.server.XLen(s.t.ctx, streamName).Result()
	s.t.check(err)
	return int(n)
}

func (s streamSink) contents() []tally {
	var y tally
	for from := "-"; ; {
		entries, err := s.server.XRangeN(s.t.ctx, streamName, from, "+", 10_000).Result()
		s.t.check(err)
		if len(entries) == 0 {
			return []tally{y}
		}
		for _, e := range entries {
			y.add(fmt.Sprint(e.Values["id"]), fmt.Append(nil, e.Values["data"]))
		}
		from = "(" + entries[len(entries)-1].ID
	}
}
