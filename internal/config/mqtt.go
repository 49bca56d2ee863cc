package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/relay/relay/internal/connect/mqttconn"
)

// SourceMQTT is the kind of source that subscribes to topics at an MQTT broker.
const SourceMQTT SourceKind = "mqtt"

// Broker is an MQTT broker that messages are taken from.
type Broker struct {
	MQTT string `key:"mqtt,secret"`
	// Subscribe has MQTT's topic filters. Load removes each filter that another one covers.
	Subscribe []string  `key:"subscribe"`
	TLS       ClientTLS `key:"tls"`
}

var brokerKind = sourceKind{
	kind:     SourceMQTT,
	section:  func(s *SourceEntry) any { return s.Broker },
	check:    (*loader).checkBroker,
	describe: describeBroker,
	shares:   []string{"timeout"},
}

func (l *loader) checkBroker(c *Config, path string, s *SourceEntry) {
	s.Timeout = cmp.Or(s.Timeout, 10*time.Second)
	target, err := mqttconn.Parse(s.MQTT)
	if err != nil {
		l.fail(path+".mqtt", "%v", err)
		return
	}
	l.checkPair(path+".tls", s.TLS.Cert, s.TLS.Key)
	l.require(target.TLS || !l.givesTLSFiles(path), path+".tls", "has no effect without TLS; write mqtts://")
	s.TLS.CA = cmp.Or(s.TLS.CA, c.TLS.CA)

	l.require(len(s.Subscribe) > 0, path+".subscribe", `want a list of topic filters, such as ["tele/#"]; `+
		"put each in quotes, since a # can begin a comment")
	for _, filter := range s.Subscribe {
		if err := mqttconn.CheckFilter(filter); err != nil {
			l.fail(path+".subscribe", "%v", err)
			return
		}
	}
	s.Subscribe = c.widestFilters(path+".subscribe", s.Subscribe)
	for i := range c.Destinations {
		l.refuseLoop(destinationPath(i), &c.Destinations[i], s, target)
	}
}

// widestFilters returns the filters that no other filter covers. A broker may send a message once for each filter that
// matches it.
func (c *Config) widestFilters(path string, filters []string) (widest []string) {
	for i, filter := range filters {
		covers := func(other string) bool { return other != filter && mqttconn.Covers(other, filter) }
		if slices.Contains(filters[:i], filter) || slices.ContainsFunc(filters, covers) {
			c.warnUnused("%q in %s has no effect: another filter takes all its topics", filter, path)
		} else {
			widest = append(widest, filter)
		}
	}
	return widest
}

// refuseLoop reports a problem if a destination would publish a message that a source then takes again.
func (l *loader) refuseLoop(path string, d *Destination, s *SourceEntry, broker mqttconn.Target) {
	sink, err := mqttconn.Parse(d.Sink)
	if err != nil || !sink.SameBroker(broker) {
		return
	}
	for _, pattern := range d.Topics {
		overlaps := func(filter string) bool { return mqttconn.Overlaps(filter, pattern) }
		if i := slices.IndexFunc(s.Subscribe, overlaps); i >= 0 {
			l.fail(path+".topics", "%q overlaps %q, to which source %s subscribes on the same broker, "+
				"so messages would go round in a loop; narrow one of them", pattern, s.Subscribe[i], quoteKey(s.Name))
			return
		}
	}
}

// checkClientIDs refuses two URLs that give one client id at one broker. Each connection would end the other.
func (l *loader) checkClientIDs(c *Config) {
	var seen []mqttconn.Target
	check := func(path, url string) {
		target, err := mqttconn.Parse(url)
		if err != nil || target.ClientID == "" {
			return
		}
		same := func(other mqttconn.Target) bool {
			return other.ClientID == target.ClientID && other.SameBroker(target)
		}
		l.require(!slices.ContainsFunc(seen, same), path, "another source or sink has this client_id on this broker")
		seen = append(seen, target)
	}
	for i := range c.Sources {
		check(fmt.Sprintf("sources[%d].mqtt", i), c.Sources[i].MQTT)
	}
	for i := range c.Destinations {
		check(destinationPath(i)+".sink", c.Destinations[i].Sink)
	}
}

func describeBroker(_ *Config, s *SourceEntry, row func(label, value string)) {
	row("mqtt", redactBroker(s.MQTT))
	row("subscribe", strings.Join(s.Subscribe, ", "))
}

// redactBroker returns a valid URL of a broker without its secrets.
func redactBroker(url string) string {
	target, _ := mqttconn.Parse(url)
	return target.String()
}
