package envelope

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPartSurvivesItsMetadata(t *testing.T) {
	for id, part := range map[string]Part{
		"":    {File: "a/b.jpg"},
		"t.3": {File: "a", Transfer: "t", Offset: 3, Size: 10},
		"t.0": {File: "a", Transfer: "t"},
		"t":   {File: "a", Transfer: "t", Offset: 7, Size: 10, SHA256: bytes.Repeat([]byte{1}, 32)},
	} {
		e := Envelope{ID: "m", Headers: part.Headers(), Data: []byte("abc")}
		require.NoError(t, CheckHeaders(e.Headers))
		got, err := e.Part()
		require.NoError(t, err)
		assert.Equal(t, part, got)
		assert.Equal(t, id, part.ID())
		assert.True(t, InTransfer(id, part.Transfer))
	}
	assert.False(t, InTransfer("t.x", "t"))
	assert.False(t, InTransfer("t2", "t"))

	plain, err := (&Envelope{ID: "m"}).Part()
	require.NoError(t, err)
	assert.Equal(t, Part{File: "m"}, plain)
}

func TestWrongMetadataOfAPartIsNamed(t *testing.T) {
	for want, headers := range map[string][]Header{
		"needs the metadata":    {{headerOffset, "0"}},
		"not a number of bytes": {{headerFile, "a"}, {headerTransfer, "t"}, {headerOffset, "-1"}},
		"not 64 hex digits":     {{headerFile, "a"}, {headerTransfer, "t"}, {headerOffset, "0"}, {headerSHA256, "ab"}},
		"ends at byte 3":        {{headerFile, "a"}, {headerTransfer, "t"}, {headerOffset, "0"}, {headerSize, "2"}},
	} {
		_, err := (&Envelope{Headers: headers, Data: []byte("abc")}).Part()
		assert.ErrorContains(t, err, want)
	}
}

func TestAFileNameCannotLeadOutOfAFolder(t *testing.T) {
	for _, name := range []string{"/etc/passwd", "../a", "a/../../b", "a//b", "a/", ".", `a\b`, "a\nb"} {
		assert.Error(t, CheckFileName(name), name)
	}
	assert.NoError(t, CheckFileName("2027/café ..1.jpg"))
}
