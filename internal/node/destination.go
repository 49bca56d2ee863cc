package node

import (
	"net/http"

	"github.com/redis/go-redis/v9"

	"github.com/relay/relay/internal/accept/intake"
	"github.com/relay/relay/internal/config"
	"github.com/relay/relay/internal/connect/invite"
	"github.com/relay/relay/internal/connect/postgres"
	"github.com/relay/relay/internal/deliver/delivery/driver"
	"github.com/relay/relay/internal/deliver/gate"
	"github.com/relay/relay/internal/deliver/ordered"
	"github.com/relay/relay/internal/deliver/reply"
	"github.com/relay/relay/internal/sink"
	"github.com/relay/relay/internal/sink/file"
	"github.com/relay/relay/internal/sink/inbox"
	"github.com/relay/relay/internal/sink/relay"
	"github.com/relay/relay/internal/sink/stdout"
	"github.com/relay/relay/internal/sink/stream"
	"github.com/relay/relay/internal/sink/table"
	"github.com/relay/relay/internal/sink/webhook"
	"github.com/relay/relay/retry"
	"github.com/relay/relay/transport"
)

// sinks maps each kind of destination to the function that opens its sink.Sink, the object that sends the messages. The
// function also sets the fields of destination.spec that only this kind uses.
var sinks = map[config.Kind]func(*destination) (sink.Sink, error){
	config.KindRelay:   (*destination).openLink,
	config.KindSites:   (*destination).openSites,
	config.KindWebhook: (*destination).openWebhook,
	config.KindInbox:   (*destination).openInbox,
	config.KindStream:  (*destination).openStream,
	config.KindTable:   (*destination).openTable,
	config.KindBroker:  (*destination).openBroker,
	config.KindFile:    (*destination).openFile,
	config.KindDir:     (*destination).openFolder,
	config.KindStdout:  (*destination).openStdout,
}

// A destination is what the node builds from one destination's config. It has a driver.Spec, which tells the delivery
// engine how to run the destination, and the network clients that the Spec uses.
type destination struct {
	node   *Node
	config config.Destination
	spec   driver.Spec

	meter *transport.Meter // counts and limits the destination's bytes on the network
	http  []*http.Client   // the HTTP clients that check the destination's conditions
	// redis has the Redis clients that check the destination's conditions, and the client of a Redis stream sink.
	redis []redis.UniversalClient
}

// build fills in d.spec from the destination's config, and opens the sink. The caller must close the destination even
// if build fails.
func (d *destination) build() (err error) {
	c := &d.config
	d.meter = transport.NewMeter(d.node.env.Dial)
	d.meter.SetBandwidth(int64(c.Bandwidth))

	d.spec = driver.Spec{
		Name:            c.Name,
		Topics:          c.Topics,
		Retry:           retry.Policy(c.Retry),
		Timeout:         c.Timeout,
		Rate:            float64(c.Rate),
		Bandwidth:       int(min(c.Bandwidth, config.GiB)),
		MaxPendingBytes: uint64(c.MaxPendingBytes),
		Checks:          gate.Checks{Interval: c.Health.Interval, Timeout: c.Health.Timeout},
		Address:         c.Target,
		WireBytes:       d.meter.Bytes,
	}

	if c.WhenFull == config.DropOldest {
		d.spec.Overflow = &intake.Overflow{}
	}

	d.spec.Checks.SendWhen, err = d.condition(c.SendWhen)
	if err != nil {
		return err
	}
	d.spec.Checks.StopWhen, err = d.condition(c.StopWhen)
	if err != nil {
		return err
	}

	opened, err := sinks[c.Kind](d)
	if err == nil {
		d.spec.Sink = opened
	}
	return err
}

func (d *destination) openLink() (sink.Sink, error) {
	c := &d.config
	d.meter.SkipKeepAlive()

	unmetered := transport.NewMeter(d.node.env.Dial)
	unmetered.SkipKeepAlive()
	d.spec.MeteredBytes = d.meter.Bytes
	d.spec.WireBytes = func() uint64 { return d.meter.Bytes() + unmetered.Bytes() }

	toll := &transport.Toll{}
	var peers []transport.Peer
	for _, p := range d.config.Peers {
		peer := transport.Peer{URL: p.URL, Token: p.Token, Toll: toll}
		meter := d.meter
		if p.Unmetered {
			peer.Toll = nil
			meter = unmetered
		}
		client, err := d.node.httpClient(p.URL, meter.Dial, d.config.TLS, p.Pin, 2)
		if err != nil {
			return nil, err
		}
		peer.Client = client
		if invite.Enrols(p.Token) {
			peer.Client = d.node.keyring.Client(c.Name, peer, p.Pin)
		}
		peers = append(peers, peer)
	}
	link := relay.NewLink(transport.SenderOptions{
		Peers:       peers,
		Timeout:     c.Timeout,
		PostOnly:    c.Carrier == config.CarrierPost,
		PreferFirst: c.PreferFirst,
	})

	d.spec.Address = link.Target
	d.spec.ResendAfter = c.ResendAfter
	d.spec.PreferFirst = c.PreferFirst
	d.spec.KeepLatest = c.Keep == config.KeepLatest
	size, monthly, _ := c.Budget.Parts()
	d.spec.Budget = ordered.Budget{Bytes: uint64(size), Monthly: monthly}
	d.spec.IsSite = c.IsSite
	d.spec.Checks.WhilePaused = c.TakesAdmin

	d.actAsSite(link.Sender, peers)
	return link, nil
}

