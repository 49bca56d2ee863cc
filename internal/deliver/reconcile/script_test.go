package reconcile_test

import (
	"testing"

	"github.com/relay/relay/internal/testkit/scripttest"
)

func TestScripts(t *testing.T) { scripttest.Run(t, scripttest.BacklogCommands) }
