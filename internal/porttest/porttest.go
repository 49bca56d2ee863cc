// Package porttest gives tests loopback ports for servers that they start and stop.
package porttest

import (
	"fmt"
	"testing"
)

// Reserve returns a loopback address that a server may listen on. On Linux nobody else is given it
// until the test ends, and it refuses connections while that server is down.
func Reserve(t testing.TB) string { return fmt.Sprint("127.0.0.1:", reserve(t)) }
