package wire_test

import (
	"encoding/binary"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/base/wire"
)

func TestFieldsReadBackAndAnyCutIsNoticed(t *testing.T) {
	whole := wire.Bytes(wire.Bytes(wire.Uints(nil, 0, math.MaxUint64), "text"), []byte{0, 1})
	for n := range len(whole) + 1 {
		r := wire.Reader{Rest: whole[:n]}
		fields := []any{r.Uint(), r.Uint(), r.Text(), r.Bytes()}
		assert.False(t, r.More())
		assert.Equal(t, n < len(whole), r.Bad)
		if !r.Bad {
			assert.Equal(t, []any{uint64(0), uint64(math.MaxUint64), "text", []byte{0, 1}}, fields)
		}
	}
}

func TestAnAbsurdLengthIsBad(t *testing.T) {
	r := wire.Reader{Rest: wire.Uints(nil, math.MaxUint64, 1)}
	assert.Nil(t, r.Bytes())
	assert.True(t, r.Bad)
	assert.Zero(t, r.Uint())
}

func TestSignedBoundedAndFixedFields(t *testing.T) {
	whole := wire.Bytes(append(wire.Uints(binary.AppendVarint(nil, math.MinInt64), 7), "ab"...), "text")
	r := wire.Reader{Rest: whole}
	want := []any{int64(math.MinInt64), uint64(7), []byte("ab"), "text"}
	assert.Equal(t, want, []any{r.Int(), r.UpTo(7), r.Take(2), r.View()})
	assert.True(t, r.Done())

	r = wire.Reader{Rest: wire.Uints(nil, 8)}
	assert.Zero(t, r.UpTo(7))
	assert.False(t, r.Done())
}
