package inbound

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/relay/relay/internal/sink/webhook"
)

// A provider describes how one service, such as GitHub, signs its webhook requests and gives them ids. All providers
// use HMAC-SHA256.
type provider struct {
	keys  func(secret string) ([][]byte, error)
	claim func(http.Header) (claim, error)
	id    func(header http.Header, body []byte) string
}

// A claim is the signature data from a request's headers, before it is verified. It has nothing to do with dedupe's
// claims.
type claim struct {
	prefix     string   // the signed data is this text followed by the body
	signatures [][]byte // the request is accepted if at least one of these signatures is right
	signedAt   time.Time
}

var providers = map[string]provider{
	"github":  {plainKey, githubClaim, idIn("X-GitHub-Delivery")},
	"shopify": {plainKey, shopifyClaim, idIn("X-Shopify-Webhook-Id", "Shopify-Webhook-Id")},
	// Stripe's secrets begin with whsec_ like those of Standard Webhooks, but are used
	// as they are, not decoded.
	"stripe":            {plainKey, stripeClaim, stripeID},
	"standard-webhooks": {webhook.SigningKeys, standardClaim, idIn("Webhook-Id", "Svix-Id")},
	None:                {tokenDigest, nil, idIn()},
}

func plainKey(secret string) ([][]byte, error) { return [][]byte{[]byte(secret)}, nil }

func tokenDigest(secret string) ([][]byte, error) {
	digest := sha256.Sum256([]byte(secret))
	return [][]byte{digest[:]}, nil
}

func idIn(names ...string) func(http.Header, []byte) string {
	return func(header http.Header, _ []byte) (id string) {
		for _, name := range names {
			id = cmp.Or(id, header.Get(name))
		}
		return id
	}
}

// stripeID returns the event's id from the body, because Stripe sends it in no header.
func stripeID(_ http.Header, body []byte) string { return gjson.GetBytes(body, "id").Str }

func (c *claim) add(signature []byte, err error) {
	if err == nil && len(signature) > 0 {
		c.signatures = append(c.signatures, signature)
	}
}

// complete returns the signature data c if c has at least one signature. Otherwise it returns an error. The argument
// describes the expected header, for the error's text.
func (c *claim) complete(want string) (claim, error) {
	if len(c.signatures) == 0 {
		return claim{}, errors.New("the request is not signed: want " + want)
	}
	return *c, nil
}

// timed finishes the signature data c, for a provider whose signature also covers a timestamp in Unix seconds. It sets
// c.signedAt. It returns an error if c has no signature or the timestamp is malformed.
func (c *claim) timed(timestamp, want string) (claim, error) {
	seconds, err := strconv.ParseUint(timestamp, 10, 40)
	c.signedAt = time.Unix(int64(seconds), 0)
	if err != nil {
		c.signatures = nil
	}
	return c.complete(want)
}

func githubClaim(header http.Header) (c claim, _ error) {
	if digits, ok := strings.CutPrefix(header.Get("X-Hub-Signature-256"), "sha256="); ok {
		c.add(hex.DecodeString(digits))
	}
	return c.complete("X-Hub-Signature-256: sha256=HEX")
}

func shopifyClaim(header http.Header) (c claim, _ error) {
	encoded := cmp.Or(header.Get("X-Shopify-Hmac-Sha256"), header.Get("Shopify-Hmac-Sha256"))
	c.add(base64.StdEncoding.DecodeString(encoded))
	return c.complete("X-Shopify-Hmac-Sha256: BASE64")
}

func stripeClaim(header http.Header) (c claim, _ error) {
	var timestamp string
	for pair := range strings.SplitSeq(header.Get("Stripe-Signature"), ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); name {
		case "t":
			timestamp = value
		case "v1":
			c.add(hex.DecodeString(value))
		}
	}
	c.prefix = timestamp + "."
	return c.timed(timestamp, "Stripe-Signature: t=SECONDS,v1=HEX")
}

func standardClaim(header http.Header) (c claim, _ error) {
	family := "Webhook-"
	// Use the Svix- headers only if the request has no Webhook-Id header. The function idIn makes the same choice, so
	// the id that is signed is also the message's id.
	if header.Get("Webhook-Id") == "" {
		family = "Svix-"
	}
	id := header.Get(family + "Id")
	timestamp := header.Get(family + "Timestamp")
	for signature := range strings.FieldsSeq(header.Get(family + "Signature")) {
		if encoded, ok := strings.CutPrefix(signature, "v1,"); ok && id != "" {
			c.add(base64.StdEncoding.DecodeString(encoded))
		}
	}
	c.prefix = id + "." + timestamp + "."
	return c.timed(timestamp, "webhook-id, webhook-timestamp and webhook-signature: v1,BASE64, or the same under svix-")
}
