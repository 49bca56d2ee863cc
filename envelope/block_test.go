package envelope

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// repack packs envelopes into as many blocks as they need, and unpacks them again.
func repack(t require.TestingT, envelopes []Envelope) (out []Envelope, blocks []Block) {
	for len(envelopes) > 0 {
		b, n := Pack(envelopes)
		require.Equal(t, n, b.Count())
		require.True(t, n == 1 || b.Size() <= BlockBytes)
		var err error
		out, err = b.Unpack(out)
		require.NoError(t, err)
		envelopes = envelopes[n:]
		blocks = append(blocks, b)
	}
	for i := range out {
		out[i] = out[i].Clone()
	}
	return out, blocks
}

func TestBlocksGiveBackWhatWasPacked(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := rapid.SliceOfN(envelopes(), 1, 12).Draw(t, "envelopes")
		for i := range in {
			in[i].Replay = rapid.Bool().Draw(t, "replay")
			in[i].Conflict = rapid.Bool().Draw(t, "conflict")
			in[i].Data = bytes.Repeat(in[i].Data, rapid.SampledFrom([]int{1, 1, 1, 5000}).Draw(t, "repeats"))
		}
		out, _ := repack(t, in)
		require.Equal(t, in, out)
	})
}

func TestABlockHoldsABoundedCount(t *testing.T) {
	_, blocks := repack(t, slices.Repeat([]Envelope{sale()}, BlockCount+1))
	require.Len(t, blocks, 2)
	assert.Equal(t, BlockCount, blocks[0].Count())
}

func sampleBlocks() []Block {
	e := sale()
	e.ID = NewID()
	e.Key = "k"
	e.Headers = []Header{{"ce-type", "sale"}}
	e.Data = []byte(`{"total":12}`)
	plain, _ := Pack([]Envelope{e})
	compressed, _ := Pack(slices.Repeat([]Envelope{e}, 50))
	return []Block{plain, compressed}
}

func TestACutOrExtendedBlockIsMalformed(t *testing.T) {
	for _, b := range sampleBlocks() {
		for n := range b {
			_, err := b[:n].Unpack(nil)
			require.ErrorIs(t, err, ErrMalformed, "cut at %d", n)
		}
		_, err := append(b, 0).Unpack(nil)
		require.ErrorIs(t, err, ErrMalformed)
	}
}

// A small block must not be able to use much memory. With its default options, zstd would decompress one to as much as
// 64 GiB.
func TestABlockCannotExpandPastItsStatedSize(t *testing.T) {
	const bomb = 16 << 20
	b := Block{codecZstd, 1, 8}
	b = binary.AppendUvarint(b, 100)
	frame := compressor.EncodeAll(make([]byte, bomb), nil)

	unbounded, err := zstd.NewReader(nil)
	require.NoError(t, err)
	defer unbounded.Close()
	out, err := unbounded.DecodeAll(frame, make([]byte, 0, 108))
	require.NoError(t, err)
	require.Equal(t, bomb, len(out), "the trap is gone")

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err = append(b, frame...).Unpack(nil)
	runtime.ReadMemStats(&after)
	assert.ErrorIs(t, err, ErrMalformed)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(bomb/2))
}

func FuzzBlock(f *testing.F) {
	for _, b := range sampleBlocks() {
		f.Add([]byte(b))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		got, err := Block(b).Unpack(nil)
		if err != nil {
			require.ErrorIs(t, err, ErrMalformed)
			return
		}
		require.Len(t, got, Block(b).Count())
		for _, e := range got {
			if e.Validate() == nil {
				again, _ := repack(t, []Envelope{e})
				require.Equal(t, string(e.AppendJSON(nil)), string(again[0].AppendJSON(nil)))
			}
		}
	})
}

func TestSharingLeavesNoSmallBlockBehindAFullOne(t *testing.T) {
	for count := 100; count < 1000; count += 7 {
		envelopes := make([]Envelope, count)
		for i := range envelopes {
			envelopes[i] = Envelope{ID: NewID(), Data: make([]byte, 256)}
		}
		for len(envelopes) > 0 {
			block, n := Pack(Share(envelopes))
			require.GreaterOrEqual(t, block.Size(), TightBytes, "of %d messages", count)
			envelopes = envelopes[n:]
		}
	}
}

func TestALargePayloadIsCompressedUnlessItIsAllNoise(t *testing.T) {
	data := make([]byte, PartBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	noise, _ := Pack([]Envelope{{ID: "m", Data: data}})
	assert.EqualValues(t, codecPlain, noise[0])

	copy(data[PartBytes/2:], bytes.Repeat([]byte("some text. "), PartBytes/200))
	mixed, _ := Pack([]Envelope{{ID: "m", Data: data}})
	assert.Less(t, len(mixed), PartBytes*96/100)
}
