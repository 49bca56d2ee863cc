package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/envelope"
)

func TestSendAsCutsAFileThatAFolderJoins(t *testing.T) {
	t.Parallel()
	out := t.TempDir()
	settings := fmt.Sprintf("name: hq\nlimits: {batch_bytes: 1MiB}\ndestinations: [{sink: 'dir:%s'}]", out)
	d := startDaemon(t, "primary", "--config", writeFile(t, settings))
	for _, bytes := range []int{0, 5, envelope.PartBytes, 2 * envelope.PartBytes, 9*envelope.PartBytes + 1} {
		text := strings.Repeat("0123456789", bytes/10+1)[:bytes]
		d.ok("send", "t", "--file", writeFile(t, text), "--as", fmt.Sprint("file/", bytes))
		d.piping(text).ok("send", "t", "--as", fmt.Sprint("pipe/", bytes))
		d.ok("drain", "--delivered")
		for _, from := range []string{"file", "pipe"} {
			got, err := os.ReadFile(filepath.Join(out, "hq", from, fmt.Sprint(bytes)))
			require.NoError(t, err)
			assert.True(t, string(got) == text, "%d bytes from a %s", bytes, from)
		}
	}
	assert.Contains(t, d.fails(2, "send", "t", "x", "--as", "../x"), "relative path")
	assert.Contains(t, d.fails(2, "send", "t", "x", "--as", "x", "--key", "k"), "no key")
}
