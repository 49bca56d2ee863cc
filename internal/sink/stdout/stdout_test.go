package stdout

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
)

// A choking is a writer whose first write fails after only part of the bytes were written.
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
	w := New(&out)
	b := &envelope.Batch{To: envelope.Mark{Lane: 7, Position: 2}}
	for _, id := range []string{"0", "1"} {
		b.Records = append(b.Records, envelope.Record{Envelope: envelope.Envelope{ID: id, Topic: "t", Origin: "o"}})
	}

	ack, err := w.Send(t.Context(), &envelope.Batch{})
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
