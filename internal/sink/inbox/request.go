package inbox

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/api"
)

// These are the limits and the defaults of a request to an inbox.
const (
	maxCount       = 10_000 // the most messages in one fetch, and the most leases in one answer
	maxBodyBytes   = 1 << 20
	usualBodyBytes = 32 << 10
	maxWait        = 5 * time.Minute
	maxLease       = 12 * time.Hour
	errorBytes     = 1 << 10 // how many bytes are kept of the error text that a worker reports

	defaultMax   = 100
	defaultWait  = 30 * time.Second
	defaultLease = time.Minute
)

// decode parses a request's JSON body, which may be empty, into the struct that the second argument points to. The last
// argument is an example of a valid body, which the error shows to the client.
func decode(body []byte, fields any, example string) error {
	if err := api.DecodeBody(body, fields); err != nil {
		return fmt.Errorf("%w; want a body such as %s", err, example)
	}
	return nil
}

// A duration is a JSON field that gives a length of time: text such as "1m", or a number of seconds.
type duration struct {
	text  string
	given bool
}

func (d *duration) UnmarshalJSON(b []byte) error {
	d.text = strings.Trim(string(b), `"`)
	d.given = string(b) != "null"
	return nil
}

func (d duration) within(field string, least, most, otherwise time.Duration) (time.Duration, error) {
	if !d.given {
		return otherwise, nil
	}
	length, err := envelope.ParseDuration(d.text)
	if err != nil {
		return 0, fmt.Errorf("field %q: %w", field, err)
	}
	if length < least || length > most {
		return 0, fmt.Errorf("field %q must be from %s to %s", field, least, most)
	}
	return length, nil
}

func (d duration) asLease() (time.Duration, error) {
	return d.within("lease", time.Millisecond, maxLease, defaultLease)
}

// parseFetch parses the body of a fetch request. The result base64 is true if the client wants every payload in base64.
func parseFetch(body []byte) (f Fetch, base64 bool, err error) {
	fields := struct {
		Max    int      `json:"max"`
		Wait   duration `json:"wait"`
		Lease  duration `json:"lease"`
		Base64 bool     `json:"base64"`
	}{Max: defaultMax}
	if err := decode(body, &fields, `{"max": 100, "wait": "30s", "lease": "1m"}`); err != nil {
		return f, false, err
	}
	f.Max = fields.Max
	if f.Max < 1 || f.Max > maxCount {
		return f, false, fmt.Errorf(`field "max" must be from 1 to %d`, maxCount)
	}
	f.Wait, err = fields.Wait.within("wait", 0, maxWait, defaultWait)
	if err == nil {
		f.Lease, err = fields.Lease.asLease()
	}
	return f, fields.Base64, err
}

// answers maps the last part of a request's path, such as "ack", to the function that parses the request's body. Each
// function returns the answer, and separately the leases as unparsed text.
var answers = map[string]func(body []byte) (Answer, []string, error){
	"ack":    parseAck,
	"nack":   parseNack,
	"extend": parseExtend,
}

func parseAck(body []byte) (Answer, []string, error) {
	if leases := plainLeases(body); leases != nil {
		return Answer{Verb: Ack}, leases, nil
	}
	var fields struct {
		Leases []string `json:"leases"`
	}
	err := decode(body, &fields, `{"leases": ["..."]}`)
	return Answer{Verb: Ack}, fields.Leases, err
}

// plainLeases is a fast way to parse the body of an ack; the general function, decode, scans the body twice.
// plainLeases accepts only the form that programs usually write, {"leases":["a","b"]} with no spaces and no escapes. It
// returns nil for any other body.
func plainLeases(body []byte) []string {
	list, opened := strings.CutPrefix(string(body), `{"leases":["`)
	list, closed := strings.CutSuffix(list, `"]}`)
	if !opened || !closed || strings.Contains(list, `\`) {
		return nil
	}
	leases := strings.Split(list, `","`)
	if strings.Count(list, `"`) != 2*(len(leases)-1) {
		return nil
	}
	return leases
}

func parseExtend(body []byte) (Answer, []string, error) {
	var fields struct {
		Leases []string `json:"leases"`
		Lease  duration `json:"lease"`
	}
	if err := decode(body, &fields, `{"leases": ["..."], "lease": "1m"}`); err != nil {
		return Answer{}, nil, err
	}
	length, err := fields.Lease.asLease()
	return Answer{Verb: Extend, Lease: length}, fields.Leases, err
}

func parseNack(body []byte) (Answer, []string, error) {
	var fields struct {
		Leases  []string `json:"leases"`
		Delay   duration `json:"delay"`
		Dead    bool     `json:"dead"`
		Error   string   `json:"error"`
		Untried bool     `json:"untried"`
	}
	if err := decode(body, &fields, `{"leases": ["..."], "delay": "5s", "error": "why"}`); err != nil {
		return Answer{}, nil, err
	}
	a := Answer{
		Verb:  Nack,
		Dead:  fields.Dead,
		Error: strings.ToValidUTF8(fields.Error[:min(len(fields.Error), errorBytes)], ""),
	}
	a.Error = strings.ReplaceAll(a.Error, "\x00", " ") // parked.WithReply does not allow a NUL byte in this text
	delay, err := fields.Delay.within("delay", 0, envelope.MaxDuration, 0)
	switch {
	case fields.Untried && (fields.Dead || fields.Delay.given):
		err = errors.New(`"untried" gives messages back at once, so it takes no "dead" or "delay"`)
	case fields.Untried:
		a.Verb = Untried
	case fields.Delay.given:
		a.Delay = &delay
	}
	return a, fields.Leases, err
}

func parseLeases(texts []string, destination string) ([]Lease, error) {
	if texts == nil {
		return nil, errors.New(`field "leases" is missing: list the "lease" of each message, as in {"leases": ["..."]}`)
	}
	if len(texts) > maxCount {
		return nil, fmt.Errorf("a request takes at most %d leases", maxCount)
	}
	leases := make([]Lease, len(texts))
	for i, text := range texts {
		var ok bool
		leases[i], ok = parseLease(text, destination)
		if !ok {
			const advice = `send the "lease" field of a fetched message`
			return nil, fmt.Errorf("%.60q is not a lease of inbox %q, so nothing was changed: %s",
				text, destination, advice)
		}
	}
	return leases, nil
}
