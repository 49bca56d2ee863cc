// Package mqtttest has MQTT brokers for tests: real Mosquitto processes on loopback, and a [Script] with which a test
// plays the broker itself.
package mqtttest

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/relay/relay/internal/testkit/porttest"
	"github.com/relay/relay/internal/testkit/programtest"
	"github.com/relay/relay/internal/testkit/redistest"
)

// A Broker is one Mosquitto process. It stops when the test ends.
type Broker struct {
	Addr string // takes anyone, with no TLS

	t       testing.TB
	dir     string
	process *os.Process
	exited  chan struct{}
}

// Config returns the config file of a Mosquitto that listens at addr, and saves its sessions in dir when it stops. The
// extra lines come last, and may add listeners.
func Config(addr, dir string, lines ...string) (string, error) {
	self, err := user.Current() // Otherwise a Mosquitto that root starts could not use the test's files.
	if err != nil {
		return "", err
	}
	text := fmt.Sprintf("user %s\nallow_anonymous true\npersistence true\npersistence_location %s/\n%s\n",
		self.Username, dir, Listener(addr))
	return text + strings.Join(lines, "\n") + "\n", nil
}

// Listener returns the line of a config file that makes Mosquitto listen at addr.
func Listener(addr string) string {
	host, port, _ := net.SplitHostPort(addr)
	return "listener " + port + " " + host
}

// Start runs Mosquitto with extra lines in its config file. It skips the test if Mosquitto is not installed.
func Start(t testing.TB, lines ...string) *Broker {
	t.Helper()
	programtest.Find(t, "mosquitto")
	b := &Broker{Addr: porttest.Reserve(t), t: t, dir: t.TempDir()}
	config, err := Config(b.Addr, b.dir, append([]string{"set_tcp_nodelay true"}, lines...)...)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(b.path("mosquitto.conf"), []byte(config), 0o600))
	t.Cleanup(b.Kill)
	b.launch()
	return b
}

func (b *Broker) path(name string) string { return filepath.Join(b.dir, name) }

func (b *Broker) launch() {
	log, err := os.Create(b.path("log"))
	require.NoError(b.t, err)
	defer log.Close()
	cmd := exec.Command("mosquitto", "-c", b.path("mosquitto.conf"))
	cmd.Stderr = log
	require.NoError(b.t, cmd.Start())
	exited := make(chan struct{})
	b.process = cmd.Process
	b.exited = exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	redistest.Await(b.t, "mosquitto to start", func() bool {
		text, _ := os.ReadFile(b.path("log"))
		select {
		case <-exited:
			b.t.Fatalf("mosquitto does not start:\n%s", text)
		default:
		}
		return strings.Contains(string(text), " running")
	})
}

// URL returns the broker's URL.
func (b *Broker) URL() string { return "mqtt://" + b.Addr }

// Kill ends the broker at once, if it is running.
func (b *Broker) Kill() {
	if b.process != nil {
		_ = b.process.Kill()
		<-b.exited
	}
}

// Restart stops the broker cleanly, and starts it again with its sessions and retained messages.
func (b *Broker) Restart() {
	require.NoError(b.t, b.process.Signal(os.Interrupt))
	<-b.exited
	b.launch()
}

// RestartEmpty kills the broker, and starts it again with no session and no retained message.
func (b *Broker) RestartEmpty() {
	b.Kill()
	require.NoError(b.t, os.RemoveAll(b.path("mosquitto.db")))
	b.launch()
}

// OldAddr returns an address at which the broker speaks only MQTT 3.1.1. Mosquitto has no such setting, so a proxy
// refuses each connection of MQTT 5, as the standard tells an old broker to.
func (b *Broker) OldAddr() string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b.t, err)
	var serving sync.WaitGroup
	b.t.Cleanup(func() {
		_ = listener.Close()
		b.Kill() // ends the connections
		serving.Wait()
	})
	serving.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			serving.Go(func() { b.serveOld(client) })
		}
	})
	return listener.Addr().String()
}

func (b *Broker) serveOld(client net.Conn) {
	defer client.Close()
	in := bufio.NewReader(client)
	start, err := in.Peek(12)
	if err != nil {
		return
	}
	if strings.Contains(string(start), "MQTT\x05") {
		_, _ = client.Write([]byte{0x20, 2, 0, 1}) // CONNACK: unacceptable protocol version
		return
	}
	server, err := net.Dial("tcp", b.Addr)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(server, in)
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(client, server)
}
