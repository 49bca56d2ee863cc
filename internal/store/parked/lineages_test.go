package parked

import (
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/relay/relay/internal/store/routing"
	"github.com/relay/relay/internal/testkit/memfs"
)

func TestLineagesFindAMessageThatACommitMovesToAnEmptyList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.add(message("m", "", Retrying, 0))
		var reading sync.WaitGroup
		read := sync.OnceFunc(func() {
			reading.Go(func() {
				found, err := r.Lineages(t.Context(), routing.Nowhere, nil, 10)
				assert.NoError(t, err)
				assert.Len(t, found, 1)
			})
			// Wait until the search of the parked messages is blocked by the unfinished commit.
			synctest.Wait()
		})
		r.fs.SetHook(func(c memfs.Call) error {
			if c.Op == memfs.OpSync {
				read()
			}
			return nil
		})
		r.apply(Change{Update: []Message{{Ref: 1, State: Delayed}}})
		reading.Wait()
	})
}
