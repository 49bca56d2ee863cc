package envelope

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// A line is an envelope that is being read from JSON. Its payload is decoded last,
// because the decoding depends on the content type.
type line struct {
	*Envelope
	exportedFrom Address
	returns      bool // if set, the message goes only to the destination it was exported from, and is no replay
	reason       string
	data, base64 gjson.Result
	isText       bool
	seen         uint32 // one bit for each field read so far, to detect a repeated field
}

// read sets l from the fields of a JSON object. An error in the JSON syntax takes
// priority over an error in a field.
func (l *line) read(text string) (err error) {
	if !utf8.ValidString(text) {
		return errors.New("invalid UTF-8: send binary payloads in data_base64")
	}
	end := skipSpace(text, 0)
	if byteAt(text, end) == '{' {
		end = scanObject(text, end, maxDepth+1, func(name, value string) {
			if err == nil {
				err = l.member(name, value)
			}
		})
	} else {
		end = scanJSON(text, maxDepth+1)
		err = errors.New("not a JSON object")
	}
	switch {
	case end == tooDeep:
		return fmt.Errorf("JSON is nested more than %d deep: send such a payload in data_base64", maxDepth)
	case end == notJSON || skipSpace(text, end) < len(text):
		// Our scanner does not say why JSON is invalid, so get the reason from encoding/json.
		reason := json.Unmarshal(unview(text), new(json.RawMessage))
		return fmt.Errorf("invalid JSON: %w", reason)
	}
	return err
}

// member sets the field of l that one member of the JSON object names. rawName and rawValue are undecoded JSON, whose
// syntax scanObject has already checked.
func (l *line) member(rawName, rawValue string) error {
	name, plain := plainString(rawName)
	if !plain {
		name = gjson.Parse(rawName).Str
	}
	value := gjson.Result{Type: gjson.String, Raw: rawValue}
	value.Str, plain = plainString(rawValue)
	if !plain {
		value = gjson.Parse(rawValue)
	}
	if err := l.set(name, &value); err != nil {
		return fmt.Errorf("field %.80q %w", name, err)
	}
	return nil
}

// plainString returns the text between the quotes, if raw is a JSON string with no backslash escape. Otherwise it
// reports false. raw must be valid JSON.
func plainString(raw string) (string, bool) {
	if raw[0] != '"' || strings.IndexByte(raw, '\\') >= 0 {
		return "", false
	}
	return raw[1 : len(raw)-1], true
}

// set stores one field in l. The caller puts the field's name before the text of a returned error, so that text is a
// phrase such as "is unknown".
func (l *line) set(name string, value *gjson.Result) (err error) {
	var bit int
	switch name {
	case "id":
		bit = 0
		err = setString(&l.ID, value)
	case "topic":
		bit = 1
		err = setString(&l.Topic, value)
	case "data":
		bit = 2
		l.data = *value
	case "data_base64":
		bit = 3
		l.base64 = *value
		err = setString(new(string), value)
	case "data_is_text":
		bit = 4
		err = setBool(&l.isText, value)
	case "content_type":
		bit = 5
		err = setString(&l.ContentType, value)
	case "key":
		bit = 6
		err = setString(&l.Key, value)
	case "delay":
		bit = 7
		err = setDuration(&l.Delay, value)
	case "expires_in":
		bit = 8
		err = setDuration(&l.ExpiresIn, value)
	case "method":
		bit = 9
		err = setString(&l.Method, value)
	case "path":
		bit = 10
		err = setString(&l.Path, value)
	case "traceparent":
		bit = 11
		err = l.addHeader(name, value)
	case "tracestate":
		bit = 12
		err = l.addHeader(name, value)
	case "meta":
		bit = 13
		err = l.addGroup(metaPrefix, value)
	case "ce":
		bit = 14
		err = l.addGroup(cePrefix, value)
	case "replay":
		bit = 15
		err = setBool(&l.Replay, value)
	case "query":
		bit = 16
		err = setString(&l.Query, value)
	case "conflict":
		bit = 17
		err = setBool(&l.Conflict, value)
	case "node":
		bit = 18
		err = setString(&l.exportedFrom.Node, value)
	case "destination":
		bit = 19
		l.exportedFrom.Destination = value.Str
	case "reason":
		bit = 20
		l.reason = value.Str
	case "return":
		bit = 21
		err = setBool(&l.returns, value)
	case "headers":
		bit = 22
		err = l.addGroup(InboundPrefix, value)
	case "to":
		bit = 23
		err = setString(&l.To, value)
		if err == nil && value.Type == gjson.String && l.To == "" {
			err = errors.New("is empty: name a site, or leave it out to send to all")
		}
	default:
		// The other fields that a sink or a dead-letter export writes are ignored, so
		// that such lines can be sent again.
		ignored := slices.Index([]string{"origin", "time", "mark", "error", "attempts", "lease", "attempt"}, name)
		if ignored < 0 {
			return errors.New("is unknown")
		}
		bit = 24 + ignored
	}
	if l.seen&(1<<bit) != 0 {
		return errors.New("appears twice")
	}
	l.seen |= 1 << bit
	return err
}

