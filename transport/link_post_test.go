package transport

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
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

// batchOf returns a batch of one message, whose payload has the given size and cannot be compressed.
func batchOf(size int) *envelope.Batch {
	e := envelope.Envelope{ID: "1", Topic: "a", Origin: "shop", Data: make([]byte, size)}
	_, _ = rand.Read(e.Data)
	block, _ := envelope.Pack([]envelope.Envelope{e})
	return &envelope.Batch{
		From: 10, To: envelope.Mark{Lane: 1, Position: 11, Hash: 3}, Acked: map[string]uint64{"hq": 10},
		Positions: envelope.Runs{{First: 10, End: 11}}, Node: 9,
		Blocks: []envelope.Block{block}, Sender: "shop", Backlog: 5, Heartbeat: time.Second,
	}
}

func seal(content []byte) []byte {
	return binary.LittleEndian.AppendUint32(content, checksum(0, content))
}

func TestFramesGiveBackWhatWasEncoded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number := rapid.Uint64()
		small := rapid.Uint64Range(1, 1000)
		name := rapid.StringMatching(`[a-z0-9-]{1,20}`)
		b := &envelope.Batch{
			From:      2000 + small.Draw(t, "from"),
			To:        envelope.Mark{Lane: small.Draw(t, "lane"), Hash: number.Draw(t, "hash")},
			Sender:    name.Draw(t, "sender"),
			Known:     rapid.Bool().Draw(t, "known"),
			Backlog:   number.Draw(t, "backlog"),
			Heartbeat: time.Duration(rapid.Uint32().Draw(t, "heartbeat")) * time.Millisecond,
			Node:      number.Draw(t, "node"),
			Freed:     small.Draw(t, "freed"),
			Current:   name.Draw(t, "current"),
			Gone:      rapid.SliceOfN(name, 1, 3).Draw(t, "gone"),
			Acked:     rapid.MapOfN(name, number, 1, 5).Draw(t, "acked"),
		}
		b.To.Position = b.From
		if rapid.Bool().Draw(t, "pipelined") {
			b.After = envelope.Mark{Lane: b.To.Lane, Position: small.Draw(t, "after"), Hash: number.Draw(t, "its hash")}
		}
		for _, gap := range rapid.SliceOf(rapid.Uint64Range(0, 200)).Draw(t, "gaps") {
			b.To.Position += gap%3*gap + 1
			b.Blocks = append(b.Blocks, batchOf(1).Blocks...)
			b.Positions = b.Positions.Add(b.To.Position-1, b.To.Position)
		}
		ack := envelope.Ack{
			Receiver: name.Draw(t, "receiver"),
			Previous: rapid.Make[envelope.Mark]().Draw(t, "previous"),
			Taken:    rapid.Bool().Draw(t, "taken"),
			Since:    number.Draw(t, "since"),
			Age:      time.Hour,
			Skew:     -time.Minute,
			Group:    number.Draw(t, "group"),
			Receipts: []envelope.Receipt{
				{
					Lane: 4,
					From: 5,
					Spans: []envelope.Span{
						{End: 6, State: envelope.Dead("refused")},
						{End: 900, State: envelope.Delivered},
					},
				},
			},
		}
		b.Queries = []envelope.Query{
			{Receiver: ack.Receiver, Lane: 4, Run: envelope.Run{First: 5, End: 900}, Digest: number.Draw(t, "digest")},
		}

		got, echo, err := decodeBatch([]byte(frameOf(b)))
		require.NoError(t, err)
		got.Skew = 0
		require.Equal(t, b, got)
		gotAck, err := decodeAck(encodeAck(echo, &ack), b, 7)
		require.NoError(t, err)
		require.Equal(t, ack, gotAck)
	})
}

func TestASenderOfFormatOneIsToldToUpgrade(t *testing.T) {
	const fields = "524c594201" + "07010a0b03" + "0105e807" + "0473686f70" + "010268710a" + "020102" + "aabbcc"
	request, _ := hex.DecodeString(fields)
	n := &fakeNode{}
	answer := post(NewHandler(n, Options{}), linkPath, string(seal(request)))
	requireProblem(t, answer, 400, "upgrade the relay that sends to it")
	assert.Empty(t, n.batches)
}

func TestTheChecksumIsCRC32C(t *testing.T) {
	assert.Equal(t, uint32(0xe3069283), checksum(0, []byte("12345"), []byte("6789")))
}

