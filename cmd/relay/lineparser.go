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

// opensDocument matches the first line of JSON that goes on in the next, and not a log's "[INFO] …".
var opensDocument = regexp.MustCompile(`^[\[{]$|^(\[\s*)?\{\s*".*[,\[{]$|^\[\s*\{$`)

// A lineParser overwrites m with the message on the line of that number, which is not blank.
type lineParser func(m *envelope.Envelope, line []byte, number int) error

// batchParser reads lines that describe their own messages.
func batchParser(newIDs bool) lineParser {
	var parser envelope.Parser
	return func(m *envelope.Envelope, line []byte, _ int) error {
		parser.Reset()
		err := parser.Parse(m, line)
		if newIDs {
			// It is no replay now, so dedupe drops the repeat that a lost answer causes. It keeps ReturnTo.
			m.ID = envelope.NewID()
			m.Replay = false
			m.Conflict = false
		}
		return err
	}
}

// A payloadParser reads lines that are payloads. It counts their kinds, because text among JSON
// objects is likely a mistake.
type payloadParser struct {
	template        envelope.Envelope
	objects, others int
	firstOther      int
	begun           bool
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
		return errors.New(
			"this is JSON spread over lines: make lines of an array with jq -c '.[]', or send it whole without --lines",
		)
	case m.ContentType != jsonType:
		p.others++
		p.firstOther = cmp.Or(p.firstOther, number)
	case line[0] == '{':
		p.objects++
	}
	return nil
}

// complete fixes m's id, so that no retry can make a second message of it, and checks it.
func complete(m *envelope.Envelope) error {
	if m.ID == "" {
		m.ID = m.DefaultID()
	}
	m.Origin = "unsent" // the relay gives it its own
	return m.Validate()
}

func contentType(data []byte) string {
	valid := gjson.ValidBytes
	if len(data) > 64<<10 { // gjson is much the faster, but recurses as deep as the data nests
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
