package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"strconv"
)

// A rawConn writes ready-made HTTP or NATS requests, and reads their answers. It does as little work as possible,
// because it shares the CPU with the system that is being measured.
type rawConn struct {
	t    *trial
	conn net.Conn
	in   *bufio.Reader
}

func (t *trial) dialRaw(addr string) *rawConn {
	conn, err := net.Dial("tcp", addr)
	t.check(err)
	context.AfterFunc(t.ctx, func() { _ = conn.Close() })
	return &rawConn{t: t, conn: conn, in: bufio.NewReader(conn)}
}

// prepareRaw opens a connection for each producer, and returns a function that sends n requests. Unless s.streamed
// is set, prepareRaw also builds all the requests in advance.
func (t *trial) prepareRaw(
	s style,
	n int,
	dial func() *rawConn,
	request func(i int) []byte,
	call func(*rawConn, []byte),
) (send func()) {
	if !s.streamed {
		ready := make([][]byte, n)
		t.deal(2, n, func(_, i int) { ready[i] = request(i) })
		request = func(i int) []byte { return ready[i] }
	}
	conns := make([]*rawConn, s.producers)
	for i := range conns {
		conns[i] = dial()
	}
	return func() { t.deal(s.producers, n, func(producer, i int) { call(conns[producer], request(i)) }) }
}

func (c *rawConn) write(b []byte) {
	_, err := c.conn.Write(b)
	c.t.check(err)
}

// line returns the next line without its ending. It is valid until the next read.
func (c *rawConn) line() []byte {
	line, err := c.in.ReadSlice('\n')
	c.t.check(err)
	return bytes.TrimRight(line, "\r\n")
}

// httpRequest returns the bytes of an HTTP POST request. The second argument holds any extra header lines, each ending
// in CRLF.
func httpRequest(path, headers string, body []byte) []byte {
	const format = "POST %s HTTP/1.1\r\nHost: 127.0.0.1\r\n%sContent-Length: %d\r\n\r\n%s"
	return fmt.Appendf(nil, format, path, headers, len(body), body)
}

// post sends an HTTP request, which must get a 202.
func (c *rawConn) post(request []byte) {
	if refusal := c.offer(request); refusal != "" {
		c.t.failf("relay refused a request: %s", refusal)
	}
}

// offer sends an HTTP request. It returns "" if the answer is 202, and the status and body if the answer is 503. Any
// other answer fails the benchmark run.
func (c *rawConn) offer(request []byte) (refusal string) {
	c.write(request)
	status := c.line()
	length := -1
	accepted := bytes.HasPrefix(status, []byte("HTTP/1.1 202"))
	full := bytes.HasPrefix(status, []byte("HTTP/1.1 503"))
	for line := c.line(); len(line) > 0; line = c.line() {
		if value, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
			length, _ = strconv.Atoi(string(value))
		}
	}
	body, err := c.in.Peek(length)
	c.t.check(err)
	if !accepted && !full {
		c.t.failf("relay refused a request: %s", body)
	}
	if full {
		refusal = "503 " + string(body)
	}
	_, _ = c.in.Discard(length)
	return refusal
}

// natsRequest returns a NATS request that publishes m. The request has a placeholder for its reply subject, the address
// to which NATS sends the acknowledgement. rawConn.publish replaces the placeholder with the sending connection's own
// reply subject.
func natsRequest(subject string, m message) []byte {
	header := "NATS/1.0\r\nNats-Msg-Id: " + m.id + "\r\n\r\n"
	total := len(header) + len(m.data)
	return fmt.Appendf(nil, "HPUB %s %s %d %d\r\n%s%s\r\n", subject, natsInboxGap, len(header), total, header, m.data)
}

const natsInboxGap = "_INBOX.?????"

// appendNATSInbox appends to b the NATS subject on which this connection gets its replies. The subject is exactly as
// long as the placeholder natsInboxGap, so it can overwrite the placeholder.
func (c *rawConn) appendNATSInbox(b []byte) []byte {
	const fiveDigits = 10_000
	return strconv.AppendInt(append(b, "_INBOX."...), int64(fiveDigits+c.conn.LocalAddr().(*net.TCPAddr).Port), 10)
}

func (t *trial) dialRawNATS(addr string) *rawConn {
	c := t.dialRaw(addr)
	const greeting = "CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB %s 1\r\nPING\r\n"
	c.write(fmt.Appendf(nil, greeting, c.appendNATSInbox(nil)))
	c.skipTo("PONG")
	return c
}

// publish sends a NATS request, and waits for the acknowledgement. If NATS refuses the message, the benchmark run
// fails.
func (c *rawConn) publish(request []byte) {
	head, _, _ := bytes.Cut(request, []byte(natsInboxGap))
	c.appendNATSInbox(head) // writes this connection's reply subject over the placeholder in request
	c.write(request)
	c.skipTo("MSG ")
	if ack := c.line(); bytes.Contains(ack, []byte(`"error"`)) {
		c.t.failf("NATS refused a message: %s", ack)
	}
}

// skipTo reads until the given NATS operation arrives, and answers any pings on the way.
func (c *rawConn) skipTo(operation string) {
	for line := c.line(); !bytes.HasPrefix(line, []byte(operation)); line = c.line() {
		if string(line) == "PING" {
			c.write([]byte("PONG\r\n"))
		} else if !bytes.HasPrefix(line, []byte("INFO ")) {
			c.t.failf("NATS said %q", line)
		}
	}
}
