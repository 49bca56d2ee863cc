package envelope

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	"github.com/tidwall/gjson"
)

// A Parser decodes the messages of a producer's batch, one at a time. Its zero value is ready to use.
type Parser struct {
	decoded []byte // memory for decoded base64 payloads, and for UUIDs converted from 16 bytes to text
}

// Reset reuses the memory of the envelopes parsed so far, which must no longer be in use.
func (p *Parser) Reset() { p.decoded = p.decoded[:0] }

// Parse overwrites e with the message in one JSON object. The fields of e then point into object and into p's memory.
// The message has no origin or time, may have no id, and is not yet validated.
func (p *Parser) Parse(e *Envelope, object []byte) error {
	*e = Envelope{}
	l := line{Envelope: e}
	if err := l.read(view(object)); err != nil {
		return err
	}
	if err := SortHeaders(e.Headers); err != nil {
		return err
	}
	l.applyExport()
	return p.setPayload(&l)
}

func (p *Parser) setPayload(l *line) (err error) {
	e := l.Envelope
	switch hasBase64 := l.base64.Type != gjson.Null; {
	case l.data.Exists() == hasBase64:
		return errors.New(`exactly one of the fields "data" and "data_base64" is needed`)
	case hasBase64:
		start := len(p.decoded)
		p.decoded, err = base64.StdEncoding.AppendDecode(p.decoded, unview(l.base64.Str))
		if err != nil {
			return fmt.Errorf(`field "data_base64": %w`, err)
		}
		e.Data = slices.Clip(p.decoded[start:])
	case l.data.Type == gjson.String && (l.isText || !IsJSON(e.ContentType)):
		var text string
		if err := setString(&text, &l.data); err != nil {
			return fmt.Errorf(`field "data" %w`, err)
		}
		e.Data = unview(text)
	case l.isText:
		return errors.New(`field "data" must be a string under "data_is_text"`)
	default:
		e.Data = unview(l.data.Raw)
		if e.ContentType == "" {
			e.ContentType = jsonType
		}
	}
	return nil
}
