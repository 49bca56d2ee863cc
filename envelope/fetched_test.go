package envelope

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestFetchedMessagesReadBackAndNoPartOfThemDoes(t *testing.T) {
	var sent []Fetched
	for i, size := range []int{3, BlockBytes, 600} {
		e := Envelope{
			ID:     NewID(),
			Topic:  "t",
			Origin: "o",
			Time:   time.UnixMilli(int64(5 + i/2)).UTC(),
			Key:    "ab"[i%2:],
			Data:   make([]byte, size),
		}
		sent = append(sent, Fetched{&e, []byte(NewID()), i + 1})
	}
	keep := func(f Fetched) Fetched { return Fetched{new(*f.Envelope), f.Lease, f.Attempt} }
	b := AppendFetched(nil, len(sent), func(i int) Fetched { return sent[i] })
	got, err := ParseFetched(b, keep)
	require.NoError(t, err)
	require.Equal(t, sent, got)
	for end := range len(b) {
		_, err := ParseFetched(b[:end], keep)
		require.Error(t, err, end)
	}
}
