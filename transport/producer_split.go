package transport

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/relay/relay/envelope"
)

const byteOrderMark = "\ufeff"

// A splitter finds the messages in a producer's batch as the batch's chunks arrive. The batch is NDJSON, one JSON
// array, or binary. The splitter does not check the messages: the parser does.
type splitter struct {
	state    splitState
	breaks   int // how many line breaks have been passed
	line     int // the line on which the last object or error began
	elements int // how many elements of an array, or binary messages, have begun
}

type splitState int

const (
	atStart splitState = iota
	inLines
	afterBracket
	afterComma
	afterElement
	afterArray
	inBinary
)

// position describes where the last object or error was, such as "line 3, element 2".
func (s *splitter) position() string {
	if s.state == inBinary {
		return fmt.Sprintf("message %d", s.elements)
	}
	if s.elements > 0 && s.state != afterArray {
		return fmt.Sprintf("line %d, element %d", s.line, s.elements)
	}
	return fmt.Sprintf("line %d", s.line)
}

// next returns the first message in text as object, and the text after it as rest. last is true if the batch ends with
// text. If text has no complete message, object is nil. Unless last was set, the caller then appends the next chunk to
// rest, and calls next again.
func (s *splitter) next(text []byte, last bool) (object, rest []byte, err error) {
	if s.state == inBinary {
		return s.nextBinary(text, last)
	}
	for {
		text = s.skipSpace(text)
		s.line = s.breaks + 1
		switch {
		case len(text) == 0:
			if last && s.state >= afterBracket && s.state != afterArray {
				err = errors.New("the array is not closed")
			}
			return nil, text, err
		case !last && len(text) < len(byteOrderMark):
			return nil, text, nil
		case s.state == atStart && text[0] == '[':
			s.state = afterBracket
		case s.state == atStart && (text[0] == 0xff || text[0] == 0xfe):
			return nil, text, errors.New("the batch looks like UTF-16: save it as UTF-8")
		case s.state <= inLines:
			s.state = inLines
			return nextLine(text, last)
		case s.state == afterArray:
			return nil, text, errors.New("text follows the array")
		case s.state != afterComma && text[0] == ']':
			s.state = afterArray
		case s.state != afterElement:
			return s.nextElement(text, last)
		case text[0] == ',':
			s.state = afterComma
		default:
			return nil, text, errors.New("a comma or ] must follow it")
		}
		text = text[1:]
	}
}

// skipSpace skips white space. It also skips byte order marks, since a batch may be several files joined together.
func (s *splitter) skipSpace(text []byte) []byte {
	for len(text) > 0 {
		switch c := text[0]; {
		case c == '\n':
			s.breaks++
		case c == byteOrderMark[0] && bytes.HasPrefix(text, []byte(byteOrderMark)):
			text = text[len(byteOrderMark)-1:]
		case c != ' ' && c != '\t' && c != '\r':
			return text
		}
		text = text[1:]
	}
	return text
}

func (s *splitter) nextBinary(text []byte, last bool) (message, rest []byte, err error) {
	if len(text) >= envelope.BinaryPrefix {
		size := binary.LittleEndian.Uint32(text)
		rest := text[envelope.BinaryPrefix:]
		if uint64(size) <= uint64(len(rest)) {
			s.elements++
			return rest[:size], rest[size:], nil
		}
	}
	if last && len(text) > 0 {
		s.elements++
		err = errors.New("the batch ends before it does")
	}
	return nil, text, err
}

func nextLine(text []byte, last bool) (object, rest []byte, err error) {
	switch end := bytes.IndexByte(text, '\n'); {
	case end >= 0:
		return text[:end], text[end:], nil
	case last && bytes.Contains(text, []byte("}\r{")): // valid JSON never contains these bytes
		return nil, text, errors.New("the lines end in CR alone: end them in LF or CRLF")
	case last:
		return text, nil, nil
	}
	return nil, text, nil
}

func (s *splitter) nextElement(text []byte, last bool) (object, rest []byte, err error) {
	if text[0] != '{' {
		s.elements++
		return nil, text, errors.New("not a JSON object")
	}
	end := objectEnd(text)
	if end < 0 && !last {
		return nil, text, nil
	}
	if end < 0 {
		// The object never ends. Pass on all the text, so that the JSON parser says what is wrong.
		end = len(text)
	}
	s.state = afterElement
	s.elements++
	s.breaks += bytes.Count(text[:end], []byte{'\n'})
	return text[:end], text[end:], nil
}

// objectEnd returns the length of the object that begins text, or -1 if it does not end.
func objectEnd(text []byte) int {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '{':
			depth++
		case '}':
			depth--
			if depth == 0 {
				return i + 1
			}
		}
	}
	return -1
}
