package transport

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/relay/relay/envelope"
)

func frameOf(b *envelope.Batch) string { return string(bytes.Join(encodeBatch(b, 7), nil)) }

// batchOf returns a batch of one message that does not compress.
func batchOf(size int) *envelope.Batch {
	e := envelope.Envelope{ID: "1", Topic: "a", Origin: "shop", Data: make([]byte, size)}
	_, _ = rand.Read(e.Data)
	block, _ := envelope.Pack([]envelope.Envelope{e})
	return &envelope.Batch{
		From: 10, To: envelope.Mark{Lane: 1, Position: 11, Hash: 3}, Acked: map[string]uint64{"hq": 10},
		Blocks: []envelope.Block{block}, Sender: "shop", Forwarder: true, Backlog: 5, Heartbeat: time.Second,
	}
}

func TestFramesGiveBackWhatWasEncoded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number, name, mark := rapid.Uint64(), rapid.StringMatching(`[a-z0-9-]{0,20}`), rapid.Make[envelope.Mark]()
		b := &envelope.Batch{
			From: number.Draw(t, "from"), To: mark.Draw(t, "to"), Sender: name.Draw(t, "sender"), Forwarder: rapid.Bool().Draw(t, "forwarder"),
			Backlog: number.Draw(t, "backlog"), Heartbeat: time.Duration(rapid.Uint32().Draw(t, "heartbeat")) * time.Millisecond,
		}
		if acked := rapid.MapOf(name, number).Draw(t, "acked"); len(acked) > 0 {
			b.Acked = acked
		}
		for _, block := range rapid.SliceOf(rapid.SliceOf(rapid.Byte())).Draw(t, "blocks") {
			b.Blocks = append(b.Blocks, block)
		}
		got, nonce, err := decodeBatch([]byte(frameOf(b)))
		require.NoError(t, err)
		require.Equal(t, b, got)

		ack := envelope.Ack{Receiver: name.Draw(t, "receiver"), Previous: mark.Draw(t, "previous"), Taken: rapid.Bool().Draw(t, "taken")}
		gotAck, err := decodeAck(encodeAck(echoOf(got, nonce), ack), echoOf(b, 7))
		require.NoError(t, err)
		require.Equal(t, ack, gotAck)
	})
}

func TestFormatOneDoesNotChange(t *testing.T) {
	b := batchOf(0)
	b.Blocks = []envelope.Block{{0xaa}, {0xbb, 0xcc}}
	unsealed := func(frame []byte) string { return hex.EncodeToString(frame[:len(frame)-4]) }
	assert.Equal(t, "524c594201"+"07010a0b03"+"0105e807"+"0473686f70"+"010268710a"+"020102"+"aabbcc", unsealed([]byte(frameOf(b))))
	ack := envelope.Ack{Receiver: "hq", Previous: envelope.Mark{Lane: 1, Position: 10, Hash: 2}, Taken: true}
	assert.Equal(t, "524c594101"+"07010a0b03"+"01010a02"+"026871", unsealed(encodeAck(echoOf(b, 7), ack)))
	assert.Equal(t, []byte{0x83, 0x92, 0x06, 0xe3}, checksum([]byte("12345"), []byte("6789")))
}

func TestAnyCutOrFlippedBitIsNoticed(t *testing.T) {
	frame := []byte(frameOf(batchOf(20)))
	for i := range frame {
		_, _, err := decodeBatch(frame[:i])
		require.Error(t, err)
		for bit := range 8 {
			damaged := slices.Clone(frame)
			damaged[i] ^= 1 << bit
			_, _, err := decodeBatch(damaged)
			require.Error(t, err)
		}
	}
}

func TestOnlyTheAcknowledgementOfThisRequestCounts(t *testing.T) {
	sent := echo{1, 2, envelope.Mark{Lane: 3, Position: 4, Hash: 5}}
	for i := range 5 {
		other := sent
		*[]*uint64{&other.nonce, &other.from, &other.to.Lane, &other.to.Position, &other.to.Hash}[i]++
		_, err := decodeAck(encodeAck(other, envelope.Ack{Taken: true}), sent)
		assert.ErrorContains(t, err, "another request")
	}
}

func TestBadFramesNeverReachTheNode(t *testing.T) {
	n := &fakeNode{}
	h := NewHandler(n, Options{LinkMessageBytes: 100_000})
	good := frameOf(batchOf(10))
	requireProblem(t, post(h, linkPath, "{}"), 400, "not in the link's format")
	requireProblem(t, post(h, linkPath, good[:4]+"\x02"+good[5:]), 400, "link format 2")
	requireProblem(t, post(h, linkPath, good[:len(good)-1]), 400, "checksum")
	requireProblem(t, post(h, linkPath, frameOf(&envelope.Batch{Sender: "a\nb"})), 400, "malformed")
	requireProblem(t, post(h, linkPath, frameOf(&envelope.Batch{Blocks: []envelope.Block{{9}}})), 400, "block 1")
	requireProblem(t, post(h, linkPath, frameOf(batchOf(200_000))), 413, "a message on the link")
	full, _ := envelope.Pack([]envelope.Envelope{{Data: make([]byte, envelope.BlockBytes)}})
	requireProblem(t, post(h, linkPath, frameOf(&envelope.Batch{Blocks: slices.Repeat([]envelope.Block{full}, 8192)})), 413, "decompressed")
	assert.Empty(t, n.batches)
}

// FuzzLink seals its input, since the checksum would otherwise hide the rest of the decoder.
func FuzzLink(f *testing.F) {
	for _, frame := range []string{frameOf(batchOf(10)), string(encodeAck(echo{}, envelope.Ack{Receiver: "hq"}))} {
		f.Add([]byte(frame[:len(frame)-4]))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		frame := slices.Concat(content, checksum(content))
		if b, _, err := decodeBatch(frame); err == nil {
			again, _, err := decodeBatch([]byte(frameOf(b)))
			require.NoError(t, err)
			require.Equal(t, b, again)
		}
		if ack, err := decodeAck(frame, echo{}); err == nil {
			again, err := decodeAck(encodeAck(echo{}, ack), echo{})
			require.NoError(t, err)
			require.Equal(t, ack, again)
		}
	})
}
