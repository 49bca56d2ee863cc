package deduper

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
)

func TestAPreviewServesItsOwnBlockOnceAndNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := New(nil, "group", nil, nil)
		data := make([]byte, envelope.TightBytes)
		envelopes := []envelope.Envelope{{ID: "a", Topic: "t", Data: data}, {ID: "b", Topic: "t", Replay: true}}
		block, _ := envelope.Pack(envelopes)
		other, _ := envelope.Pack(envelopes[:1])

		d.Preview(block, envelopes)
		assert.Nil(t, d.previews.take(other))
		assert.Equal(t, []dedupe.Claim{dedupe.NewClaim("group", &envelopes[0], 0, 0), {}}, d.previews.take(block))
		assert.Nil(t, d.previews.take(block))

		d.Preview(block, envelopes)
		time.Sleep(previewLife)
		d.Expire()
		assert.Nil(t, d.previews.take(block))
	})
}
