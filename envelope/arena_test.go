package envelope

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnArenaKeepsEachBlockAsPackMakesIt(t *testing.T) {
	var arena Arena
	defer arena.Free()
	var want, got []Block
	for i, size := range []int{10, TightBytes, 10, 40 << 10, 40 << 10, 10, 2 * BlockBytes} {
		messages := []Envelope{{ID: "m", Data: make([]byte, size)}}
		_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(messages[0].Data)
		plain, _ := Pack(messages)
		kept, _ := arena.Pack(messages)
		want = append(want, plain)
		got = append(got, kept)
		assert.Equal(t, i > 0, arena.slab != nil, "a small block takes no slab")
	}
	assert.Equal(t, want, got)
}
