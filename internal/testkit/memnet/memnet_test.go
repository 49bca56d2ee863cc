package memnet

import (
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// withConnection runs a test in virtual time, on the two ends of a new connection.
func withConnection(t *testing.T, test func(t *testing.T, client, server *Conn)) {
	synctest.Test(t, func(t *testing.T) {
		network := New()
		defer network.Close()
		listener, err := network.Listen("any:0")
		require.NoError(t, err)
		client, err := network.Dial(t.Context(), "tcp", listener.Addr().String())
		require.NoError(t, err)
		server, err := listener.Accept()
		require.NoError(t, err)
		test(t, client.(*Conn), server.(*Conn))
	})
}

func write(t *testing.T, c net.Conn, text string) {
	_, err := io.WriteString(c, text)
	require.NoError(t, err)
}

func TestBytesArriveInOrderAfterTheLatencyAndBeforeTheClose(t *testing.T) {
	withConnection(t, func(t *testing.T, client, server *Conn) {
		began := time.Now()
		write(t, client, "one ")
		write(t, client, "two")
		require.NoError(t, client.Close())
		got, err := io.ReadAll(server)
		require.NoError(t, err)
		assert.Equal(t, "one two", string(got))
		assert.Equal(t, latency, time.Since(began))
	})
}

func TestAWriteWaitsWhileTheWindowIsFull(t *testing.T) {
	withConnection(t, func(t *testing.T, client, server *Conn) {
		require.NoError(t, client.SetWriteDeadline(time.Now().Add(time.Hour)))
		go func() {
			time.Sleep(time.Minute)
			_, _ = server.Read(make([]byte, 10))
		}()
		written, err := client.Write(make([]byte, 2*window))
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.Equal(t, window+10, written)
	})
}

func TestAResetComesAfterTheBytesThatWereOnTheirWay(t *testing.T) {
	withConnection(t, func(t *testing.T, client, server *Conn) {
		write(t, client, "sent")
		client.Reset()
		got, err := io.ReadAll(server)
		assert.Equal(t, "sent", string(got))
		assert.ErrorIs(t, err, syscall.ECONNRESET)
		_, err = server.Write([]byte("x"))
		assert.ErrorIs(t, err, syscall.EPIPE)
	})
}

func TestASilentConnectionCarriesNeitherBytesNorAClose(t *testing.T) {
	withConnection(t, func(t *testing.T, client, server *Conn) {
		client.Silence()
		write(t, client, "lost")
		require.NoError(t, client.Close())
		require.NoError(t, server.SetReadDeadline(time.Now().Add(time.Hour)))
		got, err := io.ReadAll(server)
		assert.Empty(t, got)
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	})
}

func TestAPortHasOneListenerAndRefusesWithoutIt(t *testing.T) {
	network := New()
	addr := network.Reserve()
	listener, err := network.Listen(addr)
	require.NoError(t, err)
	_, err = network.Listen(addr)
	assert.ErrorIs(t, err, syscall.EADDRINUSE)

	unaccepted, err := network.Dial(t.Context(), "tcp", addr)
	require.NoError(t, err)
	require.NoError(t, listener.Close())
	_, err = unaccepted.Read(make([]byte, 1))
	assert.ErrorIs(t, err, syscall.ECONNRESET)
	_, err = network.Dial(t.Context(), "tcp", addr)
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	_, err = network.Listen(addr)
	assert.NoError(t, err)
}
