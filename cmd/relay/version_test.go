package main

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
)

// "relay version" must print a number even if the binary records no commit and no module version. That is so for a test
// binary, and for the result of "go run".
func TestVersionPrintsANumber(t *testing.T) {
	t.Parallel()
	assert.Regexp(t, `^relay \d+\.\d+\.\d+[ +]`, shell{t: t}.ok("version"))
}

func TestVersionAddsTheCommitThatTheBuildKnows(t *testing.T) {
	t.Parallel()
	const hash = "1a2b3c4d5e6f708192a3b4c5d6e7f8091a2b3c4d"
	const pseudo = "v0.0.0-20270131093000-1a2b3c4d5e6f"
	for name, build := range map[string]struct{ module, revision, modified, linked, suffix string }{
		"no build info":        {},
		"go run":               {module: "(devel)"},
		"go build in a clone":  {module: pseudo, revision: hash, modified: "false", suffix: "+1a2b3c4"},
		"an edited clone":      {module: pseudo + "+dirty", revision: hash, modified: "true", suffix: "+1a2b3c4.dirty"},
		"go install, no tag":   {module: pseudo, suffix: "+1a2b3c4"},
		"a commit after a tag": {module: "v0.2.1-0.20270131093000-1a2b3c4d5e6f", suffix: "+1a2b3c4"},
		"go install of a tag":  {module: "v0.3.0"},
		"make":                 {module: "(devel)", linked: "9f8e7d6", suffix: "+9f8e7d6"},
	} {
		info := &debug.BuildInfo{
			Main: debug.Module{Version: build.module},
			Settings: []debug.BuildSetting{
				{Key: "vcs.revision", Value: build.revision},
				{Key: "vcs.modified", Value: build.modified},
			},
		}
		assert.Equal(t, version+build.suffix, versionOf(info, build.linked), name)
	}
}
