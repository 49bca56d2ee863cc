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

	// forever is longer than any simulation runs.
	forever = 30 * day
)

// These are the names of the simulated nodes' destinations.
const (
	toLink    = "link"  // a link on each primary
	toLocal   = "local" // a file on each primary
	toFile    = "file"  // a file on each secondary, as are the webhook and the stream below
	toWebhook = "webhook"
	toStream  = "stream"
	toAlarms  = "alarms" // a second file, if the sinks are on the primary
)

// A plan says which nodes and destinations a simulation has, and their settings. A setting that is zero gets relay's
// default, except that a zero retain means zero.
type plan struct {
	primaries, secondaries int
	// topics is the topics of each destination; a destination that is missing does not exist.
	topics map[string][]string

	// sinksOnPrimary, if set, gives the primary what the secondary usually has: the webhook, the stream, dedupe in
	// Redis, and the limit on storage.
	sinksOnPrimary bool

	redisDedupe bool
	postOnly    bool // if set, the links use POST requests, and open no stream
	ttl, retain time.Duration
	heartbeat   time.Duration
	maxBytes    config.Size

	// connect, if set, fills in each node's destinations. The field topics is then not used for that.
	connect func(*host, *config.Config) error
}

// pair returns the settings for a simulation of one primary and one secondary, whose sinks take every topic.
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
	c.Loop.WatchEvery = time.Hour // in effect, turn the watchdog off: no virtual time passes while a task runs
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
	c.Dedupe.Group = dedupeGroup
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
