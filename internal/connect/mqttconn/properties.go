package mqttconn

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/eclipse/paho.golang/packets"

	"github.com/relay/relay/envelope"
)

// withProperties returns some headers together with the headers that carry a message's user properties, in order.
//
// A property becomes metadata of the same name, so that every kind of sink shows it. But metadata has lower-case names,
// each once and sorted, while properties are any list of pairs. If the metadata does not give the same list back, the
// whole list is also kept in propertiesHeader, as JSON: Unit=C becomes unit=C, and mqtt-properties=[["Unit","C"]].
func withProperties(own []envelope.Header, properties []packets.User) []envelope.Header {
	if len(properties) == 0 {
		return own
	}
	all := slices.Clone(own)
	for _, p := range properties[:min(len(properties), envelope.MaxHeaders)] {
		h := envelope.Header{Name: headerName(p.Key), Value: p.Value}
		isTaken := slices.ContainsFunc(all, func(other envelope.Header) bool { return other.Name == h.Name })
		if !isTaken && p.Key != "" && !strings.HasPrefix(h.Name, ownPrefix) && areValid(h) {
			all = append(all, h)
		}
	}
	_ = envelope.SortHeaders(all) // no name appears twice
	if slices.Equal(plainProperties(all), properties) && areValid(all...) {
		return all
	}

	exact := envelope.Header{Name: propertiesHeader, Value: encodeProperties(properties)}
	all = append(all, exact)
	if !areValid(all...) { // There is room for the properties only once.
		all = slices.Concat(own, []envelope.Header{exact})
	}
	_ = envelope.SortHeaders(all)
	return all
}

func areValid(headers ...envelope.Header) bool { return envelope.CheckHeaders(headers) == nil }

func isTrace(name string) bool { return name == "traceparent" || name == "tracestate" }

func headerName(property string) string {
	name := strings.ToLower(property)
	if isTrace(name) {
		return name
	}
	return metaPrefix + name
}

// plainProperties returns a user property for each piece of metadata, trace context and CloudEvents attribute.
func plainProperties(headers []envelope.Header) (properties []packets.User) {
	for _, h := range headers {
		if !envelope.Carried(h.Name) || strings.HasPrefix(h.Name, ownPrefix) {
			continue
		}
		name, isMeta := strings.CutPrefix(h.Name, metaPrefix)
		if !isMeta {
			name = strings.TrimPrefix(name, "ce-")
		}
		properties = append(properties, packets.User{Key: name, Value: h.Value})
	}
	return properties
}

func encodeProperties(properties []packets.User) string {
	pairs := make([][2]string, len(properties))
	for i, p := range properties {
		pairs[i] = [2]string{p.Key, p.Value}
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(pairs) // strings can always be encoded
	return strings.TrimSpace(text.String())
}

func decodeProperties(text string) (properties []packets.User, err error) {
	var pairs [][]string
	isNoPair := func(pair []string) bool { return len(pair) != 2 }
	if json.Unmarshal([]byte(text), &pairs) != nil || slices.ContainsFunc(pairs, isNoPair) {
		return nil, errors.New(`want a JSON list of pairs, such as [["Unit","C"]]`)
	}
	for _, pair := range pairs {
		properties = append(properties, packets.User{Key: pair[0], Value: pair[1]})
	}
	return properties, nil
}