func (d *destination) openSites() (sink.Sink, error) {
	c := &d.config
	d.spec.Sites = c.Sites
	d.spec.ResendAfter = c.ResendAfter
	d.spec.KeepLatest = c.Keep == config.KeepLatest
	d.spec.KeepState = c.Keep == config.KeepState
	return relay.Sites{}, nil
}

func (d *destination) openWebhook() (sink.Sink, error) {
	c := &d.config
	client, err := d.node.httpClient(c.Sink, d.meter.Dial, c.TLS, nil, c.Concurrency)
	if err != nil {
		return nil, err
	}
	if c.ReplyTopic != "" {
		d.spec.Replies = reply.Settings{Topic: c.ReplyTopic, Bytes: int(d.node.config.Limits.MessageBytes)}
	}
	credentials, err := d.oauth2()
	if err != nil {
		return nil, err
	}

	d.spec.Concurrency = c.Concurrency
	d.spec.HoldKey = c.OnDead == config.HoldKey
	hook, err := webhook.New(webhook.Options{
		URL:             c.Sink,
		Client:          client,
		Timeout:         c.Timeout,
		Bandwidth:       d.spec.Bandwidth,
		Headers:         c.Headers,
		SigningSecrets:  c.SigningSecrets,
		ProviderSecrets: c.ProviderSecrets,
		Allow:           c.Allow,
		DeadOn:          c.DeadOn,
		SuccessOn:       c.SuccessOn,
		OAuth2:          credentials,
		ContentBytes:    d.spec.Replies.Bytes,
	})
	if err != nil || c.Batch == nil {
		return hook, err
	}
	d.spec.HoldKey = false
	batching := webhook.Batching{Max: c.Batch.Max, Bytes: int(c.Batch.Bytes), Format: c.Batch.Format}
	return webhook.NewBatcher(hook, batching), nil
}

func (d *destination) openStream() (sink.Sink, error) {
	client, err := d.redisClient(d.config.Sink, d.meter.Dial, d.config.TLS)
	if err != nil {
		return nil, err
	}
	return stream.New(client, d.config.Sink, d.config.Timeout, d.spec.Bandwidth)
}

func (d *destination) openFile() (sink.Sink, error) {
	return file.New(d.node.env.FS, d.config.File), nil
}

func (d *destination) openStdout() (sink.Sink, error) { return stdout.New(d.node.env.Stdout), nil }

func (d *destination) openTable() (sink.Sink, error) {
	target, err := postgres.Parse(d.config.Sink)
	if err != nil {
		return nil, err
	}
	d.spec.Address = target.String
	return table.New(target, d.meter.Dial, d.config.Timeout, d.spec.Bandwidth), nil
}

func (d *destination) openInbox() (sink.Sink, error) {
	d.spec.Concurrency = d.config.Concurrency
	d.spec.HoldKey = d.config.OnDead == config.HoldKey
	d.spec.Bandwidth = 0
	return inbox.Sink{}, nil
}

// oauth2 returns a webhook's OAuth2 client credentials, or nil if the webhook does not use OAuth2.
func (d *destination) oauth2() (*webhook.OAuth2, error) {
	o := d.config.OAuth2
	if o == nil {
		return nil, nil
	}
	client, err := d.node.httpClient(o.TokenURL, d.meter.Dial, o.TLS, nil, 1)
	return &webhook.OAuth2{
		TokenURL:     o.TokenURL,
		ClientID:     o.ClientID,
		ClientSecret: o.ClientSecret,
		Scopes:       o.Scopes,
		Params:       o.Params,
		AuthStyle:    o.AuthStyle,
		Transport:    client.Transport.(*http.Transport),
	}, err
}

// redisClient opens a Redis client, and adds it to d.redis so that closeClients closes it later.
func (d *destination) redisClient(
	rawURL string,
	dial transport.DialFunc,
	t config.ClientTLS,
) (redis.UniversalClient, error) {
	client, err := d.node.redisClient(rawURL, dial, t)
	if err == nil {
		d.redis = append(d.redis, client)
	}
	return client, err
}

// closeClients closes the destination's Redis clients. It may be called during a send to Redis, and makes that send
// fail at once.
func (d *destination) closeClients() {
	for _, client := range d.redis {
		_ = client.Close()
	}
}

// close closes the sink and the idle HTTP connections. Webhook calls that have begun still finish.
func (d *destination) close() {
	for _, client := range d.http {
		client.CloseIdleConnections()
	}
	if d.spec.Standby != nil {
		d.spec.Standby.Admin.SetOpen(false)
	}
	if d.spec.Sink != nil {
		_ = d.spec.Sink.Close()
	}
}
