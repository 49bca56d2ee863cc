package notekey

import (
	"go/ast"
	"go/parser"
	"go/token"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// keys returns every key by the name of its constant. It reads the source, so that no new key is left out.
func keys(t *testing.T) map[string]string {
	file, err := parser.ParseFile(token.NewFileSet(), "notekey.go", nil, 0)
	require.NoError(t, err)
	found := map[string]string{}
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.ValueSpec); ok {
			literal, ok := spec.Values[0].(*ast.BasicLit)
			require.True(t, ok, "%s is not a plain string", spec.Names[0])
			found[spec.Names[0].Name], err = strconv.Unquote(literal.Value)
			require.NoError(t, err)
		}
	}
	require.Equal(t, Cursor, found["Cursor"])
	return found
}

// No key may begin with another key. The code that owns a key prefix reads and deletes every note under that prefix, so
// it would mistake the other key's notes for its own.
func TestNoKeyEqualsAnotherOrLiesUnderAnothersPrefix(t *testing.T) {
	all := keys(t)
	for name, key := range all {
		for otherName, other := range all {
			under := strings.HasSuffix(other, "/") && strings.HasPrefix(key, other)
			assert.False(t, name != otherName && (key == other || under), "%s collides with %s", name, otherName)
		}
	}
}

// The migration of old data directories converts and deletes the notes under these keys at every start, so no current
// key may clash with them.
func TestNoKeyIsOneThatAnOlderFormatUsed(t *testing.T) {
	for name, key := range keys(t) {
		for _, old := range []string{"progress/", "parked/ledger", "queue/", "alias/"} {
			assert.False(t, strings.HasPrefix(key, old), "%s is under %q", name, old)
		}
	}
}
