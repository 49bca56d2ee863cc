package provider

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// GitHub is the name of a provider whose events can be larger than other messages. GitHubBytes is its largest event.
const (
	GitHub      = "github"
	GitHubBytes = 25 << 20
)

var known = map[string]*Provider{
	GitHub: {
		Keys:  plainKey,
		ID:    githubID,
		Event: inHeader("X-GitHub-Event"),
		hash:  sha256.New,
		want:  "X-Hub-Signature-256: sha256=HEX",
		read:  readHeader("X-Hub-Signature-256", "sha256=", hex.DecodeString),
	},
	"shopify": {
		Keys:  plainKey,
		ID:    inHeader("X-Shopify-Webhook-Id", "Shopify-Webhook-Id"),
		Event: inHeader("X-Shopify-Topic", "Shopify-Topic"),
		hash:  sha256.New,
		want:  "X-Shopify-Hmac-Sha256: BASE64",
		read:  readShopify,
	},
	"stripe": {
		// Stripe's secrets begin with whsec_ like those of Standard Webhooks, but are not decoded.
		Keys:   plainKey,
		ID:     inBody("id"),
		Event:  inBody("type"),
		hash:   sha256.New,
		want:   "Stripe-Signature: t=SECONDS,v1=HEX",
		read:   readStripe,
		prefix: func(_ http.Header, timestamp string) string { return timestamp + "." },
		write:  writeStripe,
	},
	"slack": {
		Keys:   plainKey,
		ID:     inBody("event_id"),
		Event:  slackEvent,
		Answer: answerSlack,
		hash:   sha256.New,
		want:   "X-Slack-Request-Timestamp and X-Slack-Signature: v0=HEX",
		read:   readSlack,
		prefix: func(_ http.Header, timestamp string) string { return "v0:" + timestamp + ":" },
		write:  writeSlack,
	},
	"standard-webhooks": {
		Keys:  StandardKeys,
		ID:    func(header http.Header, _ []byte) string { return standardID(header) },
		Event: inBody("type"),
		hash:  sha256.New,
		want:  "webhook-id, webhook-timestamp and webhook-signature: v1,BASE64, or the same under svix-",
		read:  readStandard,
		prefix: func(header http.Header, timestamp string) string {
			return standardPrefix(standardID(header), timestamp)
		},
		write: writeStandard,
	},
}

// Named returns the provider that has a name, or nil.
func Named(name string) *Provider { return known[name] }

// Names returns every name that Named knows.
func Names() []string { return slices.Sorted(maps.Keys(known)) }

func plainKey(secret string) ([][]byte, error) { return [][]byte{[]byte(secret)}, nil }

// inHeader returns a function that gives the first of the named headers that a request has.
func inHeader(names ...string) func(http.Header, []byte) string {
	return func(header http.Header, _ []byte) (value string) {
		for _, name := range names {
			value = cmp.Or(value, header.Get(name))
		}
		return value
	}
}

// inBody returns a function that gives the first of the named fields that is a string in a request's JSON body.
func inBody(paths ...string) func(http.Header, []byte) string {
	return func(_ http.Header, body []byte) string {
		for _, path := range paths {
			if value := gjson.GetBytes(body, path).Str; value != "" {
				return value
			}
		}
		return ""
	}
}

// readHeader returns a function that reads a signature from one header, after a prefix.
func readHeader(name, prefix string, decode func(string) ([]byte, error)) func(http.Header) signed {
	return func(header http.Header) (s signed) {
		if encoded, ok := strings.CutPrefix(header.Get(name), prefix); ok {
			s.add(decode(encoded))
		}
		return s
	}
}

// githubID includes the hook's id, because GitHub sends one event to several hooks under one delivery id.
func githubID(header http.Header, _ []byte) string {
	delivery := header.Get("X-GitHub-Delivery")
	if hook := header.Get("X-GitHub-Hook-ID"); delivery != "" && hook != "" {
		return delivery + "." + hook
	}
	return delivery
}

func readShopify(header http.Header) (s signed) {
	encoded := cmp.Or(header.Get("X-Shopify-Hmac-Sha256"), header.Get("Shopify-Hmac-Sha256"))
	s.add(base64.StdEncoding.DecodeString(encoded))
	return s
}

func readStripe(header http.Header) (s signed) {
	for pair := range strings.SplitSeq(header.Get("Stripe-Signature"), ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); name {
		case "t":
			s.timestamp = value
		case "v1":
			s.add(hex.DecodeString(value))
		}
	}
	return s
}

func writeStripe(header http.Header, timestamp string, signatures [][]byte) {
	value := "t=" + timestamp
	for _, signature := range signatures {
		value += fmt.Sprintf(",v1=%x", signature)
	}
	header.Set("Stripe-Signature", value)
}

func readSlack(header http.Header) signed {
	s := readHeader("X-Slack-Signature", "v0=", hex.DecodeString)(header)
	s.timestamp = header.Get("X-Slack-Request-Timestamp")
	return s
}

func writeSlack(header http.Header, timestamp string, signatures [][]byte) {
	header.Set("X-Slack-Request-Timestamp", timestamp)
	header.Set("X-Slack-Signature", fmt.Sprintf("v0=%x", signatures[0]))
}

// slackEvent returns the type of an event or an interaction, or "command" for a slash command. Events are JSON, and the
// other two are forms.
func slackEvent(header http.Header, body []byte) string {
	if gjson.ValidBytes(body) {
		return inBody("event.type", "type")(header, body)
	}
	form, _ := url.ParseQuery(string(body)) // After an error, form has the fields that are well formed.
	if form.Has("command") {
		return "command"
	}
	return gjson.Get(form.Get("payload"), "type").Str
}

// answerSlack answers Slack's check of the address with its challenge. Any other answer is empty, because Slack would
// show the answer to the user who gave a command.
func answerSlack(body []byte) (answer []byte, isCheck bool) {
	if !gjson.ValidBytes(body) || gjson.GetBytes(body, "type").Str != "url_verification" {
		return nil, false
	}
	return []byte(gjson.GetBytes(body, "challenge").Str), true
}