// applyExport sets l.Conflict and l.ReturnTo from the JSON fields of an exported dead letter: "reason", "node" and
// "destination". Those fields have an effect only if the JSON object also has "replay" or "return".
func (l *line) applyExport() {
	l.Conflict = l.Replay && (l.Conflict || l.reason == "conflict")
	if from := l.exportedFrom; (l.Replay || l.returns) && from.Node != "" && from.Destination != "" {
		l.ReturnTo = new(from)
	}
}

func (l *line) addHeader(name string, value *gjson.Result) error {
	h := Header{Name: name}
	if err := setString(&h.Value, value); err != nil || value.Type == gjson.Null {
		return err
	}
	if len(l.Headers) == MaxHeaders {
		return fmt.Errorf("is over the limit of %d fields of metadata", MaxHeaders)
	}
	l.Headers = append(l.Headers, h)
	return nil
}

func (l *line) addGroup(prefix string, group *gjson.Result) (err error) {
	if group.Type == gjson.Null {
		return nil
	}
	if !group.IsObject() {
		return errors.New("must be an object of strings")
	}
	group.ForEach(func(name, value gjson.Result) bool {
		err = l.addHeader(prefix+strings.ToLower(name.Str), &value)
		if err != nil {
			err = fmt.Errorf("has %.80q, which %w", name.Str, err)
		}
		return err == nil
	})
	return err
}

func setBool(dst *bool, value *gjson.Result) error {
	*dst = value.Type == gjson.True
	if !value.IsBool() && value.Type != gjson.Null {
		return errors.New("must be true or false")
	}
	return nil
}

// setString stores a JSON string in dst. It treats null as an absent field.
func setString(dst *string, value *gjson.Result) error {
	if value.Type != gjson.String && value.Type != gjson.Null {
		return errors.New("must be a string")
	}
	if escaped := len(value.Raw) != len(value.Str)+2; escaped && hasLoneSurrogate(value.Raw) {
		return errors.New("has half a surrogate pair, which is not UTF-8")
	}
	*dst = value.Str
	return nil
}

// hasLoneSurrogate reports whether a valid JSON string has half a UTF-16 surrogate
// pair, such as \ud800 alone. Decoding would silently replace that escape with U+FFFD.
func hasLoneSurrogate(raw string) bool {
	unit := func(hex string) rune {
		n, _ := strconv.ParseUint(hex[:4], 16, 16)
		return rune(n)
	}
	for {
		_, escape, found := strings.Cut(raw, `\`)
		if !found {
			return false
		}
		raw = escape[1:]
		if escape[0] != 'u' || !utf16.IsSurrogate(unit(raw)) {
			continue
		}
		low, paired := strings.CutPrefix(raw[4:], `\u`)
		if !paired || utf16.DecodeRune(unit(raw), unit(low)) == unicode.ReplacementChar {
			return true
		}
		raw = low
	}
}

func setDuration(dst *time.Duration, value *gjson.Result) (err error) {
	if value.Type == gjson.Null {
		return nil
	}
	*dst, err = ParseDuration(value.String())
	if err != nil {
		return fmt.Errorf("is wrong: %w", err)
	}
	return nil
}
