package outbox

import (
	"cmp"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/accept/source"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/base/wire"
)

// item converts a row. If the row is invalid or too large, the item has a Fault.
func (t *table) item(r *row, messageBytes int) source.Item {
	if r.size > envelope.MaxData {
		return source.Item{Ref: r.Ref, Oversized: true}
	}
	e, err := t.message(r)
	item := source.Item{Ref: r.Ref, Message: e}
	if err != nil {
		item.Fault = invalid(r.Seq, err)
		item.Message = t.repair(r)
	} else if len(e.Data) > messageBytes {
		const format = "the row with seq %d has %d bytes, and limits.message_bytes is %d"
		item.Fault = &source.Fault{Reason: api.TooLarge, Cause: fmt.Sprintf(format, r.Seq, len(e.Data), messageBytes)}
	}
	return item
}

func invalid(seq int64, err error) *source.Fault {
	cause := fmt.Sprintf("the row with seq %d is not a valid message: %v", seq, err)
	return &source.Fault{Reason: api.Refused, Cause: cause}
}

// message returns the row's message, or an error if the message is not valid.
func (t *table) message(r *row) (e envelope.Envelope, err error) {
	if len(t.extras) > 0 {
		e, err = t.parseExtras(r.extras)
		if err != nil {
			return e, err
		}
	}
	e.ID = r.names[idField]
	if e.ID == "" {
		e.ID = r.madeUpID()
	}
	e.Topic = r.names[topicField]
	e.Key = r.names[keyField]
	e.ContentType = r.names[contentTypeField]
	if t.isJSON && r.data != nil {
		e.ContentType = cmp.Or(e.ContentType, "application/json")
	}
	e.Data = r.data
	if t.base64 {
		e.Data, err = base64.StdEncoding.AppendDecode(nil, r.data)
		if err != nil {
			return e, fmt.Errorf(`field "data_base64": %w`, err)
		}
	}
	return e, validate(e)
}

// validate checks a message that has no origin yet.
func validate(e envelope.Envelope) error {
	e.Origin = "relay"
	return e.Validate()
}

// parseExtras reads the values as a line of a batch, so that a column follows the same rules as the field of its name.
func (t *table) parseExtras(values [][]byte) (e envelope.Envelope, err error) {
	line := []byte(`{"data":""`)
	for i, value := range values {
		field := t.extras[i]
		switch isObject := fieldKinds[field] == objectKinds; {
		case value == nil:
			continue
		case len(value) == 0 && field != "to":
			// Many ORMs write an empty string in place of NULL. But a message with no site would go to every site.
			continue
		case !utf8.Valid(value):
			return e, fmt.Errorf("field %q is not UTF-8", field)
		case isObject && !json.Valid(value):
			return e, fmt.Errorf("field %q must be a JSON object of strings, of at most %d bytes",
				field, envelope.MaxHeaderBytes)
		case !isObject:
			value, _ = json.Marshal(string(value))
		}
		line = append(line, `,"`+field+`":`...)
		line = append(line, value...)
	}
	err = new(envelope.Parser).Parse(&e, append(line, '}'))
	return e, err
}

// madeUpID returns an id for a row that has none. Every relay, of any version, makes the same id for the same row, so
// that dedupe recognizes a repeat.
func (r *row) madeUpID() string { return fmt.Sprintf("%d-%016x", r.Seq, r.hash()) }

// hash returns a hash of the row's seq, payload and nameFields. If the row has no id, the hash includes the transaction
// that wrote the row. So an equal row that gets the same seq after a TRUNCATE has another hash.
func (r *row) hash() uint64 {
	head := wire.Uints(make([]byte, 0, 128), xxhash.Sum64(r.data))
	head = wire.Bytes(head, binary.BigEndian.AppendUint64(nil, uint64(r.Seq)))
	for _, name := range r.names {
		head = wire.Bytes(head, name)
	}
	if r.names[idField] == "" {
		head = append(head, r.inserter[:]...)
	}
	return xxhash.Sum64(head)
}

// repair returns a valid message for a row that is invalid, so that the row can be stored as a dead letter. The message
// has each valid field of the row. An invalid value is kept, quoted, in the header relay-meta-invalid-FIELD.
//
// Some fields must not simply be left out. If an operator replays a message that has lost its site or its path, it
// would go to the wrong place. So such a message gets the invalid topic, as does one whose payload is not base64.
func (t *table) repair(r *row) envelope.Envelope {
	var notes []envelope.Header
	note := func(field, value string) { notes = append(notes, source.InvalidNote(field, value)) }

	// good starts with no field of the row, and gets each field that leaves it valid.
	good := row{extras: make([][]byte, len(r.extras))}
	good.names[idField] = r.madeUpID()
	good.names[topicField] = source.InvalidTopic
	isValid := func() bool {
		_, err := t.message(&good)
		return err == nil
	}
	for i, value := range r.names {
		substitute := good.names[i]
		if i != idField || value != "" {
			good.names[i] = value
		}
		if !isValid() {
			good.names[i] = substitute
			note(nameFields[i], value)
		}
	}
	whole := true
	for i, value := range r.extras {
		good.extras[i] = value
		if !isValid() {
			good.extras[i] = nil
			note(t.extras[i], string(value))
			whole = whole && !slices.Contains([]string{"to", "method", "path", "query"}, t.extras[i])
		}
	}
	good.data = r.data
	decodes := isValid()
	if (!whole || !decodes) && good.names[topicField] != source.InvalidTopic {
		note("topic", good.names[topicField])
		good.names[topicField] = source.InvalidTopic
	}

	e, _ := t.message(&good)
	if !decodes {
		e.Data = r.data
	}
	for _, h := range notes { // leave out a note that does not fit beside the row's own metadata
		noted := e
		noted.Headers = append(slices.Clone(e.Headers), h)
		if errors.Join(envelope.SortHeaders(noted.Headers), validate(noted)) == nil {
			e = noted
		}
	}
	return e
}
