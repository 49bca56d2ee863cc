//go:build !linux

package porttest

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func reserve(t testing.TB) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}
