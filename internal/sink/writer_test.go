package sink

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A choking writer takes only the start of its first write.
type choking struct{ strings.Builder }

func (c *choking) Write(b []byte) (int, error) {
	if c.Len() == 0 {
		n, _ := c.Builder.Write(b[:5])
		return n, io.ErrShortWrite
	}
	return c.Builder.Write(b)
}

func TestWriterRepeatsAFailedBatchOnLinesOfItsOwn(t *testing.T) {
	var out choking
	w := NewWriter(&out)
	b := fileBatch(0, 2)
	ack, err := w.Send(t.Context(), fileBatch(0, 0))
	require.NoError(t, err)
	assert.Zero(t, ack)
	ack, err = w.Send(t.Context(), b)
	require.ErrorIs(t, err, io.ErrShortWrite)
	assert.False(t, ack.Taken)
	ack, err = w.Send(t.Context(), b)
	require.NoError(t, err)
	assert.True(t, ack.Taken)
	want := []string{`{"id"`, string(b.Records[0].AppendJSON(nil)), string(b.Records[1].AppendJSON(nil)), ""}
	assert.Equal(t, want, strings.Split(out.String(), "\n"))
}
