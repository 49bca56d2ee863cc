package redistest

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"testing"

	"github.com/relay/relay/internal/testkit/proxytest"
)

// A Request describes the size of one Redis command, so that a Limit can decide whether to refuse the command.
type Request struct {
	Arguments, Bytes int
	Pipelined        int // how many earlier commands the client sent in the same pipeline, before this command
	ConnectionBytes  int // the bytes that the connection has carried, including this command
}

// A Limit imitates a limit of a hosted Redis service. It returns the error with which to refuse a request, or "" to
// let the request pass, or Drop.
type Limit func(Request) string

// Drop is the value that a Limit function returns to close the connection without a reply.
const Drop = "drop"

// StartLimited runs a proxy in front of a Redis server, and returns the proxy's URL. The proxy calls the given Limit
// for each command, to decide whether to refuse it.
func StartLimited(t testing.TB, s *Server, limit Limit) string {
	proxy := proxytest.New(limitedListener{listen(t), limit}, s.Addr, proxytest.Options{})
	t.Cleanup(proxy.Close)
	return "redis://" + proxy.Addr()
}

type limitedListener struct {
	net.Listener
	limit Limit
}

func (l limitedListener) Accept() (net.Conn, error) {
	client, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &limitedConn{Conn: client, limit: l.limit, in: bufio.NewReaderSize(client, 1<<20)}, nil
}

// A limitedConn reads a client's Redis commands, and applies a Limit to each. It replaces a refused command with a Lua
// script that returns the error. So the error comes from Redis itself, in the right order among the other replies.
type limitedConn struct {
	net.Conn
	limit   Limit
	in      *bufio.Reader
	last    Request
	command []byte // the unread bytes of the latest command
}

func (c *limitedConn) Read(p []byte) (n int, err error) {
	if len(c.command) == 0 {
		c.command, err = c.next()
		if err != nil {
			return 0, err
		}
	}
	n = copy(p, c.command)
	c.command = c.command[n:]
	return n, nil
}

func (c *limitedConn) next() (command []byte, err error) {
	r := &c.last
	r.Pipelined++
	if c.in.Buffered() == 0 {
		r.Pipelined = 0
	}
	command, r.Arguments, err = readCommand(c.in)
	if err != nil {
		return nil, err
	}
	r.Bytes = len(command)
	r.ConnectionBytes += len(command)
	switch refusal := c.limit(*r); refusal {
	case "":
		return command, nil
	case Drop:
		return nil, io.EOF
	default:
		return fmt.Appendf(nil, "EVAL \"return {err='%s'}\" 0\r\n", refusal), nil
	}
}

func readCommand(in *bufio.Reader) (_ []byte, arguments int, err error) {
	var command bytes.Buffer
	length := func() (n int) {
		var line string
		line, err = in.ReadString('\n')
		if err == nil {
			command.WriteString(line)
			_, err = fmt.Sscan(line[1:], &n)
		}
		return n
	}
	arguments = length()
	for i := 0; i < arguments && err == nil; i++ {
		n := length()
		if err == nil {
			_, err = io.CopyN(&command, in, int64(n+len("\r\n")))
		}
	}
	return command.Bytes(), arguments, err
}
