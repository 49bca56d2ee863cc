package node

import (
	"time"

	"github.com/relay/relay/internal/accept/source/broker"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/mqttconn"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/sink/mqtt"
	"github.com/relay/relay/internal/store/notekey"
	"github.com/relay/relay/transport"
)

func (n *Node) planBroker(c config.SourceEntry, cfg *config.Config) (sourceRunner, error) {
	options, err := n.brokerOptions(c.MQTT, n.env.Dial, c.TLS, c.Timeout)
	if err != nil {
		return nil, err
	}
	return broker.New(broker.Options{
		Storer:       n.storer(c),
		Broker:       options,
		Filters:      c.Subscribe,
		MessageBytes: int(cfg.Limits.MessageBytes),
		RetryEvery:   cfg.Health.Interval,
		Note:         sourceNote{n.dir.Messages, notekey.Subscriptions + c.Name},
		Logger:       n.log,
	}), nil
}

func (d *destination) openBroker() (sink.Sink, error) {
	options, err := d.node.brokerOptions(d.config.Sink, d.meter.Dial, d.config.TLS, d.config.Timeout)
	if err != nil {
		return nil, err
	}
	return mqtt.New(options, d.spec.Bandwidth), nil
}

func (n *Node) brokerOptions(
	rawURL string,
	dial transport.DialFunc,
	t config.ClientTLS,
	timeout time.Duration,
) (mqttconn.Options, error) {
	target, err := mqttconn.Parse(rawURL)
	if err != nil {
		return mqttconn.Options{}, err
	}
	tlsOptions := clientOptions(t, nil)
	tlsOptions.Host = target.Address
	settings, err := secure.ClientTLS(n.env.FS, tlsOptions, n.log)
	return mqttconn.Options{Target: target, Dial: dial, TLS: settings, Timeout: timeout}, err
}
