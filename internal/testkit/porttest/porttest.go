// Package porttest gives tests and benchmarks loopback ports for servers that they start and stop.
package porttest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// Take returns a loopback address that a server may listen on. On Linux, the port stays reserved until the returned
// function is called, and connections to it are refused while the server is down.
func Take() (addr string, release func(), err error) {
	port, release, err := take()
	return fmt.Sprint("127.0.0.1:", port), release, err
}

// Reserve returns a loopback address that a server may listen on, as Take does. The port is released when the test
// ends.
func Reserve(t testing.TB) string {
	addr, release, err := Take()
	require.NoError(t, err)
	t.Cleanup(release)
	return addr
}
