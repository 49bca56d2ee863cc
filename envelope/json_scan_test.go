package envelope

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const everyToken = ` {"a long enough name":[1,-0,0.5,-12.5e+3,1E9,true,false,null,{},[ ],"",` +
	`"é\"\\\/\b\f\n\r\t\u00aF"] ,` + "\t\r\n" + `"b" : {"c":"d"}} `

func agreesWithTheStandardLibrary(t *testing.T, text string) {
	if end := scanJSON(text, maxDepth); end != tooDeep {
		require.Equal(t, json.Valid([]byte(text)), end >= 0, "%q", text)
	}
}

func TestTheScannerJudgesEveryEditOfOneByteAsTheStandardLibraryDoes(t *testing.T) {
	require.True(t, validJSON(everyToken))
	for i := range len(everyToken) {
		agreesWithTheStandardLibrary(t, everyToken[:i])
		agreesWithTheStandardLibrary(t, everyToken[:i]+everyToken[i+1:])
		for c := range 256 {
			agreesWithTheStandardLibrary(t, everyToken[:i]+string([]byte{byte(c)})+everyToken[i+1:])
		}
	}
}

func TestTheScannerBoundsNesting(t *testing.T) {
	nested := strings.Repeat(`[{"a":`, 2) + `"[[["` + strings.Repeat("}]", 2)
	assert.Equal(t, len(nested), scanJSON(nested, 4))
	assert.Equal(t, tooDeep, scanJSON(nested, 3))
	assert.Equal(t, tooDeep, scanJSON(nested, 2))
}

func FuzzScanJSON(f *testing.F) {
	for _, seed := range []string{everyToken, "", "1", `"a"`, "-", "1.", "1e", "01", `{"a":1,}`, "[1,]", `"\u12"`} {
		f.Add(seed)
	}
	f.Fuzz(agreesWithTheStandardLibrary)
}
