package node_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/api"
)

// goldenValues is how many keys the saved head office has. It is enough for a site to make its `state` journal.
const goldenValues = 200

func (f *goldenFleet) startStateOffice() {
	f.prepareHeadOffice()
	f.hq.startOn(headOffice+lasting, keepState, twoOperators, roomy)
}

func (f *goldenFleet) startEnrolled(r *relay, name string) {
	r.startOn(shop+"name: "+name+lasting, f.inviteOf(f.hq), both, "file://$DIR/till", roomy)
}

// writeEnrolled writes the saved data directories of a head office with `keep: state`, and of a site that has enrolled
// with a fleet invite. The site has reported its health, and was away when one value was replaced.
func writeEnrolled(t *testing.T, dir string) {
	f := goldenFleet{hq: reserve(t), absent: reserve(t)}
	f.startStateOffice()
	f.keepInvite(f.hq, "store-*")
	f.startEnrolled(f.absent, "store-1")
	f.hq.awaitConnected("store-1", true)
	for i := range goldenValues {
		f.hq.send(price(fmt.Sprint("v", i), "key", fmt.Sprint(i)))
	}
	f.hq.awaitDeliveredTo("store-1", goldenValues)
	f.hq.awaitSite("store-1", "its health", func(s api.Site) bool { return s.Health != nil })
	require.DirExists(t, f.absent.path("data/state"))

	f.absent.stop()
	f.hq.awaitConnected("store-1", false)
	f.hq.send(price("replaced", "key", "0"), price("newest", "key", "0"))
	f.hq.awaitSite("store-1", "one value", func(s api.Site) bool { return s.Pending == 1 })
	require.NoError(t, f.hq.as("ann").SetPaused(t.Context(), "sales", true))
	stopAndSave(dir, map[string]*relay{"hq": f.hq, "store-1": f.absent})
}

func checkEnrolled(t *testing.T, dir string) {
	f := goldenFleet{hq: restored(t, dir+"/hq"), absent: restored(t, dir+"/store-1")}
	f.startStateOffice()
	f.hq.awaitValues(api.Values{Keys: goldenValues, Unsettled: 1})
	assert.NotNil(t, f.hq.site("store-1").Health)
	assert.Equal(t, []string{"ann: pause done"}, f.hq.audit())

	// The fleet invite may have expired by now. The site's own token is what admits it.
	before := f.absent.ids("till")
	f.startEnrolled(f.absent, "store-1")
	f.absent.awaitTill(append(before, "newest")...)

	fresh := startShop(t, both, f.hq.invite("store-2"))
	fresh.awaitTill(append(before[1:], "newest")...)
}
