package config

import (
	"slices"

	"github.com/relay/relay/internal/sink/webhook"
)

// Batch makes a webhook send many messages in each call.
type Batch struct {
	Max    int    `key:"max"`    // the most messages in a call; the default is 1,000
	Bytes  Size   `key:"bytes"`  // the largest body; the default is 1 MiB
	Format string `key:"format"` // webhook.Lines, which is the default, webhook.Array or webhook.Payloads
}

const (
	mostBatchCount = 100_000
	mostBatchBytes = 64 * MiB
)

func (l *loader) checkBatch(path string, d *Destination) {
	b := d.Batch
	if b == nil {
		return
	}
	if !l.given(path + ".batch.max") {
		b.Max = 1000
	}
	if !l.given(path + ".batch.bytes") {
		b.Bytes = MiB
	}
	if !l.given(path + ".batch.format") {
		b.Format = webhook.Lines
	}
	l.require(b.Max >= 1 && b.Max <= mostBatchCount, path+".batch.max", "must be from 1 to %d", mostBatchCount)
	l.require(b.Bytes >= 1 && b.Bytes <= mostBatchBytes, path+".batch.bytes", "must be from 1 byte to 64MiB")
	l.require(slices.Contains([]string{webhook.Lines, webhook.Array, webhook.Payloads}, b.Format), path+".batch.format",
		"want %s, %s or %s", webhook.Lines, webhook.Array, webhook.Payloads)

	refuse := func(given bool, key, why string) {
		l.require(!given, join(path, key), "does not go with batch, because %s", why)
	}
	refuse(d.ReplyTopic != "", "reply_topic", "one answer is for many messages")
	refuse(len(d.Allow) > 0, "allow", "the messages of a call share one method, path and set of headers")
	refuse(len(d.ProviderSecrets) > 0, "provider_secrets", "a provider's signature is for one message")
	refuse(l.given(path+".concurrency") && d.Concurrency > 1, "concurrency", "one call goes at a time")
	refuse(l.given(path+".on_dead") && d.OnDead == HoldKey, "on_dead", "a dead letter holds back no other message")
}
