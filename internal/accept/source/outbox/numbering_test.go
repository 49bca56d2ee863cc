package outbox

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAReadFailsOnceTheSeqNumbersHaveBeenRestarted(t *testing.T) {
	eachWay(t, func(r *rig) {
		o := r.locked()
		read := func() error {
			_, _, err := o.Read(r.Context(), []int64{1}, 1)
			return err
		}
		r.exec("TRUNCATE outbox")
		require.NoError(r, read())

		for _, restart := range []string{"TRUNCATE outbox RESTART IDENTITY", "ALTER TABLE outbox ALTER seq RESTART"} {
			r.exec(restart)
			require.ErrorIs(r, read(), errRenumbered)
			o.Unlock()
			require.NoError(r, o.Lock(r.Context()))
			require.NoError(r, read())
		}
	})
}
