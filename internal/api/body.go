package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// DecodeBody decodes a request's body into v. The body must be one JSON object with no
// unknown field. An empty body leaves v unchanged.
func DecodeBody(body []byte, v any) error {
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if len(body) == 0 {
		return nil
	}
	if body[0] != '{' {
		return errors.New("the body is not a JSON object")
	}
	d := json.NewDecoder(bytes.NewReader(body))
	d.DisallowUnknownFields()
	err := d.Decode(v)
	switch wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); {
	case ok:
		return fmt.Errorf("%q must be a %s, not this %.80s", wrong.Field, kindOf(wrong.Type), wrong.Value)
	case err != nil:
		return fmt.Errorf("the JSON body: %.200s", strings.TrimPrefix(err.Error(), "json: "))
	case d.InputOffset() < int64(len(body)):
		return errors.New("the body goes on after its JSON object")
	}
	return nil
}

func kindOf(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Int:
		return "whole number"
	case reflect.Slice:
		return "list"
	default:
		return t.Kind().String()
	}
}
