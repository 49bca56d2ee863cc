package place

import (
	"crypto/sha256"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/base/vfs"
)

func contentOf(text string) Content {
	sum := sha256.Sum256([]byte(text))
	return Content{Size: int64(len(text)), SHA256: func() ([]byte, error) { return sum[:], nil }}
}

func TestAnotherFileOfTheSameNameIsKept(t *testing.T) {
	f, err := Open(vfs.OS{}, filepath.Join(t.TempDir(), "new"))
	require.NoError(t, err)
	for _, c := range []struct {
		text, want       string
		replace, present bool
	}{
		{text: "one", want: "a/b.jpg"},
		{text: "one", want: "a/b.jpg", present: true},
		{text: "test", want: "a/b.9f86d081.jpg"},
		{text: "test", want: "a/b.9f86d081.jpg", present: true},
		{text: "three", want: "a/b.jpg", replace: true},
	} {
		chosen, present, err := f.Choose(t.Context(), "a/b.jpg", contentOf(c.text), c.replace)
		require.NoError(t, err)
		assert.Equal(t, c.want, chosen)
		assert.Equal(t, c.present, present)
		require.NoError(t, os.WriteFile(f.Path(chosen), []byte(c.text), 0o600))
	}
	assert.Len(t, withTag(strings.Repeat("x", 251)+".jpg", "9f86d081"), maxElement)
}

func TestNoLinkIsFollowed(t *testing.T) {
	f, err := Open(vfs.OS{}, t.TempDir())
	require.NoError(t, err)
	require.NoError(t, os.Symlink(t.TempDir(), f.Path("out")))
	_, _, err = f.Choose(t.Context(), "out/a", contentOf("x"), true)
	assert.ErrorIs(t, err, ErrBadName)
}

func TestNamesThatASystemForbidsAreRefused(t *testing.T) {
	for _, name := range []string{"../a", "/a", ".", strings.Repeat("x", 256)} {
		assert.ErrorIs(t, checkName(name, false), ErrBadName, name)
	}
	for _, name := range []string{"12:30.jpg", "what?", "a./b"} {
		assert.ErrorIs(t, checkName(name, true), ErrBadName, name)
	}
}
