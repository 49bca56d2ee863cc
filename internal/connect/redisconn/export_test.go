package redisconn

import (
	"fmt"
	"slices"
)

// Identity returns the target's addresses, master name and database as one text, for
// tests to compare.
func (t *Target) Identity() string {
	return fmt.Sprintf("%q %q %d", slices.Sorted(slices.Values(t.options.Addrs)), t.options.MasterName, t.options.DB)
}
