package config

import (
	"strings"
	"time"

	"github.com/relay/relay/envelope"
)

// DefaultName is the name of the destination that --to and --sink set. It is also the name of a destination that has no
// name in the config file.
const DefaultName = "default"

// Kind says what a destination delivers to, such as another relay, a webhook or a file.
type Kind string

// The kinds of destination. Every kind except KindRelay and KindSites is a sink.
const (
	KindRelay   Kind = "relay"
	KindSites   Kind = "sites"
	KindWebhook Kind = "webhook"
	KindInbox   Kind = "inbox"
	KindStream  Kind = "stream"
	KindTable   Kind = "postgres"
	KindBroker  Kind = "mqtt"
	KindFile    Kind = "file"
	KindDir     Kind = "dir"
	KindStdout  Kind = "stdout"
)

// The values of Webhook.OnDead. They say whether a dead letter blocks later messages that have the same key.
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
	// Sites are patterns, such as "store-*". The destination sends to each site whose name matches a pattern.
	Sites []string `key:"sites"`
	// Token is the destination's bearer token. For a link, Load copies the token to each peer whose URL has no token.
	// For a webhook, Load copies the token to Headers. For an inbox, Token is the token that workers must send.
	Token string `key:"token,secret"`

	// Load works out Kind from the URLs. It also sets Peers for a relay, Stream for a Redis stream, File for a file,
	// or Folder and Replace for a folder.
	Kind    Kind
	Peers   []Peer
	Stream  string
	File    string
	Folder  string
	Replace bool
	// IsSite is set if this node is a site that also receives messages from one of Peers. The receive setting may be on
	// this destination, or on another destination with the same peer.
	IsSite bool
	// Invited is set if one of Peers has an invite as its token. The link then reports this node's health.
	Invited bool
	// TakesAdmin is set if the relays in Peers may send admin requests to this node, as far as admin.remote allows.
	TakesAdmin bool

	// Topics are patterns for the topics that the destination takes. A * matches any run of characters. Default: "*".
	Topics []string `key:"topics"`
	// SendWhen, if set, is a condition that must be true for anything to be sent.
	SendWhen *Condition `key:"send_when"`
	// StopWhen, if set, is a condition for when to stop retrying. While the condition is true, a message whose send has
	// failed becomes a dead letter.
	StopWhen *Condition `key:"stop_when"`
	Retry    Retry      `key:"retry"`
	Health   Health     `key:"health"`
	TLS      ClientTLS  `key:"tls"`
	// Timeout ends a send that has made no progress for this long. Default 30 s for a webhook, and otherwise 10 s.
	Timeout time.Duration `key:"timeout"`
	// Bandwidth limits the destination's network traffic, in bytes per second. Zero, the default, is no limit.
	Bandwidth Size `key:"bandwidth"`
	// Rate limits how many messages are sent per second, retries included. Zero, the default, is no limit.
	Rate Rate `key:"rate"`
	// MaxPendingBytes limits the backlog. Zero, the default, is no limit.
	MaxPendingBytes Size `key:"max_pending_bytes"`
	// WhenFull says what happens at that limit. It is Refuse, the default, or DropOldest.
	WhenFull string `key:"when_full"`

	Link
	Webhook
}

// These are the valid values of a link's settings "keep" and "carrier".
const (
	KeepAll    = "all"
	KeepLatest = "latest"
	KeepState  = "state"

	CarrierStream = "stream"
	CarrierPost   = "post"
)

// Link holds the settings that apply only when the destination is another relay.
type Link struct {
	// ResendAfter applies when the link has several receivers. If one receiver is silent for this long while another
	// answers, the messages that have no receipt from the silent receiver are sent again. Default 10 min. If it is
	// zero, those messages are sent again only when an operator runs "relay resend".
	ResendAfter time.Duration `key:"resend_after"`
	// PreferFirst applies after the link has failed over to a later address in To. If it is set, the link returns to an
	// earlier address as soon as that address works again.
	PreferFirst bool `key:"prefer_first"`
	// Budget limits the bytes on the network in each day or month. Zero, the default, is no limit.
	Budget Budget `key:"budget"`
	// Unmetered lists addresses of Destination.To, each as host:port. Budget and Destination.Bandwidth do not apply to
	// them.
	Unmetered []string `key:"unmetered"`
	// Keep is KeepAll by default. With KeepLatest, a waiting message is dropped when a newer message
	// has the same origin, topic and key. KeepState is only for a destination with sites. It keeps the newest broadcast
	// of each topic and key, and gives that set to every site.
	Keep string `key:"keep"`
	// Carrier is how batches travel. CarrierStream, the default, uses one long connection, and changes to POST if that
	// connection cannot be opened. CarrierPost always makes one POST for each batch.
	Carrier string `key:"carrier"`
	// Receive has topic patterns. This node, acting as a site, fetches the messages with a matching topic from the
	// relays in Destination.To.
	Receive []string `key:"receive"`
}

// A Rate is a number of messages per second.
type Rate float64

// A Budget is a limit on a link's network traffic in each calendar day or month, such as "200MiB/day".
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
	// Concurrency is the largest number of requests that may be in progress at one time. Default 32.
	Concurrency int `key:"concurrency"`
	// DeadOn are the HTTP statuses that make a message a dead letter. The default is 400, 413, 415 and 422. A status
	// that is listed in SuccessOn is removed from this default.
	DeadOn []int `key:"dead_on"`
	// SuccessOn are the statuses, besides 2xx, that count as delivered.
	SuccessOn []int `key:"success_on"`
	// OnDead says what happens to later messages with the same key as a dead letter. With HoldKey, the default, they
	// wait. With Continue, they are sent.
	OnDead string `key:"on_dead"`
	// Allow lists the HTTP methods and paths that a producer may choose for a message's webhook call, with the headers
	// Relay-Method and Relay-Path. Each rule is "METHOD /path".
	Allow []string `key:"allow"`
	// Headers are HTTP headers that are added to every request to the webhook.
	Headers map[string]string `key:"headers,secret"`
	// SigningSecrets are the secrets for signatures in the Standard Webhooks format. Every request carries one
	// signature for each secret.
	SigningSecrets []string `key:"signing_secrets,secret"`
	// ProviderSecrets are the secrets with which a message from an inbound webhook is signed again for each call. By
	// default they are the secrets of this node's inbound webhooks.
	ProviderSecrets []string `key:"provider_secrets,secret"`
	// Batch, if set, puts many messages in each call.
	Batch *Batch `key:"batch"`
	// OAuth2, if set, has the credentials with which the node gets an access token for its requests.
	OAuth2 *OAuth2 `key:"oauth2"`
	// ReplyTopic, if set, is a topic for the webhook's answers. The final answer to each message becomes a new message
	// on this topic. A folder takes this key too, and announces each finished file.
	ReplyTopic string `key:"reply_topic"`
}

// Peer is one of the relays that a link can send to, parsed from a URL in Destination.To. If one peer fails, the link
// tries another.
type Peer struct {
	// URL is the peer's address, without the token before the host, the fragment or a trailing slash.
	URL   string
	Token string
	// Pin is the SHA-256 of the peer's public key, or nil.
	Pin []byte
	// Unmetered is set if Link.Unmetered lists the peer.
	Unmetered bool
}

// takes reports whether a destination takes a topic.
func (d *Destination) takes(topic string) bool {
	return envelope.MatchAny(d.Topics, topic)
}
