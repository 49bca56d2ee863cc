package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/relay/relay/envelope"
)

const jsonType = "application/json"

// opensDocument matches the first line of a JSON document that is spread over several lines. It does not match a log
// line such as "[INFO] started".
var opensDocument = regexp.MustCompile(`^[\[{]$|^(\[\s*)?\{\s*".*[,\[{]$|^\[\s*\{$`)

// A lineParser parses one line of input, and overwrites m with the resulting message. The line is never blank. number
// is the line's number in the input, counted from 1.
type lineParser func(m *envelope.Envelope, line []byte, number int) error

// batchParser returns a parser for lines in the format of /v1/batch, where each line gives its own topic, id and
// payload. If newIDs is set, the parser replaces each message's id with a new id.
func batchParser(newIDs bool) lineParser {
	var parser envelope.Parser
	return func(m *envelope.Envelope, line []byte, _ int) error {
		parser.Reset()
		err := parser.Parse(m, line)
		if newIDs {
			// A message with a new id is a new message, so clear the flags that mark a replay. Dedupe then checks the
			// message, and drops the second copy if this command sends it twice after a lost answer. m.ReturnTo is not
			// cleared, so an exported dead letter still goes only to the destination where it failed.
			m.ID = envelope.NewID()
			m.Replay = false
			m.Conflict = false
		}
		return err
	}
}

// A payloadParser makes each line the payload of one message. It counts the lines that are JSON objects and the lines
// that are not JSON, because a mix of both is probably a mistake.
type payloadParser struct {
	template   envelope.Envelope // the fields that all the messages share
	objects    int               // the number of lines that are JSON objects
	others     int               // the number of lines that are not JSON
	firstOther int               // the line number of the first line that is not JSON
	begun      bool              // whether any line has been parsed
}

func (p *payloadParser) parse(m *envelope.Envelope, line []byte, number int) error {
	first := !p.begun
	*m = p.template
	p.begun = true
	m.Data = line
	if m.ID != "" {
		m.ID = fmt.Sprint(m.ID, "-", number)
	}
	switch {
	case m.ContentType == jsonType && contentType(line) != jsonType:
		return errors.New("it is not valid JSON")
	case m.ContentType != "":
		return nil
	}

	m.ContentType = contentType(line)
	line = bytes.TrimSpace(line)
	switch {
	case first && m.ContentType != jsonType && opensDocument.Match(line):
		return errors.New("this is JSON spread over lines: " +
			"make lines of an array with jq -c '.[]', or send it whole without --lines")
	case m.ContentType != jsonType:
		p.others++
		p.firstOther = cmp.Or(p.firstOther, number)
	case line[0] == '{':
		p.objects++
	}
	return nil
}

// complete gives the message m an id if it has none, and validates the message. The id is set before the first request,
// so that a retry cannot create a second message.
func complete(m *envelope.Envelope) error {
	if m.ID == "" {
		m.ID = m.DefaultID()
	}
	// Validate requires an origin, so set a placeholder. The node that accepts the message sets the real origin.
	m.Origin = "unsent"
	return m.Validate()
}

// contentType guesses whether a payload is JSON, text or bytes.
func contentType(data []byte) string {
	valid := gjson.ValidBytes
	// gjson is much faster than encoding/json, but deeply nested data makes gjson use a lot of stack. So gjson checks
	// only payloads of up to 64 KiB.
	if len(data) > 64<<10 {
		valid = json.Valid
	}
	switch {
	case !utf8.Valid(data):
		return "application/octet-stream"
	case valid(data):
		return jsonType
	}
	return "text/plain; charset=utf-8"
}
