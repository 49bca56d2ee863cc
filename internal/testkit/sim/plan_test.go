package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/config"
)

const (
	day = 24 * time.Hour

	// forever outlasts any seed.
	forever = 30 * day
)

// The destinations' names.
const (
	toLink    = "link"  // on each primary
	toLocal   = "local" // a file on each primary
	toFile    = "file"  // and the rest are on each secondary
	toWebhook = "webhook"
	toStream  = "stream"
	toAlarms  = "alarms" // a second file, under sinksOnPrimary
)

// A plan is a topology and its settings. A zero setting is relay's default, but for retain.
type plan struct {
	primaries, secondaries int
	topics                 map[string][]string // of each destination that exists

	// sinksOnPrimary moves the webhook, the stream, Redis dedupe and maxBytes to the primary.
	sinksOnPrimary bool

	redisDedupe bool
	postOnly    bool // the links open no stream
	ttl, retain time.Duration
	heartbeat   time.Duration
	maxBytes    config.Size

	// connect, if set, gives each host its destinations in place of topics.
	connect func(*host, *config.Config) error
}

// pair returns the plan of one primary and one secondary, whose sinks take every topic.
func pair(sinks ...string) plan {
	p := plan{primaries: 1, secondaries: 1, topics: map[string][]string{toLink: {"*"}}}
	for _, name := range sinks {
		p.topics[name] = []string{"*"}
	}
	return p
}

func primaryIP(i int) string   { return fmt.Sprintf("127.0.1.%d", i+1) }
func secondaryIP(i int) string { return fmt.Sprintf("127.0.2.%d", i+1) }

func (p *plan) takes(destination, topic string) bool {
	return slices.ContainsFunc(
		p.topics[destination],
		func(pattern string) bool { return envelope.Match(pattern, topic) },
	)
}

// reaches reports whether a topic's messages are meant for a sink.
func (p *plan) reaches(sink, topic string) bool {
	return p.takes(sink, topic) && (sink == toLocal || p.takes(toLink, topic))
}

func (p *plan) config(h *host) (c *config.Config, err error) {
	c = config.Default(h.role)
	c.Name = h.origin
	c.DataDir = dataDir
	c.Heartbeat = p.heartbeat
	c.Storage.Retain = p.retain
	c.Storage.MinFree = 0
	c.Loop.WatchEvery = time.Hour // no virtual time passes while a task runs
	if p.ttl != 0 {
		c.Dedupe.TTL = p.ttl
	}
	if p.maxBytes != 0 && (h.role == config.Primary || !p.sinksOnPrimary) {
		c.Storage.MaxBytes = p.maxBytes
	}
	if p.connect != nil {
		return c, p.connect(h, c)
	}
	add := func(name, sink string, to ...string) {
		if p.topics[name] != nil && err == nil {
			err = c.AddDestination(name, sink, to...)
			if err == nil {
				c.Destinations[len(c.Destinations)-1].Topics = p.topics[name]
				if p.postOnly && to != nil {
					c.Destinations[len(c.Destinations)-1].Carrier = config.CarrierPost
				}
			}
		}
	}

	if h.role == config.Primary {
		var peers []string
		for i := range p.secondaries {
			peers = append(peers, "http://"+secondaryIP(i)+":7080")
		}
		add(toLink, "", peers...)
		add(toLocal, "file://"+sinkFile)
		add(toAlarms, "file://"+alarmsFile)
	} else {
		add(toFile, "file://"+sinkFile)
	}
	if p.sinksOnPrimary != (h.role == config.Primary) {
		return c, err
	}
	c.Dedupe.Group = "hq"
	if p.redisDedupe {
		c.Dedupe.Redis = "redis://" + redisIP + ":6379"
	}
	add(toWebhook, "http://"+webhookIP+"/hook")
	streamAt := redisIP
	if p.sinksOnPrimary {
		streamAt = streamIP
	}
	add(toStream, "redis://"+streamAt+":6379/0?stream=inbox")
	return c, err
}
