package redisconn

import (
	"fmt"
	"slices"
)

// Identity names the database, by nothing secret, and alike however the URL is spelt.
func (t *Target) Identity() string {
	return fmt.Sprintf("%q %q %d", slices.Sorted(slices.Values(t.options.Addrs)), t.options.MasterName, t.options.DB)
}
