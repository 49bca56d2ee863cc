package node_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

func TestStatusCountsDownToNoAttemptWhileSendWhenIsFalse(t *testing.T) {
	cases := map[string]int{"a message's own timer": 500, "the destination's": 503}
	eachInVirtualTime(t, cases, func(t *testing.T, status int) {
		r := start(t, webhook, newApp(t, always(status)).URL, patient+", "+gated)
		r.touch("open")
		r.send(line("m"))
		r.awaitFirst("a countdown", func(d api.Destination) bool { return d.NextAttemptAt != nil })
		require.NoError(t, os.Remove(r.path("open")))
		assert.Nil(t, r.awaitState("waiting").NextAttemptAt)
		r.touch("open")
		r.awaitFirst("a countdown or a delivery", func(d api.Destination) bool { return d.NextAttemptAt != nil })
	})
}

func TestEachWarningOfLossStandsUntilAReplay(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		const twoLinks = quick + `storage: {max_bytes: 1MiB}
destinations: [{name: north, to: %q}, {name: south, to: %q}]`
		north := reserve(t).startOn(inbox, gated)
		south := reserve(t).startOn(inbox, gated)
		shop := start(t, twoLinks, north.url(), south.url())
		shop.carry(2, nil) // send 2 MiB, so that the shop drops its oldest forwarded copies to make room
		assert.Contains(t, strings.Join(shop.drain().Warnings, " "), "only the receiver has them")
		for _, hq := range []*relay{north, south} {
			hq.wipe()
			hq.touch("open")
			hq.start()
		}
		shop.settle()
		began := time.Now().Truncate(time.Millisecond)
		shop.send(line("last"))
		shop.settle()

		warned := func() (names []string) {
			for _, name := range []string{"north", "south"} {
				if strings.Contains(strings.Join(shop.status().Warnings, " "), `"`+name+`"`) {
					names = append(names, name)
				}
			}
			return names
		}
		both := []string{"north", "south"}
		assert.Equal(t, both, warned())
		require.NoError(t, shop.Reload(t.Context()))
		assert.Equal(t, both, warned(), "after a reload")
		shop.restart()
		assert.Equal(t, both, warned(), "after a restart")
		_, err := shop.Replay(t.Context(), api.Selection{Filter: api.Filter{Since: began}, DryRun: true})
		require.NoError(t, err)
		assert.Equal(t, both, warned(), "after a dry run")

		shop.run(shop.Replay, api.Filter{Destination: "north", Since: began})
		assert.Equal(t, []string{"south"}, warned())
		shop.run(shop.Replay, api.Filter{Since: began})
		shop.restart()
		assert.Empty(t, warned())
	})
}
