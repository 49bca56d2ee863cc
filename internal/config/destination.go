package config

import (
	"strings"
	"time"

	"github.com/relay/relay/envelope"
)

// DefaultName is the name of the destination that --to and --sink set. A destination with no name in the file gets it
// too.
const DefaultName = "default"

// Kind is what a destination delivers to.
type Kind string

// The kinds of destination. All but KindRelay and KindSites are sinks.
const (
	KindRelay   Kind = "relay"
	KindSites   Kind = "sites"
	KindWebhook Kind = "webhook"
	KindInbox   Kind = "inbox"
	KindStream  Kind = "stream"
	KindTable   Kind = "postgres"
	KindFile    Kind = "file"
	KindStdout  Kind = "stdout"
)

// The values of Webhook.OnDead.
const (
	HoldKey  = "hold_key"
	Continue = "continue"
)

// Destination is one place that messages go.
type Destination struct {
	Name string `key:"name"`
	// To and Sink are the URLs as the user wrote them, secrets included. Exactly one of To, Sink and Sites is set. For
	// a webhook, Sink is the URL to call, percent-encoded where it must be.
	To   []string `key:"to,secret"`
	Sink string   `key:"sink,secret"`
	// Sites are patterns, such as "store-*", for the names of the invited relays that the destination sends to.
	Sites []string `key:"sites"`
	// Token is the destination's bearer token. Load has already copied it to each peer whose URL has no token, or to a
	// webhook's Headers. For an inbox, it is the token that workers must send.
	Token string `key:"token,secret"`

	// Load works out Kind from the URLs. It also sets Peers for a relay, Stream for a Redis stream, or File for a file.
	Kind   Kind
	Peers  []Peer
	Stream string
	File   string
	// IsSite is set if this node receives messages from one of Peers, through this destination or another.
	IsSite bool

	// Topics are patterns for the topics that the destination takes. A * matches any run of characters. Default: "*".
	Topics []string `key:"topics"`
	// SendWhen, if set, is a condition that must be true for anything to be sent.
	SendWhen *Condition `key:"send_when"`
	// StopWhen, if set, is a condition for giving up. While it is true, a message whose send has failed becomes a dead
	// letter.
	StopWhen *Condition `key:"stop_when"`
	Retry    Retry      `key:"retry"`
	Health   Health     `key:"health"`
	TLS      ClientTLS  `key:"tls"`
	// Timeout ends a send that has made no progress for this long. Default 30 s for a webhook, and otherwise 10 s.
	Timeout time.Duration `key:"timeout"`
	// Bandwidth limits the bytes a second on the network. Zero, the default, is no limit.
	Bandwidth Size `key:"bandwidth"`
	// Rate limits the messages a second, retries included. Zero, the default, is no limit.
	Rate Rate `key:"rate"`
	// MaxPendingBytes limits the backlog. Above it, new messages for this destination are refused. Zero, the default,
	// is no limit.
	MaxPendingBytes Size `key:"max_pending_bytes"`

	Link
	Webhook
}

// The values of Link.Keep and Link.Carrier.
const (
	KeepAll    = "all"
	KeepLatest = "latest"

	CarrierStream = "stream"
	CarrierPost   = "post"
)

// Link holds the settings that apply only when the destination is another relay.
type Link struct {
	// ResendAfter is how long one receiver may be silent while another receiver answers. After that, the messages that
	// have no receipt from the silent receiver are sent again. Default 10 min. With zero, only "relay resend" does
	// that.
	ResendAfter time.Duration `key:"resend_after"`
	// PreferFirst makes the link return to an earlier address in To as soon as that address works again.
	PreferFirst bool `key:"prefer_first"`
	// Budget limits the bytes on the network in each day or month. Zero, the default, is no limit.
	Budget Budget `key:"budget"`
	// Keep is KeepAll, the default, or KeepLatest. With KeepLatest, a waiting message is dropped when a newer message
	// has the same origin, topic and key.
	Keep string `key:"keep"`
	// Carrier is how batches travel. CarrierStream, the default, uses one long connection, and changes to POST if that
	// cannot be opened. CarrierPost always makes one POST for each batch.
	Carrier string `key:"carrier"`
	// Receive has patterns for the topics that this node, as a site, fetches from the relays in To.
	Receive []string `key:"receive"`
}

// A Rate is in messages a second.
type Rate float64

// A Budget is a size for each calendar day or month, such as "200MiB/day".
type Budget string

// Parts returns the budget's size, and whether the size is for a month or for a day. ok is false if the budget is
// malformed.
func (b Budget) Parts() (size Size, monthly, ok bool) {
	text, period, _ := strings.Cut(string(b), "/")
	size, ok = parseSize(strings.TrimSpace(text))
	period = strings.ToLower(strings.TrimSpace(period))
	monthly = period == "month"
	unlimited := period == "" && size == 0
	return size, monthly, ok && (monthly || period == "day" || unlimited)
}

// Webhook holds the settings that apply only to a webhook. An inbox uses Concurrency and OnDead too.
type Webhook struct {
	// Concurrency is the most requests in flight. Default 32.
	Concurrency int `key:"concurrency"`
	// DeadOn are the HTTP statuses that make a message a dead letter. The default is 400, 413, 415 and 422, without any
	// that are in SuccessOn.
	DeadOn []int `key:"dead_on"`
	// SuccessOn are the statuses, besides 2xx, that count as delivered.
	SuccessOn []int `key:"success_on"`
	// OnDead says what happens to later messages with the same key as a dead letter. With HoldKey, the default, they
	// wait. With Continue, they are sent.
	OnDead string `key:"on_dead"`
	// Allow lists the methods and paths that a message may ask for with Relay-Method and Relay-Path. Each rule is
	// "METHOD /path".
	Allow []string `key:"allow"`
	// Headers are added to every request.
	Headers map[string]string `key:"headers,secret"`
	// SigningSecrets are Standard Webhooks secrets. Each of them signs every request.
	SigningSecrets []string `key:"signing_secrets,secret"`
	// OAuth2, if set, has the credentials with which the node gets an access token for its requests.
	OAuth2 *OAuth2 `key:"oauth2"`
	// ReplyTopic, if set, is a topic for the webhook's answers. The final answer to each message becomes a new message
	// on this topic.
	ReplyTopic string `key:"reply_topic"`
}

// Peer is one relay in a failover list.
type Peer struct {
	// URL has no user part, fragment or trailing slash.
	URL   string
	Token string
	// Pin is the SHA-256 of the peer's public key, or nil.
	Pin []byte
}

// takes reports whether a destination takes a topic.
func (d *Destination) takes(topic string) bool {
	return envelope.MatchAny(d.Topics, topic)
}
