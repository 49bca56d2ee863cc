package transport

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/relay/relay/envelope"
)

// message serves POST /v1/topics/{topic}.
func (h *handler) message(u *upload) error {
	r := u.request
	if err := checkRelayHeaders(r.Header, false); err != nil {
		return err
	}
	l := h.messageLimit()
	e := &envelope.Envelope{Topic: strings.TrimPrefix(pathOf(r.URL), topicsPath)}
	err := h.decoders.content(u, l, func(src io.Reader, size int64) (err error) {
		e.Data, err = u.readAll(src, size, l)
		return err
	})
	if err != nil {
		return err
	}
	if err := readHeaders(e, r.Header); err != nil {
		return refusal{http.StatusBadRequest, err}
	}

	admission := h.newAdmission(r)
	if err := admission.admit(e); err != nil {
		return err
	}
	if err := h.node.Accept(e); err != nil {
		return err
	}
	u.answer(http.StatusAccepted, "application/json", appendIDAnswer(u.buf[:0], e.ID))
	return nil
}

func (h *handler) messageLimit() limit {
	return limit{h.MessageBytes, "a payload (limits.message_bytes)"}
}

// appendIDAnswer appends the body of the answer to a single message: {"id":"..."}.
func appendIDAnswer(dst []byte, id string) []byte {
	dst = append(dst, `{"id":"`...)
	for _, c := range []byte(id) { // only " and \ need escaping, since a valid id has no control characters
		if c == '"' || c == '\\' {
			dst = append(dst, '\\')
		}
		dst = append(dst, c)
	}
	return append(dst, "\"}\n"...)
}

// readHeaders sets a message's fields from the headers of a producer's request.
func readHeaders(e *envelope.Envelope, header http.Header) error {
	for name, values := range header {
		var err error
		value := values[0]
		switch name {
		case "Idempotency-Key":
			e.ID, err = unquote(value)
		case "Content-Type":
			e.ContentType = value
		case "Relay-To":
			e.To = value
			if value == "" { // probably an unset variable in the producer: refuse it, rather than send to every site
				err = errors.New("it is empty: name a site, or leave it out to send to all")
			}
		case "Relay-Key":
			e.Key = value
		case "Relay-Delay":
			e.Delay, err = envelope.ParseDuration(value)
		case "Relay-Expires-In":
			e.ExpiresIn, err = envelope.ParseDuration(value)
		case "Relay-Method":
			e.Method = value
		case "Relay-Path":
			e.Path = value
		case "Accept", "Accept-Encoding", "Authorization", "Connection", "Content-Length", "User-Agent":
			continue // skip the common headers early, which saves the allocation in ToLower
		default:
			if err := carry(e, strings.ToLower(name), values); err != nil {
				return fmt.Errorf("header %s: %w", name, err)
			}
			continue
		}
		if len(values) > 1 {
			err = errors.New("it appears twice")
		}
		if err != nil {
			return fmt.Errorf("header %s: %w", name, err)
		}
	}
	return envelope.SortHeaders(e.Headers)
}

// carry adds a header to the message, if that header is of a kind that travels with messages.
func carry(e *envelope.Envelope, name string, values []string) (err error) {
	if !envelope.Carried(name) {
		return nil
	}
	value := strings.Join(values, ", ")
	if envelope.IsAttribute(name) {
		value, err = envelope.DecodeAttribute(value)
	}
	e.Headers = append(e.Headers, envelope.Header{Name: name, Value: value})
	return err
}

// unquote returns an id without its quotes. The id may be bare, or quoted as an HTTP structured field.
func unquote(id string) (string, error) {
	if !strings.HasPrefix(id, `"`) {
		return id, nil
	}
	bare, err := strconv.Unquote(id)
	if err != nil {
		return "", fmt.Errorf("%.80q is not properly quoted", id)
	}
	return bare, nil
}
