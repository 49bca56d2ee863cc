package transport

import (
	"errors"
	"io"
	"net"
)

// Some gateways close a WebSocket whose message is over a limit, which may be as low as 32 KiB. So a larger frame is
// cut into pieces, and each piece is one WebSocket message. A piece is one byte, framePiece or frameLastPiece, and then
// the next bytes of the frame.
//
// Relay 0.2 cannot join pieces. So each end says with piecesHeader, in the handshake, that it can.
const (
	piecesHeader = "Relay-Pieces"
	pieceBytes   = 32 << 10 // the most bytes of one WebSocket message
)

// writePieces writes a frame of the given size in pieces.
func (s *socket) writePieces(frame net.Buffers, size int) error {
	var piece net.Buffers
	kinds := []byte{framePiece, frameLastPiece}
	for size > 0 {
		room := min(size, pieceBytes-1)
		size -= room
		piece = append(piece[:0], kinds[:1])
		if size == 0 {
			piece[0] = kinds[1:]
		}
		for room > 0 {
			n := min(room, len(frame[0]))
			piece = append(piece, frame[0][:n])
			room -= n
			frame[0] = frame[0][n:]
			if len(frame[0]) == 0 {
				frame = frame[1:]
			}
		}
		if err := s.writeMessage(piece); err != nil {
			return err
		}
	}
	return nil
}

// A pieceReader reads the bytes of one frame from its pieces.
type pieceReader struct {
	socket *socket
	kind   byte      // the first byte of the present piece
	rest   io.Reader // what is left of that piece
}

func (p *pieceReader) Read(b []byte) (int, error) {
	for {
		n, err := p.rest.Read(b)
		if err != io.EOF || p.kind == frameLastPiece { //nolint:errorlint // a broken connection's error wraps io.EOF
			return n, err
		}
		p.kind, p.rest, err = p.socket.nextMessage()
		switch {
		case errors.Is(err, io.EOF):
			return n, io.ErrUnexpectedEOF
		case err != nil:
			return n, err
		case p.kind != framePiece && p.kind != frameLastPiece:
			return n, errBadFrame
		case n > 0:
			return n, nil
		}
	}
}
