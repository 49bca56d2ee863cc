package transport

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"net"
	"net/http"

	"github.com/coder/websocket"

	"github.com/relay/relay/internal/base/iolock"
)

// The stream is a WebSocket whose binary messages are frames:
//
//	kind      1 byte
//	body      by its kind, below
//	checksum  4 bytes, little-endian: CRC-32C of the kinds and bodies of all frames so far in that
//	          direction, so that a frame cannot be lost, repeated or taken from another stream
//
// The receiver answers each batch with one frame, in order.
const (
	frameBatch = 1 // carries a batch: the length of the batch's body, and then that body
	// frameSmallBatch carries a small batch. The batch's blocks are decompressed, and then the whole body is compressed
	// with deflate. Earlier small batches are the dictionary: see history.
	frameSmallBatch = 2
	frameAck        = 3 // carries the receiver's full acknowledgement of a batch
	// frameTaken is a short acknowledgement, with no body. It says that the receiver stored the batch directly after
	// the previous batch, and that the other fields of the previous acknowledgement still apply.
	frameTaken     = 4
	frameProblem   = 5  // says that a batch is refused; the body is an HTTP status, and then the error's text
	frameFatal     = 6  // an error that ends the stream; the body is an HTTP status, and then the error's text
	frameProgress  = 7  // no body; shows that this end is still working, for example while a long frame arrives
	frameReceipt   = 8  // carries a receipt; a lane of 0 in it means the same lane as in the previous receipt
	framePing      = 9  // no body; asks the other end to answer with a frameProgress
	frameCall      = 10 // no body; asks a site to open a line for admin requests: see line
	framePiece     = 11 // not a frame, but a piece of a large frame: see writePieces
	frameLastPiece = 12

	// wantsProgress is a flag in the first byte of a batch's frame. It asks the receiver to send a frameProgress at
	// once, which shows that the stream still works.
	wantsProgress = 0x80

	streamPath     = "/v1/link"
	streamProtocol = "relay.link.2"

	smallBatchBytes = 16 << 10 // a batch is small if its decompressed blocks have at most this size
	maxSmallBody    = 4 * smallBatchBytes
	historyBytes    = 16 << 10
	// siteHistoryBytes is the size of the compression dictionary (see history) on a stream to a site. It is smaller
	// than historyBytes, since a secondary may have thousands of such streams.
	siteHistoryBytes = 4 << 10

	// bufferBytes is the size of the read buffer and of the write buffer of a stream that this node has accepted. They
	// are small, since a secondary may have thousands of streams. A larger frame borrows a buffer: see steppedConn.
	bufferBytes        = 512
	maxWebSocketHeader = 14
)

// A socket carries frames. Only one goroutine may read from it, and any goroutine may write to it.
type socket struct {
	ws          *websocket.Conn
	conn        *steppedConn
	takesPieces bool // set if the other end can join the pieces of a large frame

	writing iolock.Mutex
	sumOut  uint32
	sumIn   uint32
}

// newSocket returns a socket on an open WebSocket. theirs is the other end's headers from the handshake.
func newSocket(ws *websocket.Conn, conn *steppedConn, theirs http.Header) *socket {
	ws.SetReadLimit(-1) // turn off the library's size limit: the callers of socket.next apply their own limits
	return &socket{ws: ws, conn: conn, takesPieces: theirs.Get(piecesHeader) != ""}
}

// write sends one frame. The parts are the frame's kind and body, and write adds the checksum.
func (s *socket) write(parts ...[]byte) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.sumOut = checksum(s.sumOut, parts...)
	size := crc32.Size
	for _, part := range parts {
		size += len(part)
	}
	if len(parts) == 1 && size <= pieceBytes {
		frame := binary.LittleEndian.AppendUint32(parts[0], s.sumOut)
		write := func() error { return s.ws.Write(context.Background(), websocket.MessageBinary, frame) }
		if len(frame) > bufferBytes-maxWebSocketHeader {
			return s.conn.gather(write)
		}
		return write()
	}
	return s.conn.gather(func() error {
		frame := net.Buffers(append(parts, binary.LittleEndian.AppendUint32(nil, s.sumOut)))
		if s.takesPieces && size > pieceBytes {
			return s.writePieces(frame, size)
		}
		return s.writeMessage(frame)
	})
}

func (s *socket) writeMessage(parts net.Buffers) error {
	w, err := s.ws.Writer(context.Background(), websocket.MessageBinary)
	if err != nil {
		return err
	}
	if _, err := parts.WriteTo(w); err != nil {
		return err
	}
	return w.Close()
}

// next waits for a frame, and returns its first byte and a reader of the rest.
func (s *socket) next() (kind byte, rest io.Reader, err error) {
	kind, rest, err = s.nextMessage()
	if err != nil || kind != framePiece {
		return kind, rest, err
	}
	return firstByte(&pieceReader{socket: s, kind: kind, rest: rest})
}

// nextMessage waits for a WebSocket message, and returns its first byte and a reader of the rest.
func (s *socket) nextMessage() (kind byte, rest io.Reader, err error) {
	_, message, err := s.ws.Reader(context.Background())
	if err != nil {
		return 0, nil, err
	}
	return firstByte(message)
}

func firstByte(r io.Reader) (kind byte, rest io.Reader, err error) {
	var first [1]byte
	_, err = io.ReadFull(r, first[:])
	if errors.Is(err, io.EOF) {
		return 0, http.NoBody, nil // an empty frame gets kind 0, which is invalid
	}
	return first[0], r, err
}

// verify checks a frame's checksum, and returns rest without the checksum. head is the part of the frame that was read
// before rest.
func (s *socket) verify(head, rest []byte) ([]byte, error) {
	end := len(rest) - crc32.Size
	if end < 0 {
		return nil, errBadFrame
	}
	s.sumIn = checksum(s.sumIn, head, rest[:end])
	if s.sumIn != binary.LittleEndian.Uint32(rest[end:]) {
		return nil, errChecksum
	}
	return rest[:end], nil
}

// close ends the stream without a WebSocket close frame, and does not wait.
func (s *socket) close() { go func() { _ = s.ws.CloseNow() }() }

// eachFrame calls serve again and again in the background, until it fails. It then calls ended with the error.
//
// Each call has a new goroutine, because Go rarely shrinks a stack that has grown. A stream that waits for its next
// frame then has only a small stack, and a secondary may have thousands of such streams.
func eachFrame(serve func() error, ended func(error)) {
	go func() {
		if err := serve(); err != nil {
			ended(err)
		} else {
			eachFrame(serve, ended)
		}
	}()
}
