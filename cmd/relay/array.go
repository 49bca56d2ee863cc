package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/relay/relay/envelope"
)

// readArray reads a batch that is one JSON array, an element at a time.
func (r *lineReader) readArray(text io.Reader) error {
	r.unit = "element"
	bounded := &io.LimitedReader{R: text, N: maxLineBytes}
	decoder := json.NewDecoder(bounded)
	if _, err := decoder.Token(); err != nil {
		return err
	}

	var m envelope.Envelope
	var element json.RawMessage
	for number := 1; decoder.More(); number++ {
		err := decoder.Decode(&element)
		switch {
		case err == nil:
			err = r.add(&m, element, number)
		case bounded.N == 0:
			err = errTooLong
		}
		if err != nil {
			return fmt.Errorf("element %d: %w", number, err)
		}
		bounded.N = maxLineBytes
	}
	if _, err := decoder.Token(); err != nil {
		return fmt.Errorf("the array is not closed: %w", err)
	}

	_, _, err := skipSpace(bufio.NewReader(io.MultiReader(decoder.Buffered(), text)))
	switch {
	case err == nil:
		return errors.New("text follows the array")
	case errors.Is(err, io.EOF):
		return nil
	}
	return err
}

// skipSpace reads past white space and byte order marks. It returns the number of line breaks that it passed, and the
// next character. That character is not consumed, so the next read returns it again.
func skipSpace(text *bufio.Reader) (breaks int, next rune, err error) {
	for {
		next, _, err = text.ReadRune()
		switch {
		case err != nil:
			return breaks, 0, err
		case next == '\n':
			breaks++
		case !strings.ContainsRune(" \t\r"+byteOrderMark, next):
			return breaks, next, text.UnreadRune()
		}
	}
}