func TestAReceiptMustAnswerAQuery(t *testing.T) {
	b := batchOf(0)
	b.Queries = []envelope.Query{{Receiver: "hq", Lane: 1, Run: envelope.Run{First: 2, End: 8}}}
	answer := func(receiver string, lane, from uint64, spans ...envelope.Span) error {
		receipt := envelope.Receipt{Lane: lane, From: from, Spans: spans}
		ack := &envelope.Ack{Receiver: receiver, Receipts: []envelope.Receipt{receipt}}
		_, err := decodeAck(encodeAck(echoOf(b, 7), ack), b, 7)
		return err
	}
	all := envelope.Span{End: 8, State: envelope.Delivered}
	require.NoError(t, answer("hq", 1, 2, all))
	assert.ErrorIs(t, answer("standby", 1, 2, all), errForeignReceipt)
	assert.ErrorIs(t, answer("hq", 9, 2, all), errForeignReceipt)
	assert.ErrorIs(t, answer("hq", 1, 0, all), errForeignReceipt)
	assert.ErrorIs(t, answer("hq", 1, 2, envelope.Span{End: 9, State: envelope.Delivered}), errForeignReceipt)
	assert.ErrorIs(t, answer("hq", 1, 2), errBadFrame)
	assert.ErrorIs(t, answer("hq", 1, 2, all, envelope.Span{End: 4}), errBadFrame)
	assert.ErrorIs(t, answer("hq", 1, 2, envelope.Span{End: 8, State: envelope.Lost + 1}), errBadFrame)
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
	sent := batchOf(0)
	for i := range 5 {
		other := echoOf(sent, 7)
		*[]*uint64{&other.nonce, &other.from, &other.to.Lane, &other.to.Position, &other.to.Hash}[i]++
		_, err := decodeAck(encodeAck(other, &envelope.Ack{Receiver: "hq", Taken: true}), sent, 7)
		assert.ErrorContains(t, err, "another request")
	}
}

func TestBadFramesNeverReachTheNode(t *testing.T) {
	n := &fakeNode{}
	h := NewHandler(n, Options{LinkMessageBytes: 100_000})
	good := frameOf(batchOf(10))
	requireProblem(t, post(h, linkPath, "{}"), 400, "not in the link's format")
	requireProblem(t, post(h, linkPath, good[:4]+"\x03"+good[5:]), 400, "link format 3")
	miscounted := batchOf(10)
	miscounted.To.Position = 12
	miscounted.Positions[0].End = 12
	requireProblem(t, post(h, linkPath, frameOf(miscounted)), 400, "malformed")
	requireProblem(t, post(h, linkPath, good[:len(good)-1]), 400, "checksum")
	requireProblem(t, post(h, linkPath, frameOf(&envelope.Batch{Sender: "a\nb"})), 400, "malformed")
	requireProblem(t, post(h, linkPath, frameOf(&envelope.Batch{Blocks: []envelope.Block{{9}}})), 400, "block 1")
	requireProblem(t, post(h, linkPath, frameOf(batchOf(200_000))), 413, "a message on the link")
	full, _ := envelope.Pack([]envelope.Envelope{{Data: make([]byte, envelope.BlockBytes)}})
	huge := &envelope.Batch{Blocks: slices.Repeat([]envelope.Block{full}, 8192)}
	requireProblem(t, post(h, linkPath, frameOf(huge)), 413, "decompressed")
	assert.Empty(t, n.batches)
}

// FuzzLink feeds random bodies to the decoders of the link's POSTs. It adds a correct checksum to each, or nearly all
// would be refused before they are decoded.
func FuzzLink(f *testing.F) {
	sent := batchOf(10)
	sent.Queries = []envelope.Query{{Receiver: "hq", Lane: 1, Run: envelope.Run{First: 2, End: 800}}}
	ack := envelope.Ack{
		Receiver: "hq",
		Receipts: []envelope.Receipt{
			{
				Lane:  1,
				From:  2,
				Spans: []envelope.Span{{End: 5, State: envelope.Delivered}, {End: 9, State: envelope.Lost}},
			},
		},
	}
	for _, frame := range []string{frameOf(sent), string(encodeAck(echoOf(sent, 7), &ack))} {
		f.Add([]byte(frame[:len(frame)-4]))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		frame := seal(slices.Clone(content))
		if b, _, err := decodeBatch(frame); err == nil {
			again, _, err := decodeBatch([]byte(frameOf(b)))
			require.NoError(t, err)
			again.Skew = b.Skew
			require.Equal(t, b, again)
		}
		if ack, err := decodeAck(frame, sent, 7); err == nil {
			for _, receipt := range ack.Receipts {
				for run := range receipt.All {
					asked := 2 <= run.First && run.First < run.End && run.End <= 800
					require.True(t, asked, "it speaks of %v, which was not asked for", run)
				}
			}
			again, err := decodeAck(encodeAck(echoOf(sent, 7), &ack), sent, 7)
			require.NoError(t, err)
			require.Equal(t, ack, again)
		}
	})
}
